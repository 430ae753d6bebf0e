//! Parquet, a row group at a time, with a page of each column in memory.

mod catalog;
mod column;
mod decoded;
mod encoded;
mod footer;
mod footprint;
mod guard;
mod headers;
mod meaning;
mod page;
mod pandas;
mod plain;
mod runs;
mod scan;
mod stretch;
mod thrift;
mod turns;
mod waves;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use aggplan_planner::Format;
use catalog::{Catalog, Evidence, File};
use footprint::{Footprint, side_by_side};
use guard::{damaged, guarded};
use itertools::Itertools;
use meaning::Meaning;
use scan::Scan;

use super::{
    KeyWidth, Origin, Pieces, Projection, Reading, Schema, Shape, Table, TableOptions,
    absence::Absences, chained, origin::held_bytes,
};
use crate::{Result, runtime::lock, storage::expect_reuse};

/// With fewer pages inflated ahead, a wave has no work for a second thread. With more, they leave the caches.
const LEAST_WAVE_BYTES: u64 = 2 << 20;
const MOST_WAVE_BYTES: u64 = 8 << 20;
/// Small pages are inflated together, since each stretch has a decoder of its own.
const MOST_STRETCH_BYTES: u64 = 512 << 10;

pub(super) struct Parquet {
    /// One for each file of the catalog.
    origins: Arc<[Origin]>,
    held_bytes: u64,
    catalog: Catalog,
    schema: Schema,
    /// For the columns that a job has asked for. The pages of the others are never looked at.
    footprints: Mutex<HashMap<usize, Footprint>>,
    /// The bytes of those columns in all files.
    stored_bytes: Mutex<HashMap<usize, u64>>,
}

/// What a reading takes beside its pieces.
struct StateBytes {
    /// With a reader open for each column.
    side_by_side: u64,
    /// With the numbers of a row group decoded to disk first, one column after the other.
    spilled: u64,
}

pub(crate) fn open(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    let mut catalog = Catalog::default();
    for origin in &*origins {
        catalog.add(origin.seekable()?)?;
    }
    for (file, origin) in origins.iter().enumerate() {
        for partition in origin.partitions() {
            catalog.add_partition(file, partition);
        }
    }
    let schema = Schema {
        name: origins[0].name(),
        parts: origins.len(),
        columns: catalog.columns.iter().map(Evidence::column).collect(),
        shape: Shape::Columns,
        format: Format::Records,
        rows: catalog.rows,
        bytes: catalog.files.iter().map(|it| it.file.len).sum(),
        operations: 14.0,
        is_once: false,
        warnings: Vec::new(),
    };
    let held_bytes = held_bytes(&origins)?;
    Ok(Arc::new(Parquet {
        origins,
        held_bytes,
        catalog,
        schema,
        footprints: Mutex::default(),
        stored_bytes: Mutex::default(),
    }))
}

impl Parquet {
    fn absences(&self) -> Absences<'_, impl Fn(usize, usize) -> bool> {
        let has = |file: usize, column: usize| {
            let name = &self.schema.columns[column].name;
            self.catalog.files[file].place(column).is_some()
                || self.origins[file].partition(name).is_some()
        };
        Absences { origins: &self.origins, schema: &self.schema, has }
    }

    fn check_type(&self, file: &File, column: usize, is_number: bool) -> Result<()> {
        let evidence = &self.catalog.columns[column];
        let problem = match file.place(column) {
            None => return Ok(()),
            Some(place) if place.meaning == Meaning::Other => {
                "holds lists or the like, which are neither numbers nor keys"
            }
            Some(_) if evidence.units.len() > 1 => &format!(
                "counts in different units from file to file ({}); store it in one",
                evidence.units.iter().format(" and ")
            ),
            Some(place) if !is_number || place.is_empty || place.meaning.has_numbers() => {
                return Ok(());
            }
            Some(_) if evidence.has_numbers => "does not hold numbers, as it does in another file",
            Some(_) => "does not hold numbers",
        };
        Err(file
            .file
            .problem(format_args!("the column {:?} {problem}", evidence.name))
            .with_column(&evidence.name))
    }

    /// Finds the footprints of those of these columns that have none yet.
    fn measure(&self, columns: impl Iterator<Item = usize>) -> Result<()> {
        let mut known = lock(&self.footprints);
        let columns = columns.filter(|column| !known.contains_key(column)).collect_vec();
        if columns.is_empty() {
            return Ok(());
        }
        let mut footprints = vec![Footprint::default(); columns.len()];
        let mut stored_bytes = HashMap::new();
        for file in &self.catalog.files {
            let stream = file.file.stream(0..file.file.len)?;
            let measure = || {
                let schema = file.footer.schema(&stream)?;
                let mut groups = file.footer.row_groups(&stream)?;
                while let Some(group) = groups.next()? {
                    if group.chunks.len() != schema.num_columns() {
                        return Err(damaged());
                    }
                    for (&column, most) in columns.iter().zip(&mut footprints) {
                        let Some(leaf) = file.place(column).and_then(|it| it.leaf) else {
                            continue;
                        };
                        *stored_bytes.entry(column).or_default() +=
                            group.chunk(leaf)?.stored_bytes();
                        let physical = schema.columns()[leaf].physical_type();
                        *most = most.max(Footprint::of(&stream, group.chunk(leaf)?, physical)?);
                    }
                }
                Ok(())
            };
            guarded(|| file.file.path.display().to_string(), measure)?;
        }
        lock(&self.stored_bytes).extend(stored_bytes);
        known.extend(columns.into_iter().zip(footprints));
        Ok(())
    }

    fn footprints(&self, columns: impl Iterator<Item = usize>) -> Vec<Footprint> {
        let known = lock(&self.footprints);
        columns.map(|column| *known.get(&column).expect("the columns were checked")).collect()
    }

    /// What is left of the room for pages that are inflated ahead, if that is worth it.
    fn wave_bytes(&self, projection: &Projection, demand: &StateBytes, room: u64) -> Option<u64> {
        let spare = room.checked_sub(demand.side_by_side)?;
        let bytes = spare.min(room / 4).min(self.bytes_of(projection)? / 2).min(MOST_WAVE_BYTES);
        (bytes >= LEAST_WAVE_BYTES).then_some(bytes)
    }

    fn demand(&self, projection: &Projection) -> StateBytes {
        let numbers = self.footprints(projection.number_columns());
        let keys = self.footprints(projection.keys.iter().copied());
        // The keys of a page are also copied into batches.
        let of_keys: u64 = keys.iter().map(|it| 2 * it.held + it.turnover).sum();
        let of_footer = self.catalog.footer_bytes + footer::BUFFER_BYTES as u64;
        let common = of_keys + of_footer + self.held_bytes;
        let largest = numbers.iter().map(|it| it.held + it.turnover).max().unwrap_or(0);
        StateBytes {
            side_by_side: common + side_by_side(&numbers),
            spilled: common + largest + scan::SPILL_BYTES,
        }
    }
}

impl Table for Parquet {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        for file in &self.catalog.files {
            for column in projection.number_columns() {
                self.check_type(file, column, true)?;
            }
            for &column in &projection.keys {
                self.check_type(file, column, false)?;
            }
        }
        self.absences().check(projection)?;
        self.measure(projection.columns())
    }

    fn key_width(&self, column: usize) -> Option<KeyWidth> {
        let places = self.catalog.files.iter().filter_map(|file| file.place(column));
        let widths = places.filter(|place| !place.is_empty).map(|place| place.width);
        widths.reduce(|one, other| one?.with(other?))?
    }

    fn bytes_of(&self, projection: &Projection) -> Option<u64> {
        let stored_bytes = lock(&self.stored_bytes);
        Some(projection.columns().filter_map(|column| stored_bytes.get(&column)).sum())
    }

    fn split_count(&self) -> Option<u64> {
        Some(self.catalog.row_groups())
    }

    fn state_bytes(&self, projection: &Projection, room: u64) -> u64 {
        let demand = self.demand(projection);
        if demand.side_by_side > room {
            return demand.spilled;
        }
        demand.side_by_side + self.wave_bytes(projection, &demand, room).unwrap_or(0)
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let projection = &reading.projection;
        let keys = self.footprints(projection.keys.iter().copied());
        let key_bytes: u64 = keys.iter().map(|it| it.value_bytes.max(16)).sum();
        let row_bytes = 4 * projection.number_columns().count() + key_bytes as usize;
        let demand = self.demand(projection);
        let wave_bytes = self.wave_bytes(projection, &demand, reading.state_room);
        if let Some(bytes) = wave_bytes {
            expect_reuse(bytes);
        }
        let columns = (projection.number_columns().count() + keys.len()) as u64;
        let pace = scan::Pace {
            rows_at_once: (reading.piece_bytes / row_bytes.max(1)).max(1),
            spills: demand.side_by_side > reading.state_room,
            wave_bytes,
            stretch_bytes: wave_bytes
                .map_or(u64::MAX, |it| (it / columns.max(1)).min(MOST_STRETCH_BYTES)),
        };
        self.absences().tell(reading);
        let is_taken = |&file: &usize| reading.takes(self.catalog.files[file].row_groups.clone());
        chained((0..self.origins.len()).filter(is_taken), move |file| {
            Scan::pieces(self, file, reading, pace)
        })
    }
}
