//! Parquet, a row group at a time, with a page of each column in memory.

mod column;
mod guard;
mod turns;

use std::{collections::HashSet, sync::Arc};

use aggplan_planner::Format;
use column::{Column, Meaning};
use guard::{Bytes, guarded};
use itertools::Itertools;
use parquet::{
    column::reader::get_column_reader,
    file::metadata::{FileMetaData, RowGroupMetaData},
};
use turns::{Ticket, Turns};

use super::{
    Batch, Origin, Piece, Pieces, Projection, Reading, Schema, Shape, Strings, Table, TableOptions,
    batch::transposed, chained,
};
use crate::{Error, Result, error::require, source::InputFile, stage::Spool};

/// Most writers end a page, and give up a dictionary, at about this size.
const PAGE_BYTES: u64 = 1100 << 10;
const SPILLED_ROWS: usize = 8192;

pub(super) struct Parquet {
    files: Vec<File>,
    schema: Schema,
    /// For each column, the most that a reader of it holds.
    reader_bytes: Vec<u64>,
}

struct File {
    file: InputFile,
    /// For each of the schema's columns that it has, its place and its meaning here.
    columns: Vec<Option<(usize, Meaning)>>,
}

/// A column of a row group, or where it was decoded to because not all readers fit at once.
enum Supply {
    Reader(Box<Column>),
    Spilled(Arc<Spool>, u64),
}

/// The columns that pandas stored as numbers and that are no data: its index, durations and periods.
fn not_data(metadata: &FileMetaData) -> HashSet<String> {
    let stored = metadata.key_value_metadata().into_iter().flatten().find(|it| it.key == "pandas");
    let pandas: serde_json::Value =
        stored.and_then(|it| serde_json::from_str(it.value.as_ref()?).ok()).unwrap_or_default();
    let listed = |key: &str| pandas[key].as_array().into_iter().flatten();
    let times = listed("columns").filter(|column| {
        let dtype = column["numpy_type"].as_str().unwrap_or_default();
        ["timedelta", "period", "duration"].iter().any(|start| dtype.starts_with(start))
    });
    let names = listed("index_columns").chain(times.map(|column| &column["field_name"]));
    names.filter_map(|name| Some(name.as_str()?.into())).collect()
}

pub(crate) fn open(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Parquet::open(&origins)?))
}

impl Parquet {
    pub fn open(origins: &[Origin]) -> Result<Self> {
        let (mut files, mut columns, mut reader_bytes, mut rows) =
            (Vec::new(), Vec::<super::Column>::new(), Vec::new(), 0u64);
        let mut known = std::collections::HashMap::new();
        for origin in origins {
            let (file, mut places) = (origin.seekable()?, Vec::new());
            let (bytes, footer) = Bytes::with_footer(file)?;
            let not_data = not_data(footer.file_metadata());
            for (place, descriptor) in
                footer.file_metadata().schema_descr().columns().iter().enumerate()
            {
                let meaning = Meaning::of(descriptor);
                let name = if descriptor.max_rep_level() > 0 {
                    descriptor.path().parts()[0].clone()
                } else {
                    descriptor.path().string()
                };
                let at = *known.entry(name.clone()).or_insert(columns.len());
                // pandas stores an index that has no name in this way.
                columns.extend((at == columns.len()).then(|| super::Column {
                    is_numeric: meaning.is_numeric()
                        && !name.starts_with("__index_level_")
                        && !not_data.contains(&name),
                    name,
                }));
                places.resize(columns.len(), None);
                reader_bytes.resize(columns.len(), 0);
                let is_twice = places[at].replace((place, meaning)).is_some();
                require!(
                    !is_twice || meaning == Meaning::Other,
                    "{}: the column {:?} is there twice",
                    origin.name(),
                    columns[at].name
                );
                let chunks =
                    footer.row_groups().iter().filter_map(|group| group.columns().get(place));
                let largest = chunks.clone().max_by_key(|it| it.uncompressed_size());
                let sampled = largest
                    .filter(|it| it.uncompressed_size() as u64 > PAGE_BYTES)
                    .map(|it| bytes.first_pages(it));
                let pages = chunks.map(|it| {
                    (it.uncompressed_size() as u64).min(PAGE_BYTES)
                        * (1 + u64::from(it.dictionary_page_offset().is_some()))
                });
                reader_bytes[at] = pages.chain(sampled).fold(reader_bytes[at], u64::max);
            }
            rows = footer
                .row_groups()
                .iter()
                .fold(rows, |rows, group| rows.saturating_add(group.num_rows().max(0) as u64));
            files.push(File { file: file.clone(), columns: places });
        }
        let bytes = files.iter().map(|it| it.file.len).sum();
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns,
            shape: Shape::Columns,
            format: Format::Records,
            rows,
            bytes,
            operations: 30.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Ok(Self { files, schema, reader_bytes })
    }

    /// What the readers hold if all are open at once, and if the numbers are spilled one by one.
    fn bytes_of_readers(&self, projection: &Projection) -> [u64; 2] {
        let numbers = numbers(projection).map(|column| self.reader_bytes[column] + (16 << 10));
        // A dictionary of strings has a handle for each, and a page is held twice while it is inflated.
        let keys = projection.keys.iter().map(|&column| 3 * self.reader_bytes[column]).sum::<u64>();
        let largest = numbers.clone().max().unwrap_or(0);
        [keys + largest + numbers.sum::<u64>(), keys + 2 * largest + (256 << 10)]
    }

    fn supplies(
        &self,
        file: &File,
        bytes: &Bytes,
        group: &RowGroupMetaData,
        reading: &Reading,
    ) -> Result<Vec<Supply>> {
        let (projection, rows, (room, folder)) =
            (&reading.projection, group.num_rows().max(0) as usize, &reading.state);
        let place = |column: usize| {
            move || {
                format!(
                    "{}, column {:?}",
                    file.file.path.display(),
                    self.schema.columns[column].name
                )
            }
        };
        let open = |column: usize| {
            let (at, meaning) = file.columns[column].expect("the columns were checked");
            guarded(place(column), || {
                let (chunk, descriptor) = (group.column(at), group.column(at).column_descr_ptr());
                reading.count(chunk.compressed_size().max(0) as usize);
                let (pages, defined) = (bytes.pages(chunk, rows)?, descriptor.max_def_level());
                Ok(Box::new(Column {
                    reader: get_column_reader(descriptor, pages),
                    meaning,
                    defined,
                }))
            })
        };
        let keys = projection.keys.iter().map(|&column| open(column).map(Supply::Reader));
        if self.bytes_of_readers(projection)[0] <= *room {
            return numbers(projection)
                .map(|column| open(column).map(Supply::Reader))
                .chain(keys)
                .collect();
        }
        let mut spool = Spool::new(0, folder);
        for column in numbers(projection) {
            let mut reader = open(column)?;
            for start in (0..rows).step_by(SPILLED_ROWS) {
                spool.append(bytemuck::cast_slice(&guarded(place(column), || {
                    reader.numbers(SPILLED_ROWS.min(rows - start))
                })?))?;
            }
        }
        let spool = spool.sealed()?;
        (0..numbers(projection).count())
            .map(|at| Ok(Supply::Spilled(spool.clone(), (8 * at * rows) as u64)))
            .chain(keys)
            .collect()
    }

    fn decode(
        &self,
        file: &File,
        (first, rows): (u64, usize),
        mut ticket: Ticket<Supply>,
        reading: &Reading,
    ) -> Result<Batch> {
        let (projection, name, width) =
            (&reading.projection, file.file.path.display(), reading.projection.stack.len());
        let place = |column: usize| {
            format!("{name} from row {first}, column {:?}", self.schema.columns[column].name)
        };
        let (mut batch, mut stack) =
            (Batch { rows, ..Batch::default() }, Vec::with_capacity(width));
        for (at, column) in numbers(projection).enumerate() {
            let values = ticket.with_next(|supply| match supply {
                Supply::Reader(reader) => guarded(|| place(column), || reader.numbers(rows)),
                Supply::Spilled(spool, offset) => {
                    let mut values = vec![0.0; rows];
                    spool
                        .read_at(
                            std::mem::replace(offset, *offset + 8 * rows as u64),
                            bytemuck::cast_slice_mut(&mut values),
                        )
                        .map(|()| values)
                }
            });
            if at < width { &mut stack } else { &mut batch.numbers }
                .push(values.ok_or(Error::Cancelled)??);
        }
        let mut fields = Vec::new();
        for &column in &projection.keys {
            let texts = ticket.with_next(|supply| match supply {
                Supply::Reader(reader) => {
                    guarded(|| place(column), || reader.keys(rows, projection.keys.len() == 1))
                }
                Supply::Spilled(..) => unreachable!("only numbers are spilled"),
            });
            fields.push(texts.ok_or(Error::Cancelled)??);
        }
        match fields.len() {
            0 | 1 => (batch.integer_keys, batch.keys) = fields.pop().unwrap_or_default(),
            _ => (0..rows).for_each(|row| {
                batch.keys.push_fields(fields.iter().map(|field: &(_, Strings)| field.1.get(row)))
            }),
        }
        batch.values = transposed(&stack, rows);
        reading.screened(&self.schema, batch, |row| format!("{name} row {}", first + row as u64))
    }
}

/// The columns that are read as numbers, those of the stack first.
fn numbers(projection: &Projection) -> impl Iterator<Item = usize> + Clone {
    projection.stack.iter().copied().chain(projection.numbers.iter().map(|it| it.1))
}

impl Table for Parquet {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        let uses = numbers(projection)
            .map(|column| (column, true))
            .chain(projection.keys.iter().map(|&column| (column, false)));
        for (File { file, columns }, (column, is_number)) in
            self.files.iter().cartesian_product(uses)
        {
            let problem = match columns.get(column).copied().flatten().map(|it| it.1) {
                None => "is missing, and another file has it",
                Some(Meaning::Other) => {
                    "holds lists, times or the like, which are neither numbers nor keys"
                }
                Some(Meaning::Text | Meaning::Date | Meaning::Uuid) if is_number => {
                    "does not hold numbers"
                }
                Some(_) => continue,
            };
            return Err(file.problem(format_args!(
                "the column {:?} {problem}",
                self.schema.columns[column].name
            )));
        }
        Ok(())
    }

    fn state_bytes(&self, projection: &Projection, room: u64) -> u64 {
        let [at_once, spilled] = self.bytes_of_readers(projection);
        if at_once <= room { at_once } else { spilled }
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let at_once = (reading.piece_bytes
            / (4 * numbers(&reading.projection).count() + 16 * reading.projection.keys.len()))
        .max(1);
        chained(&self.files, move |file| {
            let ((bytes, footer), mut next) = (Bytes::with_footer(&file.file)?, 0u64);
            Ok(chained(0..footer.num_row_groups(), move |group| {
                let (group, start) = (footer.row_group(group), next);
                next = next.saturating_add(group.num_rows().max(0) as u64);
                bytes.stream.verify()?;
                let (turns, end) = (Turns::new(self.supplies(file, &bytes, group, reading)?), next);
                Ok((start..end).step_by(at_once).enumerate().map(move |(piece, first)| {
                    let (rows, ticket) =
                        ((first, at_once.min((end - first) as usize)), turns.ticket(piece));
                    Ok(Box::new(move || self.decode(file, rows, ticket, reading)) as Piece<'t>)
                }))
            }))
        })
    }
}
