//! Records of `tf.train.Example` as a table. A feature is a column, or with several values each of them is.

mod example;
mod framing;
mod survey;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use example::Feature;
pub(super) use framing::Unframer;
use itertools::Itertools;
use survey::{Found, Survey};

use super::{
    Batch, Column, InputFormat, MOST_COLUMNS, NULL_KEY, Origin, Piece, Pieces, Reading, Schema,
    Shape, Strings, Table, TableOptions, chained, quoted,
};
use crate::{Result, error::require};

/// What a record takes beside its bytes, in a file and in memory.
const FRAME_BYTES: usize = 40;

pub(super) struct Records {
    origins: Arc<[Origin]>,
    format: InputFormat,
    features: BTreeMap<Vec<u8>, Range<usize>>,
    schema: Schema,
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Records::open(origins, InputFormat::Tfrecord, options)?))
}

pub(crate) fn open_gzip(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Records::open(origins, InputFormat::TfrecordGzip, options)?))
}

impl Records {
    pub fn open(
        origins: Arc<[Origin]>,
        format: InputFormat,
        options: &TableOptions,
    ) -> Result<Self> {
        let Survey { found, bytes, rows } = Survey::take(&origins, format, options)?;
        let (mut columns, mut features, mut warnings) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (key, Found { has_strings, least, most }) in found {
            let (name, start, is_numeric) =
                (String::from_utf8_lossy(&key), columns.len(), !has_strings && least >= most);
            match most {
                2.. if is_numeric && start + most > MOST_COLUMNS => {
                    warnings.push(format!("the feature {} has {most} values, past the limit of 50,000 columns, and is left out", quoted(&key)));
                    columns.push(Column { name: name.into(), is_numeric: false });
                }
                2.. if is_numeric => columns.extend(
                    (0..most).map(|at| Column { name: format!("{name}[{at}]"), is_numeric }),
                ),
                _ => columns.push(Column { name: name.into(), is_numeric }),
            }
            features.insert(key, start..columns.len());
        }
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns,
            shape: Shape::Columns,
            format: Format::Records,
            rows,
            bytes,
            operations: 14.0,
            is_once: origins[0].file().is_none(),
            warnings,
        };
        Ok(Self { origins, format, features, schema })
    }

    /// Puts a feature's values and texts in the places of its columns that are used as either.
    /// `place` names the feature in its record.
    fn take(
        &self,
        feature: &Feature<'_>,
        row: &mut [Cell],
        reading: &Reading,
        place: impl Fn() -> String,
    ) -> Result<()> {
        let Some(columns) = self.features.get(feature.name) else {
            let takes_all = reading.projection.notice.is_some();
            require!(
                !takes_all || feature.strings.len() == feature.len(),
                "{}: the first records do not have it; choose the columns with --columns",
                place()
            );
            return Ok(());
        };
        let cells = &mut row[columns.clone()];
        // As in any map of protobuf, the last of a name counts.
        cells.iter_mut().for_each(Cell::clear);
        if feature.len() == 0 || !cells.iter().any(|cell| cell.is_number || cell.is_key) {
            return Ok(());
        }
        require!(
            feature.len() == cells.len(),
            "{}: it has {} values, and must have {}",
            place(),
            feature.len(),
            cells.len()
        );
        for (at, cell) in cells.iter_mut().enumerate() {
            if let Some(&float) = feature.floats.get(at) {
                cell.value = float.into();
                cell.key = cell.is_key.then(|| float.to_string().into());
            } else if let Some(&integer) = feature.integers.get(at) {
                if cell.is_number {
                    cell.value =
                        reading.integer(integer.into(), Some(columns.start + at), &place)?;
                }
                cell.key = cell.is_key.then(|| integer.to_string().into());
            } else {
                let string = feature.strings.get(at).copied().unwrap_or_default();
                require!(!cell.is_number, "{}: it is not a number", place());
                require!(str::from_utf8(string).is_ok(), "{}: it is not UTF-8", place());
                cell.key = Some(string.into());
            }
        }
        Ok(())
    }

    fn decode(
        &self,
        name: &str,
        first: u64,
        records: &Strings,
        reading: &Reading,
    ) -> Result<Batch> {
        let projection = &reading.projection;
        let mut batch = reading.batch(records.len());
        let unused = Cell { is_number: false, is_key: false, value: MISSING, key: None };
        let mut row = vec![unused; self.schema.columns.len()];
        for &column in projection.stack.iter().chain(projection.numbers.iter().map(|it| &it.1)) {
            row[column].is_number = true;
        }
        projection.keys.iter().for_each(|&column| row[column].is_key = true);
        let locate = |row: usize| format!("{name} record {}", first + row as u64);
        let mut feature = Feature::default();
        for at in 0..records.len() {
            let mut taken = Ok(());
            let is_whole = feature.each(records.get(at), |feature| {
                let place = || format!("{}, feature {}", locate(at), quoted(feature.name));
                taken = self.take(feature, &mut row, reading, place);
                taken.is_ok().then_some(())
            });
            taken?;
            require!(is_whole.is_some(), "{}: it is not a tf.train.Example", locate(at));
            batch.values.extend(projection.stack.iter().map(|&column| row[column].value));
            for (values, &(_, column)) in batch.numbers.iter_mut().zip(&projection.numbers) {
                values.push(row[column].value);
            }
            if !projection.keys.is_empty() {
                let field = |&column: &usize| row[column].key.as_deref().unwrap_or(NULL_KEY);
                batch.keys.push_fields(projection.keys.iter().map(field));
            }
            row.iter_mut().for_each(Cell::clear);
        }
        batch.rows = records.len();
        reading.screened(&self.schema, batch, locate)
    }
}

/// How a column is used, and what it has in the record at hand.
#[derive(Clone)]
struct Cell {
    is_number: bool,
    is_key: bool,
    value: f64,
    key: Option<Vec<u8>>,
}

impl Cell {
    fn clear(&mut self) {
        self.value = MISSING;
        self.key = None;
    }
}

impl Table for Records {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        // A record may lack every feature, and still has a cell for each.
        let least_bytes = FRAME_BYTES + 2 * reading.projection.stack.len();
        chained(self.origins.iter(), move |origin| {
            let mut next = 1;
            Ok(origin.records(self.format, false)?.fuse().batching(move |records| {
                let (mut taken, first) = (Strings::default(), next);
                while taken.bytes.len().max(taken.len() * least_bytes) < reading.piece_bytes
                    && let Some(record) = records.next()
                {
                    if let Err(error) = record.map(|record| taken.push(&record)) {
                        return Some(Err(error));
                    }
                }
                next += taken.len() as u64;
                reading.count(taken.bytes.len() + 16 * taken.len());
                (next > first).then(|| {
                    Ok(Box::new(move || self.decode(&origin.name(), first, &taken, reading))
                        as Piece<'t>)
                })
            }))
        })
    }
}
