//! Matrices as the three arrays of CSR, CSC or COO, each of which is read in order.

use std::{io::Cursor, ops::Range};

use aggplan_aggregators::Tile;
use aggplan_planner::Format;

use super::{
    Batch, Piece, Pieces, Reading, Schema, Shape, Table, Triple, array_reader::ArrayReader, chained,
};
use crate::{DType, Diagnostic, Result, TensorRef, error::require};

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
type Opener = Box<dyn Fn(&str) -> Result<ArrayReader> + Send + Sync>;

pub(super) struct Matrix {
    pub name: String,
    pub bytes: u64,
    pub open_array: Opener,
    pub kind: Kind,
    pub rows: u64,
    pub columns: u64,
    pub entries: u64,
    pub first_row: u64,
}

struct InMemory(TensorRef<'static>);

impl AsRef<[u8]> for InMemory {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The rows of CSR or the columns of CSC, from where each ends.
#[derive(Default)]
struct LineEnds {
    ends: std::vec::IntoIter<f64>,
    /// How many ends were taken, with the 0 before the first, and the last of them.
    count: u32,
    end: u64,
}

impl LineEnds {
    /// Appends the line of each of these entries, of which the matrix has `all`.
    fn extend(
        &mut self,
        array: &mut ArrayReader,
        mut entries: Range<u64>,
        all: u64,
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
                    array.name,
                    self.count
                );
                self.count += 1;
                self.end = end as u64;
            } else {
                let count = array.left().clamp(1, VALUES_AT_ONCE as u64) as usize;
                self.ends = array.indices(count, all + 1)?.to_vec().into_iter();
            }
        }
        Ok(())
    }
}

/// One reading of a matrix. A line is a column of CSC, and otherwise a row.
struct EntryReader<'t> {
    matrix: &'t Matrix,
    reading: &'t Reading,
    /// The line of each entry of COO, or else where each line ends.
    outer: ArrayReader,
    /// The place of each entry within its line.
    inner: ArrayReader,
    data: ArrayReader,
    ends: LineEnds,
    /// The lines of the entries at hand.
    lines: Vec<u32>,
}

impl<'t> EntryReader<'t> {
    fn open(matrix: &'t Matrix, reading: &'t Reading) -> Result<Self> {
        let is_coo = matrix.kind == Kind::Coo;
        let outer = (matrix.open_array)(if is_coo { "row" } else { "indptr" })?;
        let inner = (matrix.open_array)(if is_coo { "col" } else { "indices" })?;
        let data = (matrix.open_array)("data")?;
        let outer_len = if is_coo { matrix.entries } else { matrix.line_count() + 1 };
        require!(
            outer.entry.len() == outer_len && inner.entry.len() == matrix.entries,
            "{}: its length does not fit the matrix",
            outer.name
        );
        reading.count(matrix.bytes as usize);
        Ok(Self {
            matrix,
            reading,
            outer,
            inner,
            data,
            ends: LineEnds::default(),
            lines: Vec::new(),
        })
    }

    /// The next entries, which are these.
    fn take(&mut self, entries: Range<u64>) -> Result<Vec<Triple>> {
        let matrix = self.matrix;
        let count = (entries.end - entries.start) as usize;
        self.lines.clear();
        if matrix.kind == Kind::Coo {
            let lines = self.outer.indices(count, matrix.line_count())?;
            self.lines.extend(lines.iter().map(|&line| line as i64 as u32));
        } else {
            self.ends.extend(&mut self.outer, entries, matrix.entries, &mut self.lines)?;
        }
        let indices = self.inner.indices(count, matrix.line_length())?;
        let values = self.data.take(count)?;
        let first_row = matrix.first_row as u32;
        let is_csc = matrix.kind == Kind::Csc;
        let triple = |(&line, &index, &value): (&u32, &f64, &f64)| {
            let index = index as i64 as u32;
            if is_csc {
                Triple { row: first_row + index, column: line, value }
            } else {
                Triple { row: first_row + line, column: index, value }
            }
        };
        let triples: Vec<_> = itertools::izip!(&self.lines, indices, values).map(triple).collect();
        if !Tile::of_row(values).is_finite(self.reading.level) {
            for triple in triples.iter().filter(|triple| !triple.value.is_finite()) {
                self.reading
                    .drops(triple.value, None, &|| matrix.place(triple.row, triple.column))?;
            }
        }
        if matches!(self.data.entry.dtype, DType::I64 | DType::U64) {
            let integers = self.data.last_taken();
            for (at, triple) in triples.iter().enumerate() {
                let place = || matrix.place(triple.row, triple.column);
                self.reading.integer(integers.integer(0, at).unwrap_or(0), None, &place)?;
            }
        }
        Ok(triples)
    }
}

impl Matrix {
    fn line_count(&self) -> u64 {
        if self.kind == Kind::Csc { self.columns } else { self.rows }
    }

    fn line_length(&self) -> u64 {
        if self.kind == Kind::Csc { self.rows } else { self.columns }
    }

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
        let mut reader = EntryReader::open(self, reading)?;
        let at_once = VALUES_AT_ONCE.min(reading.piece_bytes / 4);
        Ok((0..self.entries).step_by(at_once).map(move |start| {
            let triples = reader.take(start..self.entries.min(start + at_once as u64))?;
            Ok(Box::new(|| Ok(Batch { triples, ..Batch::default() })) as Piece<'t>)
        }))
    }
}

impl SparseArrays {
    /// A matrix as compressed rows.
    pub fn in_memory(
        width: u64,
        starts: TensorRef<'static>,
        columns: TensorRef<'static>,
        values: TensorRef<'static>,
    ) -> Result<Self> {
        const NAME: &str = "the sparse matrix";
        let start_count = starts.entry.len();
        require!(
            start_count > 0 && start_count.max(width) < u32::MAX.into(),
            "{NAME} must have under 2^32 rows and columns, and a start more than rows"
        );
        let bytes = starts.entry.bytes() + columns.entry.bytes() + values.entry.bytes();
        let entries = values.entry.len();
        let open_array = move |array: &str| {
            let tensor = match array {
                "indptr" => &starts,
                "indices" => &columns,
                _ => &values,
            };
            let bytes = Box::new(Cursor::new(InMemory(tensor.clone())));
            Ok(ArrayReader::new(format!("{NAME}, {array}"), tensor.entry.clone(), bytes, None))
        };
        Ok(Self::new(vec![Matrix {
            name: NAME.into(),
            bytes,
            open_array: Box::new(open_array),
            kind: Kind::Csr,
            rows: start_count - 1,
            columns: width,
            entries,
            first_row: 0,
        }]))
    }

    pub(super) fn new(matrices: Vec<Matrix>) -> Self {
        let entries = matrices.iter().map(|it| it.entries).sum();
        let is_ordered = matrices.iter().all(|it| it.kind == Kind::Csr);
        let schema = Schema {
            name: matrices[0].name.clone(),
            parts: matrices.len(),
            columns: Vec::new(),
            shape: Shape::Sparse {
                width: matrices[0].columns,
                entries,
                is_ordered,
                has_known_size: true,
            },
            format: Format::Records,
            rows: matrices.iter().map(|it| it.rows).sum(),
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
