//! A table whose columns are in memory. The bindings give theirs through a [`Loader`].

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{Level, MISSING, Tile};
use aggplan_planner::Format;
use itertools::Itertools;

pub use super::cell::Cell;
use super::{
    Batch, Column, KeyColumn, Piece, Pieces, Projection, Reading, RowKeys, Schema, Shape, Table,
    batch::transposed, cell::EXACT_INTEGERS,
};
use crate::{
    DType, Diagnostic, Result, TensorRef,
    error::{invalid, require},
};

/// What a column can be used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    /// Numbers that are part of the stack unless the job says otherwise.
    Data,
    /// Numbers that are used only if they are named, such as an index.
    Numbers,
    /// Text, dates and the like, which can only be keys.
    Keys,
    /// Lists, structs and the like, which cannot be used.
    Other,
}

/// The values of one column.
pub trait Cells: Send + Sync {
    /// How many there are.
    fn rows(&self) -> usize;

    /// Visits those of some rows, in order.
    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>));

    /// The [`Cell::number`] of each of some rows.
    fn numbers(&self, rows: Range<usize>, _level: Level) -> Vec<f64> {
        let mut numbers = Vec::with_capacity(rows.len());
        self.each(rows, &mut |cell| numbers.push(cell.number()));
        numbers
    }
}

/// A column that a job reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UsedColumn {
    /// Its place in the frame.
    pub column: usize,
    /// Whether it is read as keys, and not as numbers.
    pub is_key: bool,
}

/// Gives the columns of a frame, so that those which no job reads need never be converted.
pub trait Loader: Send + Sync {
    /// The values of each of these. It is called for every reading of the frame.
    fn load(&self, columns: &[UsedColumn]) -> Result<Vec<Arc<dyn Cells>>>;
}

/// One column of a [`Source::frame`](crate::Source::frame). It has the name of its tensor.
#[derive(Debug, Clone)]
pub struct FrameColumn {
    values: TensorRef<'static>,
    texts: Option<Vec<String>>,
}

impl FrameColumn {
    /// Numbers of any dtype. A NaN is a missing value.
    pub fn numbers(values: impl Into<TensorRef<'static>>) -> Self {
        Self { values: values.into(), texts: None }
    }

    /// Text, which can only be a key. Each of the integer `codes` is a position in `texts`, and any other is null.
    pub fn texts(codes: impl Into<TensorRef<'static>>, texts: Vec<String>) -> Self {
        Self { values: codes.into(), texts: Some(texts) }
    }

    /// Any byte but 0 is true, as in Pillow's masks.
    fn has_booleans(&self) -> bool {
        self.values.entry.dtype == DType::Bool
    }

    fn tile(&self, rows: Range<usize>) -> Tile<'_> {
        let dtype = if self.has_booleans() { DType::U8 } else { self.values.entry.dtype };
        let bytes = &self.values.bytes()[rows.start * dtype.size()..];
        Tile::strided(dtype, bytes, 1, rows.len(), rows.len()).expect("the column has these rows")
    }
}

impl Cells for FrameColumn {
    fn rows(&self) -> usize {
        self.values.entry.len() as usize
    }

    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>)) {
        let values = self.tile(rows);
        for row in 0..values.columns() {
            visit(match (values.integer(0, row), &self.texts) {
                (Some(code), Some(texts)) => {
                    let text = usize::try_from(code).ok().and_then(|code| texts.get(code));
                    text.map_or(Cell::Null, |text| Cell::Text(text.as_bytes()))
                }
                (Some(byte), None) if self.has_booleans() => Cell::Integer(byte.min(1)),
                (Some(integer), None) => Cell::Integer(integer),
                (None, _) => match values.float(0, row) {
                    float if float.is_nan() => Cell::Null,
                    float if values.dtype() == DType::F32 => Cell::Single(float as f32),
                    float => Cell::Float(float),
                },
            });
        }
    }

    fn numbers(&self, rows: Range<usize>, level: Level) -> Vec<f64> {
        let mut numbers = vec![0.0; rows.len()];
        self.tile(rows).widen(level, &mut numbers);
        if self.has_booleans() {
            for number in &mut numbers {
                *number = number.min(1.0);
            }
        }
        for number in &mut numbers {
            *number = if number.is_nan() { MISSING } else { *number };
        }
        numbers
    }
}

/// Columns that are all at hand.
struct Given {
    columns: Vec<Arc<dyn Cells>>,
}

impl Loader for Given {
    fn load(&self, columns: &[UsedColumn]) -> Result<Vec<Arc<dyn Cells>>> {
        Ok(columns.iter().map(|used| self.columns[used.column].clone()).collect())
    }
}

pub(crate) struct Frame {
    loader: Arc<dyn Loader>,
    kinds: Vec<ColumnKind>,
    schema: Schema,
}

/// The columns of the stack, then the other numbers, then the keys.
fn used_columns(projection: &Projection) -> Vec<UsedColumn> {
    let numbers = projection.number_columns().map(|column| UsedColumn { column, is_key: false });
    let keys = projection.keys.iter().map(|&column| UsedColumn { column, is_key: true });
    numbers.chain(keys).collect()
}

impl Frame {
    pub fn new(
        name: &str,
        columns: Vec<(String, ColumnKind)>,
        rows: u64,
        loader: Arc<dyn Loader>,
    ) -> Self {
        let kinds = columns.iter().map(|(_, kind)| *kind).collect_vec();
        let described = |(name, kind)| Column { name, is_numeric: kind == ColumnKind::Data };
        let schema = Schema {
            name: name.into(),
            parts: 1,
            columns: columns.into_iter().map(described).collect(),
            shape: Shape::Columns,
            format: Format::Records,
            rows,
            bytes: 8 * rows * kinds.len() as u64,
            operations: 2.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Self { loader, kinds, schema }
    }

    pub fn of_columns(name: &str, columns: Vec<FrameColumn>) -> Result<Self> {
        let rows = columns.first().map_or(0, Cells::rows);
        let mut described = Vec::new();
        for column in &columns {
            let entry = &column.values.entry;
            require!(
                entry.shape == [rows] && entry.dtype != DType::String,
                "{name}: the column {:?} must be {rows} numbers, like the first",
                entry.name
            );
            let kind = if column.texts.is_some() { ColumnKind::Keys } else { ColumnKind::Data };
            described.push((entry.name.clone(), kind));
        }
        let given =
            Given { columns: columns.into_iter().map(|column| Arc::new(column) as _).collect() };
        Ok(Self::new(name, described, rows as u64, Arc::new(given)))
    }

    /// A row, for a message.
    fn row(&self, row: usize) -> Diagnostic {
        Diagnostic::from(format!("{} row {row}", self.schema.name)).with_row(row as u64)
    }

    fn numbers(
        &self,
        column: usize,
        cells: &dyn Cells,
        rows: Range<usize>,
        reading: &Reading,
    ) -> Result<Vec<f64>> {
        let numbers = cells.numbers(rows.clone(), reading.level);
        // Without a short cut, the comparisons are vectorized.
        let has_long = numbers.iter().fold(false, |any, it| any | (it.abs() >= EXACT_INTEGERS));
        if has_long {
            let mut row = rows.start;
            let mut rounded = None;
            cells.each(rows, &mut |cell| {
                rounded = rounded.or(cell.rounded_integer().map(|integer| (row, integer)));
                row += 1;
            });
            if let Some((row, integer)) = rounded {
                let place = || self.row(row).in_column(&self.schema.columns[column].name);
                reading.rounds(&integer, Some(column), &place)?;
            }
        }
        Ok(numbers)
    }

    fn decode(
        &self,
        loaded: &[(UsedColumn, Arc<dyn Cells>)],
        rows: Range<usize>,
        reading: &Reading,
    ) -> Result<Batch> {
        let name = &self.schema.name;
        let mut numbers = Vec::new();
        let mut fields = Vec::new();
        for &(UsedColumn { column, is_key }, ref cells) in loaded {
            if !is_key {
                numbers.push(self.numbers(column, &**cells, rows.clone(), reading)?);
                continue;
            }
            let mut field = KeyColumn::with_capacity(rows.len());
            cells.each(rows.clone(), &mut |cell| field.push(cell));
            if let Some(problem) = field.problem() {
                let column = &self.schema.columns[column].name;
                return Err(invalid!("{name}, column {column:?}: {problem}").with_column(column));
            }
            fields.push(field);
        }
        let mut batch = Batch { rows: rows.len(), ..Batch::default() };
        batch.numbers = numbers.split_off(reading.projection.stack.len());
        batch.values = transposed(numbers, rows.len());
        batch.keys = RowKeys::of_columns(fields);
        reading.count(8 * rows.len() * self.kinds.len());
        reading.screened(&self.schema, batch, &|row| self.row(rows.start + row))
    }

    fn load<'t>(&'t self, reading: &'t Reading) -> Result<impl Iterator<Item = Result<Piece<'t>>>> {
        let used = used_columns(&reading.projection);
        let cells = self.loader.load(&used)?;
        let rows = cells.first().map_or(0, |first| first.rows());
        require!(
            cells.len() == used.len() && cells.iter().all(|column| column.rows() == rows),
            "{}: its columns differ in length",
            self.schema.name
        );
        let row_bytes = 8 * used.len() + 16 * reading.projection.keys.len();
        let at_once = (reading.piece_bytes / row_bytes).max(1);
        let loaded: Arc<[_]> = used.into_iter().zip(cells).collect();
        Ok((0..rows).step_by(at_once).map(move |first| {
            let loaded = loaded.clone();
            let end = rows.min(first + at_once);
            Ok(Box::new(move || self.decode(&loaded, first..end, reading)) as Piece<'t>)
        }))
    }
}

impl Table for Frame {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        for UsedColumn { column, is_key } in used_columns(projection) {
            let problem = match self.kinds[column] {
                ColumnKind::Other => "holds lists or the like, which are neither numbers nor keys",
                ColumnKind::Keys if !is_key => "does not hold numbers",
                _ => continue,
            };
            let column = &self.schema.columns[column].name;
            return Err(invalid!("{}: the column {column:?} {problem}", self.schema.name)
                .with_column(column));
        }
        Ok(())
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        // The loader runs on the thread that starts the reading, as its library may expect.
        match self.load(reading) {
            Ok(pieces) => Box::new(pieces),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }
}
