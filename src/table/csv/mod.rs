//! CSV and TSV, as people, spreadsheets and programs save them.
//!
//! Opening a file takes a `sample`, of which each delimiter gives a `layout` with a `header`. The
//! `choice` among them is the rule for reading a CSV. Reading it cuts it into `pieces`, which threads
//! give to the `parser`. The `joiner` sees them in order, and decides on the `tail` and the `totals`.
//!
//! A list of values that someone typed, such as the weights of some files, is read in the same way, with
//! a more lenient [`Strictness`].

mod cells;
mod choice;
mod columns;
mod constants;
mod evidence;
mod header;
mod joiner;
mod layout;
mod parser;
mod pieces;
mod sample;
mod spelling;
mod tail;
mod totals;

use std::sync::{Arc, Mutex};

use aggplan_planner::Format;
use cells::Delimiter;
use columns::{Columns, File};
use constants::Constants;
use evidence::{Evidence, shared_spelling};
use header::Form;
use itertools::Itertools;
use joiner::Joiner;
use parser::{LineRules, Parser, Role, Strictness};
use pieces::FileReader;
use sample::Sample;
use spelling::Kind;

use super::{
    EmptyRows, Origin, Pieces, Projection, Reading, Schema, Shape, Table, TableOptions,
    absence::Absences,
    chained,
    origin::{Size, held_bytes, needs_backslashes},
};
use crate::{
    Error, Result,
    error::{diagnostic, require},
};

/// To find and parse one byte of a number.
const OPERATIONS: f64 = 16.0;
const MOST_WARNINGS: usize = 5;
/// The sample of the first file, and of each other.
const FIRST_SAMPLE_BYTES: usize = 256 << 10;
const LATER_SAMPLE_BYTES: usize = 16 << 10;

pub(crate) struct Csv {
    strictness: Strictness,
    origins: Arc<[Origin]>,
    options: Arc<TableOptions>,
    files: Vec<File>,
    /// For each column of the schema.
    evidence: Vec<Evidence>,
    schema: Arc<Schema>,
    /// How many columns the files hold. Those that are only partitions follow.
    held_columns: usize,
    held_bytes: u64,
}

/// What the sample shows of one column.
pub(crate) struct SampledColumn {
    /// Nothing, if the file has no header.
    pub title: Option<String>,
    /// Whether it only names the rows, as the index of a data frame does.
    pub is_index: bool,
    pub is_filled: bool,
    pub has_numbers: bool,
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(open_with(origins, options, Strictness::Table)?))
}

/// Opens a list that someone typed. See [`Strictness::List`].
pub(crate) fn open_list(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Csv> {
    open_with(origins, options, Strictness::List)
}

fn open_with(
    origins: Arc<[Origin]>,
    options: &TableOptions,
    strictness: Strictness,
) -> Result<Csv> {
    let mut columns = Columns::default();
    let mut files = Vec::new();
    let mut warnings = Vec::new();
    let mut size = Size::default();
    let mut filled = Vec::new();
    for origin in &*origins {
        let name = origin.name();
        let sample_bytes = if files.is_empty() { FIRST_SAMPLE_BYTES } else { LATER_SAMPLE_BYTES };
        let sample = Sample::read(origin, options, sample_bytes)?;
        // One writer made all files, though only some may show how it escapes a quote.
        if needs_backslashes(&sample.chunk.text, sample.is_whole)
            && let Some(escaped) = origins.iter().map(Origin::with_backslashes).collect()
        {
            return open_with(escaped, options, strictness);
        }
        // An empty part has some bytes if it is compressed.
        let is_empty = sample.is_whole && sample.chunk.text.trim_ascii().is_empty();
        if is_empty && origin.is_in_folder() {
            continue;
        }
        let layout = choice::choose(&name, &sample, options)?;
        let has_header = layout.header.form != Form::Absent;
        if let Some(doubt) = &layout.header.doubt
            && (has_header || strictness == Strictness::Table)
        {
            return Err(Error::invalid(diagnostic!(format!("{name} "), doubt.clone())));
        }
        if let Some(warning) = &layout.header.warning {
            warnings.push(diagnostic!(format!("{name} "), warning.clone()));
        }
        let sampled = sample.chunk.lines(0).filter(|(line, _)| *line >= layout.start.line).count();
        let sampled = Size { bytes: sample.chunk.text.len() as u64, rows: sampled as u64 };
        size += origin.estimate(sampled, sample.is_whole)?;
        filled.push(origin.clone());
        files.push(File {
            has_header,
            index_columns: layout.header.index_columns,
            delimiter: layout.delimiter,
            places: columns.add(&name, &layout)?,
            is_sampled_whole: layout.has_seen_all,
            start: layout.leading_total.as_ref().map_or(layout.start, |total| total.end),
            leading_total: layout.leading_total.map(|total| total.row),
        });
    }
    require!(!filled.is_empty(), "{}: there are no rows", origins[0].name());
    let origins: Arc<[Origin]> = filled.into();
    for (origin, file) in origins.iter().zip(&files).filter(|(_, file)| !file.is_sampled_whole) {
        columns.look_further(origin, file, options)?;
    }
    let held_columns = columns.columns.len();
    for partition in origins.iter().flat_map(Origin::partitions) {
        columns.add_partition(partition);
    }
    let Columns { mut columns, evidence, .. } = columns;
    for (column, evidence) in columns.iter_mut().zip(&evidence) {
        column.is_numeric &= evidence.is_numeric();
    }
    warnings.truncate(MOST_WARNINGS);
    let schema = Schema {
        name: origins[0].name(),
        parts: origins.len(),
        columns,
        shape: Shape::Columns,
        format: Format::Text,
        rows: size.rows,
        bytes: size.bytes,
        operations: OPERATIONS,
        is_once: origins[0].file().is_none(),
        warnings,
    };
    Ok(Csv {
        strictness,
        held_columns,
        held_bytes: held_bytes(&origins)?,
        origins,
        options: options.clone().into(),
        files,
        evidence,
        schema: schema.into(),
    })
}

impl Csv {
    /// For each column of the schema.
    pub fn sampled_columns(&self) -> Vec<SampledColumn> {
        let File { has_header, index_columns, .. } = self.files[0];
        let mut sampled = Vec::new();
        for (at, (column, evidence)) in self.schema.columns.iter().zip(&self.evidence).enumerate() {
            sampled.push(SampledColumn {
                title: has_header.then(|| column.name.clone()),
                is_index: at < index_columns || column.name.is_empty(),
                is_filled: !evidence.is_empty(),
                has_numbers: evidence.numbers > 0,
            });
        }
        sampled
    }

    /// Whether the text of a cell is a number in this table, with either decimal mark.
    pub fn is_number(&self, cell: &str) -> bool {
        Kind::of(cell.as_bytes(), &self.options).is_number()
    }

    /// For each column of the schema. Its spelling is that of a file with this delimiter.
    fn roles(&self, projection: &Projection, delimiter: Delimiter) -> Vec<Role> {
        let shared =
            shared_spelling(projection.number_columns().map(|column| &self.evidence[column]));
        let role = |(column, evidence): (usize, &Evidence)| {
            let spelling = evidence.spelling(self.options.decimal, shared, delimiter);
            let step = evidence.step(spelling);
            Role {
                column,
                stack: None,
                numbers: Vec::new(),
                keys: Vec::new(),
                spelling,
                step,
                run: 0,
            }
        };
        let mut roles = self.evidence.iter().enumerate().map(role).collect_vec();
        for (at, &column) in projection.stack.iter().enumerate() {
            roles[column].stack = Some(at);
        }
        for (at, number) in projection.numbers.iter().enumerate() {
            roles[number.column].numbers.push(at);
        }
        for (at, &column) in projection.keys.iter().enumerate() {
            roles[column].keys.push(at);
        }
        roles
    }

    fn has(&self, file: usize, column: usize) -> bool {
        let name = &self.schema.columns[column].name;
        self.files[file].places.holds(column) || self.origins[file].partition(name).is_some()
    }

    fn absences(&self) -> Absences<'_, impl Fn(usize, usize) -> bool> {
        let has = |file, column| self.has(file, column);
        Absences { origins: &self.origins, schema: &self.schema, has }
    }

    fn parser(&self, origin: &Origin, file: &File, reading: &Reading) -> Result<Parser> {
        let roles = self.roles(&reading.projection, file.delimiter);
        let absent = roles.iter().filter(|role| !file.places.holds(role.column));
        let is_held = |column| column < self.held_columns;
        // Programs write partitions, so even an empty line there is a row, which has the values of its folders.
        let rules = if !origin.partitions().is_empty() {
            LineRules { strictness: Strictness::Partition, empty_rows: EmptyRows::EvenBlank }
        } else {
            LineRules { strictness: self.strictness, empty_rows: reading.projection.empty_rows }
        };
        Ok(Parser::new(
            origin.name(),
            file.delimiter,
            file.places.columns.iter().map(|&column| roles[column].clone()).collect(),
            Constants::new(origin, absent, is_held, &self.schema, reading)?,
            self.schema.clone(),
            self.options.clone(),
            rules,
        ))
    }
}

impl Table for Csv {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        self.absences().check(projection)
    }

    /// Only a reading from its start tells where the rows of a file begin.
    fn split_count(&self) -> Option<u64> {
        (!self.schema.is_once).then_some(self.files.len() as u64)
    }

    fn state_bytes(&self, _: &Projection, _: u64) -> u64 {
        self.held_bytes
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        self.absences().tell(reading);
        let joiner = Arc::new(Mutex::new(Joiner::new(self.schema.columns.len(), reading)));
        let all = self.origins.iter().zip(&self.files).zip(0..);
        let taken = all.filter(|&(_, split)| reading.takes(split..split + 1));
        chained(taken, move |((origin, file), _)| {
            let parser = self.parser(origin, file, reading)?;
            let reader = FileReader { parser: parser.into(), joiner: joiner.clone() };
            let pieces = reader.pieces(origin, file.start, file.leading_total.as_ref(), reading)?;
            Ok(reading.split_mark().map(Ok).into_iter().chain(pieces))
        })
    }
}
