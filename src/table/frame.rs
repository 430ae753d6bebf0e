//! A table whose columns are in memory.

use aggplan_aggregators::{MISSING, Tile};
use aggplan_planner::Format;

use super::{Batch, Piece, Pieces, Projection, Reading, Schema, Shape, Table, batch::transposed};
use crate::{Result, TensorRef, error::require};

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

    /// Text, which can only be a key. Each of the integer `codes` is a position in `texts`, and any other is empty.
    pub fn texts(codes: impl Into<TensorRef<'static>>, texts: Vec<String>) -> Self {
        Self { values: codes.into(), texts: Some(texts) }
    }

    fn rows(&self, first: usize, count: usize) -> Result<Tile<'_>> {
        let dtype = self.values.entry.dtype;
        Ok(Tile::strided(dtype, &self.values.bytes()[first * dtype.size()..], 1, count, count)?)
    }
}

pub(crate) struct Frame {
    columns: Vec<FrameColumn>,
    schema: Schema,
}

impl Frame {
    pub fn new(name: &str, columns: Vec<FrameColumn>) -> Result<Self> {
        let rows = columns.first().map_or(0, |first| first.values.entry.len());
        for entry in columns.iter().map(|column| &column.values.entry) {
            require!(
                entry.shape == [rows as usize] && entry.dtype != crate::DType::String,
                "{name}: the column {:?} must be {rows} numbers, like the first",
                entry.name
            );
        }
        let described = |it: &FrameColumn| super::Column {
            name: it.values.entry.name.clone(),
            is_numeric: it.texts.is_none(),
        };
        let schema = Schema {
            name: name.into(),
            parts: 1,
            columns: columns.iter().map(described).collect(),
            shape: Shape::Columns,
            format: Format::Records,
            rows,
            bytes: 8 * rows * columns.len() as u64,
            operations: 2.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Ok(Self { columns, schema })
    }

    fn decode(&self, first: usize, rows: usize, reading: &Reading) -> Result<Batch> {
        let (projection, mut batch) = (&reading.projection, Batch { rows, ..Batch::default() });
        let numbers = |column: usize| {
            let mut values = vec![0.0; rows];
            self.columns[column].rows(first, rows)?.widen(reading.level, &mut values);
            values
                .iter_mut()
                .for_each(|value| *value = if value.is_nan() { MISSING } else { *value });
            Ok(values)
        };
        batch.values = transposed(
            &projection.stack.iter().copied().map(numbers).collect::<Result<Vec<_>>>()?,
            rows,
        );
        batch.numbers = projection.numbers.iter().map(|it| numbers(it.1)).collect::<Result<_>>()?;
        let fields = projection
            .keys
            .iter()
            .map(|&at| Ok((self.columns[at].rows(first, rows)?, &self.columns[at].texts)));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        for row in (0..rows).filter(|_| !fields.is_empty()) {
            for (at, (values, texts)) in fields.iter().enumerate() {
                batch.keys.bytes.extend((at > 0).then_some(super::FIELD_SEPARATOR));
                match (values.integer(0, row), texts) {
                    (Some(code), Some(texts)) => {
                        let text = usize::try_from(code).ok().and_then(|code| texts.get(code));
                        batch.keys.bytes.extend(text.map_or("", String::as_str).as_bytes());
                    }
                    (Some(integer), None) => batch.keys.write_integer(integer),
                    (None, _) if values.float(0, row).is_nan() => {}
                    (None, _) => batch.keys.write_number(values.float(0, row)),
                }
            }
            batch.keys.close();
        }
        reading.count(8 * rows * self.columns.len());
        reading.screened(&self.schema, batch, |row| {
            format!("{} row {}", self.schema.name, first + row)
        })
    }
}

impl Table for Frame {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        for column in projection
            .stack
            .iter()
            .chain(projection.numbers.iter().map(|it| &it.1))
            .map(|&at| &self.schema.columns[at])
        {
            require!(
                column.is_numeric,
                "{}: the column {:?} does not hold numbers",
                self.schema.name,
                column.name
            );
        }
        Ok(())
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let (rows, at_once) =
            (self.schema.rows as usize, (reading.piece_bytes / (8 * self.columns.len())).max(1));
        let piece = move |first: usize| {
            Ok(Box::new(move || self.decode(first, at_once.min(rows - first), reading))
                as Piece<'t>)
        };
        Box::new((0..rows).step_by(at_once).map(piece))
    }
}
