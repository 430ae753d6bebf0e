//! What SciPy's `save_npz` writes: a zip of the arrays of a CSR, CSC or COO matrix.

use std::{io::Read, ops::Range, sync::Arc};

use aggplan_aggregators::{Buffer, Level, Tile};
use aggplan_planner::Format;
use crc32fast::Hasher;
use flate2::CrcReader;

use super::{
    Batch, Origin, Piece, Pieces, Reading, Schema, Shape, Table, Triple, chained, origin::Bytes,
};
use crate::{
    Error, Result,
    error::{invalid, require},
    source::{Entry, InputFile, npz},
};

const VALUES_AT_ONCE: usize = 4096;

pub(super) struct SparseNpz {
    matrices: Vec<Matrix>,
    schema: Schema,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Csr,
    Csc,
    Coo,
}

struct Matrix {
    archive: Archive,
    kind: Kind,
    shape: [u64; 2],
    entries: u64,
    first_row: u64,
}

struct Archive {
    file: InputFile,
    members: Vec<Arc<npz::Member>>,
}

/// The values of one array, in order. Indices are under 2^53, so f64 holds them.
struct Member {
    name: String,
    reader: Bytes,
    hasher: Hasher,
    checksum: u32,
    entry: Entry,
    left: u64,
    bytes: Buffer,
    values: Vec<f64>,
}

impl Archive {
    fn find(&self, name: &str) -> Result<&npz::Member> {
        let found = self.members.iter().find(|member| member.name == name);
        Ok(found.ok_or_else(|| {
            self.file.problem(format_args!(
                "it has no array {name:?}, so it is not a sparse matrix from scipy.sparse.save_npz"
            ))
        })?)
    }

    fn member(&self, array: &str) -> Result<Member> {
        let member = self.find(array)?;
        let mut reader = CrcReader::new(member.bytes()?);
        let ((entry, _), hasher) =
            (member.header(&mut reader)?, Hasher::new_with_initial(reader.crc().sum()));
        let (name, reader, checksum, left) =
            (member.place(), reader.into_inner(), member.checksum, entry.len());
        Ok(Member {
            name,
            reader,
            hasher,
            checksum,
            entry,
            left,
            bytes: Buffer::default(),
            values: Vec::new(),
        })
    }
}

impl Member {
    /// Its next values.
    fn take(&mut self, count: usize) -> Result<&[f64]> {
        require!(count as u64 <= self.left, "{}: it has too few values", self.name);
        let (dtype, bytes) = (self.entry.dtype, self.bytes.reuse(count * self.entry.dtype.size()));
        self.reader
            .read_exact(bytes)
            .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.name))?;
        self.hasher.update(bytes);
        self.left -= count as u64;
        require!(
            self.left > 0 || self.hasher.clone().finalize() == self.checksum,
            "{}: its checksum is wrong",
            self.name
        );
        if self.entry.is_big_endian {
            bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        self.values.resize(count, 0.0);
        Tile::of_buffer(dtype, &self.bytes).widen(Level::baseline(), &mut self.values);
        Ok(&self.values)
    }

    fn indices(&mut self, count: usize, end: u64) -> Result<&[f64]> {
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
    fn open(file: &InputFile, first_row: u64) -> Result<Self> {
        let (archive, mut format) =
            (Archive { file: file.clone(), members: npz::members(file)? }, Vec::new());
        archive
            .find("format")?
            .bytes()?
            .take(1024)
            .read_to_end(&mut format)
            .map_err(Error::io(&file.path))?;
        format.retain(|&byte| byte != 0);
        let kind = match format.last_chunk() {
            Some(b"csr") => Kind::Csr,
            Some(b"csc") => Kind::Csc,
            Some(b"coo") => Kind::Coo,
            _ => return Err(file.problem("it is not CSR, CSC or COO; save `matrix.tocsr()`")),
        };
        let mut shape = archive.member("shape")?;
        require!(shape.entry.len() == 2, "{}: a matrix has two dimensions", shape.name);
        let shape = [
            shape.indices(1, u64::from(u32::MAX) - first_row)?[0] as u64,
            shape.indices(1, u32::MAX.into())?[0] as u64,
        ];
        Ok(Self { entries: archive.member("data")?.entry.len(), archive, kind, shape, first_row })
    }

    fn batches<'t>(
        &'t self,
        reading: &'t Reading,
    ) -> Result<impl Iterator<Item = Result<Piece<'t>>> + Send + 't> {
        let (names, [rows, columns]) = (
            if self.kind == Kind::Coo { ["row", "col"] } else { ["indptr", "indices"] },
            self.shape,
        );
        let (mut outer, mut inner, mut data) = (
            self.archive.member(names[0])?,
            self.archive.member(names[1])?,
            self.archive.member("data")?,
        );
        let (lines, length) =
            if self.kind == Kind::Csc { (columns, rows) } else { (rows, columns) };
        let expected = if self.kind == Kind::Coo { self.entries } else { lines + 1 };
        require!(
            (outer.entry.len(), inner.entry.len()) == (expected, self.entries),
            "{}: its length does not fit the matrix",
            outer.name
        );
        reading.count(self.archive.file.len as usize);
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
                reading.drops(*value, None, || {
                    format!(
                        "{} row {}, column {column}",
                        self.archive.file.path.display(),
                        row - self.first_row as u32
                    )
                })?;
            }
            Ok(Box::new(|| Ok(Batch { triples, ..Batch::default() })) as Piece<'t>)
        }))
    }
}

impl SparseNpz {
    pub fn open(origins: &[Origin]) -> Result<Self> {
        let (mut matrices, mut rows) = (Vec::<Matrix>::new(), 0);
        for origin in origins {
            let matrix = Matrix::open(origin.seekable()?, rows)?;
            let (own, first) = (matrix.shape[1], matrices.first().unwrap_or(&matrix).shape[1]);
            require!(
                own == first,
                "{}: it has {own} columns, but {} has {first}",
                origin.name(),
                origins[0].name()
            );
            rows += matrix.shape[0];
            matrices.push(matrix);
        }
        let (entries, is_ordered) = (
            matrices.iter().map(|it| it.entries).sum(),
            matrices.iter().all(|it| it.kind == Kind::Csr),
        );
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns: Vec::new(),
            shape: Shape::Sparse {
                width: matrices[0].shape[1],
                entries,
                is_ordered,
                has_known_size: true,
            },
            format: Format::Records,
            rows,
            bytes: matrices.iter().map(|it| it.archive.file.len).sum(),
            operations: 40.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Ok(Self { matrices, schema })
    }
}

impl Table for SparseNpz {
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
