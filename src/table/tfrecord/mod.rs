//! Records of `tf.train.Example` as a table. A feature is a column, or with several values each of them is.

mod example;
mod framing;
mod survey;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use example::Feature;
use itertools::Itertools;
use survey::{Found, Survey};

use super::{
    Batch, Column, MOST_COLUMNS, NULL_KEY, Origin, Piece, Pieces, Projection, Reading, Schema,
    Shape, Strings, Table, TableOptions, chained,
    origin::{Access, held_bytes},
    quoted,
};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, invalid, require},
};

/// What a record takes beside its bytes, in a file and in memory.
const FRAME_BYTES: usize = 40;

pub(super) struct Records {
    origins: Arc<[Origin]>,
    features: BTreeMap<Vec<u8>, Range<usize>>,
    schema: Schema,
    held_bytes: u64,
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Records::open(origins, options)?))
}

impl Records {
    pub fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Self> {
        let Survey { found, size } = Survey::take(&origins, options)?;
        let mut columns = Vec::new();
        let mut features = BTreeMap::new();
        let mut warnings = Vec::new();
        for (key, Found { has_strings, least, most }) in found {
            let name = String::from_utf8_lossy(&key);
            let start = columns.len();
            let is_numeric = !has_strings && least >= most;
            if !is_numeric || most < 2 {
                columns.push(Column { name: name.into(), is_numeric });
            } else if start + most <= MOST_COLUMNS {
                columns.extend(
                    (0..most).map(|at| Column { name: format!("{name}[{at}]"), is_numeric }),
                );
            } else {
                warnings.push(diagnostic!(
                    format!("the feature {} has {most} values, ", quoted(&key)),
                    "past the limit of 50,000 columns, and is left out"
                ));
                columns.push(Column { name: name.into(), is_numeric: false });
            }
            features.insert(key, start..columns.len());
        }
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns,
            shape: Shape::Columns,
            format: Format::Records,
            rows: size.rows,
            bytes: size.bytes,
            operations: 14.0,
            is_once: origins[0].file().is_none(),
            warnings,
        };
        let held_bytes = held_bytes(&origins)?;
        Ok(Self { origins, features, schema, held_bytes })
    }

    /// Puts a feature's values and texts in the places of its columns that are used as either.
    /// `place` names the feature in its record.
    fn take(
        &self,
        feature: &Feature<'_>,
        row: &mut [Cell],
        reading: &Reading,
        place: &dyn Fn() -> Diagnostic,
    ) -> Result<()> {
        let Some(columns) = self.features.get(feature.name) else {
            let takes_all = reading.projection.notice.is_some();
            if takes_all && feature.strings.len() < feature.len() {
                return Err(Error::invalid(diagnostic!(
                    place(),
                    ": the first records do not have it; choose the columns with ",
                    JobOption::Columns
                )));
            }
            return Ok(());
        };
        let cells = &mut row[columns.clone()];
        // As in any map of protobuf, the last of a name counts.
        for cell in cells.iter_mut() {
            cell.clear();
        }
        if feature.len() == 0 || !cells.iter().any(|cell| cell.is_number || cell.is_key) {
            return Ok(());
        }
        if feature.len() != cells.len() {
            let problem =
                invalid!("it has {} values, and must have {}", feature.len(), cells.len());
            return Err(problem.within(place()));
        }
        for (at, cell) in cells.iter_mut().enumerate() {
            if let Some(&float) = feature.floats.get(at) {
                cell.value = float.into();
                cell.key = cell.is_key.then(|| float.to_string().into());
            } else if let Some(&integer) = feature.integers.get(at) {
                if cell.is_number {
                    cell.value =
                        reading.integer(integer.into(), Some(columns.start + at), place)?;
                }
                cell.key = cell.is_key.then(|| integer.to_string().into());
            } else {
                let string = feature.strings.get(at).copied().unwrap_or_default();
                if cell.is_number {
                    return Err(invalid!("it is not a number").within(place()));
                }
                if str::from_utf8(string).is_err() {
                    return Err(invalid!("it is not UTF-8").within(place()));
                }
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
        for column in projection.number_columns() {
            row[column].is_number = true;
        }
        for &column in &projection.keys {
            row[column].is_key = true;
        }
        let locate = |row: usize| format!("{name} record {}", first + row as u64);
        let mut feature = Feature::default();
        for at in 0..records.len() {
            let mut taken = Ok(());
            let is_whole = feature.each(records.get(at), |feature| {
                let place = || {
                    diagnostic!(locate(at), ", feature ", quoted(feature.name))
                        .with_column(&String::from_utf8_lossy(feature.name))
                };
                taken = self.take(feature, &mut row, reading, &place);
                taken.is_ok().then_some(())
            });
            taken?;
            require!(is_whole.is_some(), "{}: it is not a tf.train.Example", locate(at));
            batch.values.extend(projection.stack.iter().map(|&column| row[column].value));
            for (values, number) in batch.numbers.iter_mut().zip(&projection.numbers) {
                values.push(row[number.column].value);
            }
            if !projection.keys.is_empty() {
                let field = |&column: &usize| row[column].key.as_deref().unwrap_or(NULL_KEY);
                batch.keys.push_fields(projection.keys.iter().map(field));
            }
            for cell in &mut row {
                cell.clear();
            }
        }
        batch.rows = records.len();
        reading.screened(&self.schema, batch, &|row| locate(row).into())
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

    fn state_bytes(&self, _: &Projection, _: u64) -> u64 {
        self.held_bytes
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        // A record may lack every feature, and still has a cell for each.
        let least_bytes = FRAME_BYTES + 2 * reading.projection.stack.len();
        chained(self.origins.iter(), move |origin| {
            let mut next = 1;
            let records = framing::records(origin, Access::Final)?;
            Ok(records.fuse().batching(move |records| {
                let mut taken = Strings::default();
                while taken.bytes.len().max(taken.len() * least_bytes) < reading.piece_bytes
                    && let Some(record) = records.next()
                {
                    match record {
                        Ok(record) => taken.push(&record),
                        Err(error) => return Some(Err(error)),
                    }
                }
                if taken.len() == 0 {
                    return None;
                }
                let first = next;
                next += taken.len() as u64;
                reading.count(taken.bytes.len() + 16 * taken.len());
                let decode = move || self.decode(&origin.name(), first, &taken, reading);
                Some(Ok(Box::new(decode) as Piece<'t>))
            }))
        })
    }
}
