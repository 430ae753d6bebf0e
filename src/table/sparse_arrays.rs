//! Matrices as the three arrays of CSR, CSC or COO, each of which is read in order.

use std::{
    io::{Cursor, Read},
    ops::Range,
};

use aggplan_aggregators::{Buffer, Level, Tile};
use aggplan_planner::Format;
use crc32fast::Hasher;

use super::{Batch, Piece, Pieces, Reading, Schema, Shape, Table, Triple, chained, origin::Bytes};
use crate::{
    DType, Diagnostic, Result, TensorRef,
    error::{invalid, require},
    tensors::Entry,
};

const VALUES_AT_ONCE: usize = 4096;

pub(crate) struct SparseArrays {
    matrices: Vec<Matrix>,
    schema: Schema,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Csr,
    Csc,
    Coo,
}

/// Opens one of a matrix's arrays, by the name that SciPy has for it.
type Opener = Box<dyn Fn(&str) -> Result<Member> + Send + Sync>;

pub(super) struct Matrix {
    pub name: String,
    pub bytes: u64,
    pub member: Opener,
    pub kind: Kind,
    pub shape: [u64; 2],
    pub entries: u64,
    pub first_row: u64,
}

struct InMemory(TensorRef<'static>);

impl AsRef<[u8]> for InMemory {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The values of one array, in order. Indices are under 2^53, so f64 holds them.
pub(super) struct Member {
    pub name: String,
    pub entry: Entry,
    reader: Bytes,
    /// That of the bytes so far, and what it must be at the end.
    checksum: Option<(Hasher, u32)>,
    left: u64,
    bytes: Buffer,
    values: Vec<f64>,
}

impl Member {
    pub fn new(name: String, entry: Entry, reader: Bytes, checksum: Option<(Hasher, u32)>) -> Self {
        Self {
            name,
            left: entry.len(),
            entry,
            reader,
            checksum,
            bytes: Buffer::default(),
            values: Vec::new(),
        }
    }

    /// Its next values.
    fn take(&mut self, count: usize) -> Result<&[f64]> {
        require!(count as u64 <= self.left, "{}: it has too few values", self.name);
        let (dtype, bytes) = (self.entry.dtype, self.bytes.reuse(count * self.entry.dtype.size()));
        self.reader
            .read_exact(bytes)
            .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.name))?;
        self.checksum.iter_mut().for_each(|it| it.0.update(bytes));
        self.left -= count as u64;
        require!(
            self.left > 0
                || self.checksum.clone().is_none_or(|(found, wanted)| found.finalize() == wanted),
            "{}: its checksum is wrong",
            self.name
        );
        self.entry.encoding.values.decode(dtype, bytes);
        self.values.resize(count, 0.0);
        Tile::of_buffer(dtype, &self.bytes).widen(Level::baseline(), &mut self.values);
        Ok(&self.values)
    }

    pub fn indices(&mut self, count: usize, end: u64) -> Result<&[f64]> {
        require!(!self.entry.dtype.is_float(), "{}: it must hold integers", self.name);
        let is_wrong = |value: f64| (value < 0.0) | (value >= end as f64);
        if self.take(count)?.iter().fold(false, |any, &value| any | is_wrong(value)) {
            let at = self.values.iter().position(|&value| is_wrong(value)).unwrap_or(0);
            let place = self.entry.len() - self.left - (count - at) as u64;
            return Err(invalid!(
                "{}: value {place} is {}, and must be from 0 and under {end}",
                self.name,
                self.values[at]
            ));
        }
        Ok(&self.values)
    }
}

/// The rows of CSR or the columns of CSC, from where each ends.
struct Lines {
    ends: std::vec::IntoIter<f64>,
    /// How many ends were taken, with the 0 before the first, and the last of them.
    count: u32,
    end: u64,
}

impl Lines {
    /// Appends the line of each of these entries.
    fn extend(
        &mut self,
        member: &mut Member,
        (mut entries, all): (Range<u64>, u64),
        lines: &mut Vec<u32>,
    ) -> Result<()> {
        while !entries.is_empty() {
            if self.end > entries.start {
                let count = self.end.min(entries.end) - entries.start;
                lines.extend(std::iter::repeat_n(self.count - 2, count as usize));
                entries.start += count;
            } else if let Some(end) = self.ends.next() {
                require!(
                    end as u64 >= self.end && (self.count > 0 || end == 0.0),
                    "{}: value {} is out of order",
                    member.name,
                    self.count
                );
                (self.count, self.end) = (self.count + 1, end as u64);
            } else {
                self.ends = member
                    .indices(member.left.clamp(1, VALUES_AT_ONCE as u64) as usize, all + 1)?
                    .to_vec()
                    .into_iter();
            }
        }
        Ok(())
    }
}

impl Matrix {
    /// An entry, for a message. `row` counts from the start of the table.
    fn place(&self, row: u32, column: u32) -> Diagnostic {
        let own_row = u64::from(row) - self.first_row;
        Diagnostic::from(format!("{} row {own_row}, column {column}", self.name))
            .with_row(row.into())
    }

    fn batches<'t>(
        &'t self,
        reading: &'t Reading,
    ) -> Result<impl Iterator<Item = Result<Piece<'t>>> + Send + 't> {
        let (names, [rows, columns]) = (
            if self.kind == Kind::Coo { ["row", "col"] } else { ["indptr", "indices"] },
            self.shape,
        );
        let (mut outer, mut inner, mut data) =
            ((self.member)(names[0])?, (self.member)(names[1])?, (self.member)("data")?);
        let (lines, length) =
            if self.kind == Kind::Csc { (columns, rows) } else { (rows, columns) };
        let expected = if self.kind == Kind::Coo { self.entries } else { lines + 1 };
        require!(
            (outer.entry.len(), inner.entry.len()) == (expected, self.entries),
            "{}: its length does not fit the matrix",
            outer.name
        );
        reading.count(self.bytes as usize);
        let (mut ends, mut of_lines) =
            (Lines { ends: Default::default(), count: 0, end: 0 }, Vec::new());
        let at_once = VALUES_AT_ONCE.min(reading.piece_bytes / 4);
        Ok((0..self.entries).step_by(at_once).map(move |start| {
            let count = at_once.min((self.entries - start) as usize);
            of_lines.clear();
            match self.kind {
                Kind::Coo => of_lines
                    .extend(outer.indices(count, lines)?.iter().map(|&line| line as i64 as u32)),
                _ => ends.extend(
                    &mut outer,
                    (start..start + count as u64, self.entries),
                    &mut of_lines,
                )?,
            }
            let (indices, values) = (inner.indices(count, length)?, data.take(count)?);
            let triple = |(&line, &index, &value): (&u32, &f64, &f64)| {
                let (row, column) = if self.kind == Kind::Csc {
                    (index as i64 as u32, line)
                } else {
                    (line, index as i64 as u32)
                };
                Triple { row: self.first_row as u32 + row, column, value }
            };
            let triples: Vec<_> =
                itertools::izip!(&of_lines, indices, values).map(triple).collect();
            let suspects =
                if Tile::of_row(values).is_finite(reading.level) { &[] } else { &triples[..] };
            for Triple { row, column, value } in
                suspects.iter().filter(|triple| !triple.value.is_finite())
            {
                reading.drops(*value, None, &|| self.place(*row, *column))?;
            }
            if matches!(data.entry.dtype, DType::I64 | DType::U64) {
                let integers = Tile::of_buffer(data.entry.dtype, &data.bytes);
                for (at, Triple { row, column, .. }) in triples.iter().enumerate() {
                    reading.integer(integers.integer(0, at).unwrap_or(0), None, &|| {
                        self.place(*row, *column)
                    })?;
                }
            }
            Ok(Box::new(|| Ok(Batch { triples, ..Batch::default() })) as Piece<'t>)
        }))
    }
}

impl SparseArrays {
    pub fn in_memory(width: u64, arrays: [TensorRef<'static>; 3]) -> Result<Self> {
        let (name, [starts, _, values]) =
            ("the sparse matrix", arrays.each_ref().map(|it| it.entry.len()));
        require!(
            starts > 0 && starts.max(width) < u32::MAX.into(),
            "{name} must have under 2^32 rows and columns, and a start more than rows"
        );
        let bytes = arrays.iter().map(|it| it.entry.bytes()).sum();
        let member = move |array: &str| {
            let tensor = arrays
                [["indptr", "indices"].iter().position(|it| *it == array).unwrap_or(2)]
            .clone();
            Ok(Member::new(
                format!("{name}, {array}"),
                tensor.entry.clone(),
                Box::new(Cursor::new(InMemory(tensor))),
                None,
            ))
        };
        let (name, member) = (name.into(), Box::new(member));
        Ok(Self::new(vec![Matrix {
            name,
            bytes,
            member,
            kind: Kind::Csr,
            shape: [starts - 1, width],
            entries: values,
            first_row: 0,
        }]))
    }

    pub(super) fn new(matrices: Vec<Matrix>) -> Self {
        let (entries, is_ordered) = (
            matrices.iter().map(|it| it.entries).sum(),
            matrices.iter().all(|it| it.kind == Kind::Csr),
        );
        let schema = Schema {
            name: matrices[0].name.clone(),
            parts: matrices.len(),
            columns: Vec::new(),
            shape: Shape::Sparse {
                width: matrices[0].shape[1],
                entries,
                is_ordered,
                has_known_size: true,
            },
            format: Format::Records,
            rows: matrices.iter().map(|it| it.shape[0]).sum(),
            bytes: matrices.iter().map(|it| it.bytes).sum(),
            operations: 4.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Self { matrices, schema }
    }
}

impl Table for SparseArrays {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn state_bytes(&self, _: &super::Projection, _: u64) -> u64 {
        3 * (28 * VALUES_AT_ONCE as u64 + (96 << 10))
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        chained(&self.matrices, move |matrix| matrix.batches(reading))
    }
}
