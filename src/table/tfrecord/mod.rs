//! Records of `tf.train.Example` as a table. A feature is a column, or with several values each of them is.

mod example;
mod framing;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use aggplan_aggregators::MISSING;
use aggplan_planner::Format;
use example::Feature;
pub(super) use framing::Unframer;
use itertools::Itertools;

use super::{
    Batch, Column, InputFormat, MOST_COLUMNS, Origin, Piece, Pieces, Reading, Schema, Shape,
    Strings, Table, TableOptions, chained, quoted,
};
use crate::{
    Result,
    error::{invalid, require},
};

const SAMPLED_BYTES: usize = 256 << 10;
/// What a record takes beside its bytes, in a file and in memory.
const FRAME_BYTES: usize = 40;

pub(super) struct Records {
    origins: Arc<[Origin]>,
    format: InputFormat,
    features: BTreeMap<Vec<u8>, Range<usize>>,
    schema: Schema,
}

pub(crate) fn open(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Records::open(origins, InputFormat::Tfrecord)?))
}

pub(crate) fn open_gzip(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Records::open(origins, InputFormat::TfrecordGzip)?))
}

impl Records {
    pub fn open(origins: Arc<[Origin]>, format: InputFormat) -> Result<Self> {
        // For each feature, whether it has strings, and its least and most values where it has any.
        let (mut found, mut size) = (BTreeMap::<Vec<u8>, (bool, usize, usize)>::new(), (0, 0));
        for (index, origin) in origins.iter().enumerate() {
            let (mut records, mut bytes, mut rows) = (origin.records(format, true)?, 0, 0);
            while bytes < SAMPLED_BYTES >> index.min(4)
                && let Some(record) = records.next().transpose()?
            {
                (bytes, rows) = (bytes + record.len() + 16, rows + 1);
                let each = Feature::default().each(&record, |feature| {
                    let (has_strings, least, most) =
                        found.entry(feature.name.into()).or_insert((false, usize::MAX, 0));
                    *has_strings |= !feature.strings.is_empty();
                    (*least, *most) = (
                        if feature.len() > 0 { feature.len().min(*least) } else { *least },
                        feature.len().max(*most),
                    );
                    (found.len() <= MOST_COLUMNS).then_some(())
                });
                require!(
                    found.len() <= MOST_COLUMNS,
                    "{}: it is over the limit of 50,000 features",
                    origin.name()
                );
                each.ok_or_else(|| {
                    invalid!("{} record {rows}: it is not a tf.train.Example", origin.name())
                })?;
            }
            let own = origin.estimate((bytes, rows), bytes < SAMPLED_BYTES >> index.min(4));
            size = (size.0 + own.0, size.1 + own.1);
        }
        let (mut columns, mut features, mut warnings) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (key, (has_strings, least, most)) in found {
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
            rows: size.1,
            bytes: size.0,
            operations: 14.0,
            is_once: origins[0].file().is_none(),
            warnings,
        };
        Ok(Self { origins, format, features, schema })
    }

    /// Puts a feature's values and texts in the places of its columns that are used as either.
    fn take(
        &self,
        feature: &Feature<'_>,
        used: &[[bool; 2]],
        row: &mut [(f64, Vec<u8>)],
        takes_all: bool,
    ) -> Result<(), String> {
        let Some(columns) = self.features.get(feature.name) else {
            let is_lost = takes_all && feature.strings.len() < feature.len();
            return if is_lost {
                Err("the first records do not have it; choose the columns with --columns".into())
            } else {
                Ok(())
            };
        };
        // As in any map of protobuf, the last of a name counts.
        row[columns.clone()].fill((MISSING, Vec::new()));
        if feature.len() == 0 || used[columns.clone()].iter().all(|used| *used == [false; 2]) {
            return Ok(());
        } else if feature.len() != columns.len() {
            return Err(format!(
                "it has {} values, and must have {}",
                feature.len(),
                columns.len()
            ));
        }
        for (at, column) in columns.clone().enumerate() {
            let ((value, text), [is_number, is_key]) = (&mut row[column], used[column]);
            match (feature.floats.get(at), feature.integers.get(at), feature.strings.get(at)) {
                (Some(&float), ..) => {
                    (*value, *text) =
                        (float.into(), if is_key { float.to_string().into() } else { Vec::new() })
                }
                (_, Some(&integer), _) => {
                    (*value, *text) = (
                        integer as f64,
                        if is_key { integer.to_string().into() } else { Vec::new() },
                    )
                }
                (.., Some(string)) if !is_number && std::str::from_utf8(string).is_ok() => {
                    text.extend(*string)
                }
                _ => {
                    return Err(
                        if is_number { "it is not a number" } else { "it is not UTF-8" }.into()
                    );
                }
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
        let (projection, mut batch, count) =
            (&reading.projection, reading.batch(records.len()), self.schema.columns.len());
        let (mut used, mut row, mut feature) =
            (vec![[false; 2]; count], vec![(MISSING, Vec::new()); count], Feature::default());
        projection
            .stack
            .iter()
            .chain(projection.numbers.iter().map(|it| &it.1))
            .for_each(|&column| used[column][0] = true);
        projection.keys.iter().for_each(|&column| used[column][1] = true);
        let locate = |row: usize| format!("{name} record {}", first + row as u64);
        for at in 0..records.len() {
            let mut problem = ": it is not a tf.train.Example".into();
            let each = feature.each(records.get(at), |feature| {
                let taken = self.take(feature, &used, &mut row, projection.notice.is_some());
                taken
                    .map_err(|cause| {
                        problem = format!(", feature {}: {cause}", quoted(feature.name)).into()
                    })
                    .ok()
            });
            each.ok_or_else(|| {
                invalid!("{}{}", locate(at), std::borrow::Cow::<str>::into_owned(problem))
            })?;
            batch.values.extend(projection.stack.iter().map(|&column| row[column].0));
            batch
                .numbers
                .iter_mut()
                .zip(&projection.numbers)
                .for_each(|(values, &(_, column))| values.push(row[column].0));
            if !projection.keys.is_empty() {
                batch.keys.push_fields(projection.keys.iter().map(|&column| &*row[column].1));
            }
            row.fill((MISSING, Vec::new()));
        }
        batch.rows = records.len();
        reading.screened(&self.schema, batch, locate)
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
