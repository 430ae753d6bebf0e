//! The columns of several files as those of one table. Their types are decided over all files.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use super::{
    footer::{Footer, RowGroup},
    guard::guarded,
    meaning::Meaning,
    pandas::{Pandas, RangeIndex},
};
use crate::{
    Result,
    error::require,
    storage::InputFile,
    table::{Column, KeyWidth, Partition, partition::PartitionKind},
};

/// What the library's schema and one row group take for each column, beside its name.
const LEAF_BYTES: u64 = 640;

pub(super) struct File {
    pub file: InputFile,
    pub footer: Footer,
    pub range_index: Option<RangeIndex>,
    /// The places of its row groups that have rows, among those of all files.
    pub row_groups: Range<u64>,
    /// By the table's columns. Files that are alike share it.
    places: Arc<[Option<ColumnInFile>]>,
}

/// Where a file has a column of the table.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ColumnInFile {
    /// Its number in the file's schema, or nothing if it is the `RangeIndex`.
    pub leaf: Option<usize>,
    pub meaning: Meaning,
    pub width: Option<KeyWidth>,
    /// Whether it has only nulls here. Its type is then what the writer guessed, and counts for nothing.
    pub is_empty: bool,
}

impl File {
    pub fn place(&self, column: usize) -> Option<ColumnInFile> {
        self.places.get(column).copied().flatten()
    }
}

/// What the files say of one column.
#[derive(Default)]
pub(super) struct Evidence {
    pub name: String,
    /// Whether it is an index, a part of a nested column, or the like.
    is_no_data: bool,
    has_numeric_type: bool,
    pub has_numbers: bool,
    /// Its meaning in the first file in which it has values.
    meaning: Option<Meaning>,
    /// Whether another file has values of another type, such as decimals of another scale.
    pub is_mixed: bool,
    /// The units in which files have it, if it is a duration or a period.
    pub units: BTreeSet<String>,
}

impl Evidence {
    fn add(&mut self, place: ColumnInFile) {
        self.has_numeric_type |= place.meaning.is_numeric();
        if !place.is_empty {
            self.add_values(place.meaning, place.meaning.is_numeric());
        }
    }

    fn add_values(&mut self, meaning: Meaning, are_numbers: bool) {
        self.has_numbers |= are_numbers;
        self.is_mixed |= !self.meaning.get_or_insert(meaning).is_like(meaning);
    }

    pub fn column(&self) -> Column {
        let is_numeric =
            if self.meaning.is_some() { self.has_numbers } else { self.has_numeric_type };
        Column { name: self.name.clone(), is_numeric: is_numeric && !self.is_no_data }
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub files: Vec<File>,
    pub columns: Vec<Evidence>,
    pub rows: u64,
    /// The most that is in memory of any footer.
    pub footer_bytes: u64,
    by_name: HashMap<String, usize>,
}

/// What the row groups of a file add up to.
#[derive(Default)]
struct Totals {
    row_groups: u64,
    rows: u64,
    /// For each leaf of the schema, unless there are no rows.
    may_have_values: Vec<bool>,
}

impl Totals {
    fn add(&mut self, group: RowGroup) {
        if group.rows == 0 {
            return;
        }
        self.row_groups += 1;
        self.rows = self.rows.saturating_add(group.rows);
        self.may_have_values.resize(self.may_have_values.len().max(group.chunks.len()), false);
        for (may_have_values, chunk) in self.may_have_values.iter_mut().zip(&group.chunks) {
            *may_have_values |= chunk.nulls != Some(group.rows);
        }
    }
}

impl Catalog {
    pub fn row_groups(&self) -> u64 {
        self.files.last().map_or(0, |last| last.row_groups.end)
    }

    /// The column of this name, which is new unless an earlier file has it.
    fn column(&mut self, name: &str) -> usize {
        if let Some(&known) = self.by_name.get(name) {
            return known;
        }
        self.by_name.insert(name.into(), self.columns.len());
        self.columns.push(Evidence { name: name.into(), ..Evidence::default() });
        self.columns.len() - 1
    }

    /// Adds a partition of a file, once all files have been added. A column that the file holds comes first.
    pub fn add_partition(&mut self, file: usize, partition: &Partition) {
        let column = self.column(&partition.column);
        if partition.is_null() || self.files[file].place(column).is_some() {
            return;
        }
        let meaning = match partition.kind {
            PartitionKind::Integer => Meaning::Number,
            PartitionKind::Date => Meaning::Date,
            PartitionKind::Timestamp => Meaning::Timestamp { unit: 1, is_utc: false },
            PartitionKind::Number | PartitionKind::Text => Meaning::Text,
        };
        self.columns[column].add_values(meaning, partition.kind.is_numeric());
    }

    pub fn add(&mut self, file: &InputFile) -> Result<()> {
        let stream = file.stream(0..file.len)?;
        let path = || file.path.display().to_string();
        let mut totals = Totals::default();
        let footer = guarded(path, || Footer::read(&stream, |group| totals.add(group)))?;
        let schema = guarded(path, || footer.schema(&stream))?;
        let pandas = guarded(path, || footer.pandas(&stream))?;
        let pandas = pandas.map_or_else(Pandas::default, |json| Pandas::parse(&json));
        let not_data: HashSet<_> = pandas.not_data().collect();
        let units: HashMap<_, _> = pandas.units().collect();

        let mut places = HashMap::new();
        for (leaf, descriptor) in schema.columns().iter().enumerate() {
            let parts = descriptor.path().parts();
            let is_list = descriptor.max_rep_level() > 0;
            let name = if is_list { parts[0].clone() } else { parts.join(".") };
            let meaning = Meaning::of(descriptor);
            let width = meaning.width(descriptor);
            let may_have_values = totals.may_have_values.get(leaf) == Some(&true);
            let is_empty = meaning == Meaning::Nothing || !may_have_values;
            let column = self.column(&name);
            let earlier =
                places.insert(column, ColumnInFile { leaf: Some(leaf), meaning, width, is_empty });
            require!(
                earlier.is_none() || is_list,
                "{}: the column {name:?} is there twice",
                path()
            );
            // pandas stores an index that has no name in this way.
            let is_index = name.starts_with("__index_level_");
            self.columns[column].is_no_data |=
                parts.len() > 1 || is_index || not_data.contains(&*name);
            if !is_empty && let Some(&unit) = units.get(&*name) {
                self.columns[column].units.insert(unit.into());
            }
        }
        let range_index = pandas.range_index(totals.rows);
        if let Some((name, _)) = &range_index {
            let column = self.column(name);
            // A stored column of the same name comes first.
            places.entry(column).or_insert_with(|| {
                self.columns[column].is_no_data = true;
                ColumnInFile { leaf: None, meaning: Meaning::Number, width: None, is_empty: false }
            });
        }
        for (&column, &place) in &places {
            self.columns[column].add(place);
        }

        let places: Vec<_> = (0..self.columns.len()).map(|it| places.get(&it).copied()).collect();
        let places = match self.files.last() {
            Some(last) if *last.places == *places => last.places.clone(),
            _ => places.into(),
        };
        let footer_bytes = LEAF_BYTES * schema.num_columns() as u64 + 4 * footer.schema_bytes();
        self.footer_bytes = self.footer_bytes.max(footer_bytes);
        self.rows = self.rows.saturating_add(totals.rows);
        let range_index = range_index.map(|(_, range)| range);
        let row_groups = self.row_groups()..self.row_groups() + totals.row_groups;
        self.files.push(File { file: file.clone(), footer, range_index, row_groups, places });
        Ok(())
    }
}
