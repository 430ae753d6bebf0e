//! The columns of several files of CSV as those of one table, with what their cells show.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;

use super::{
    cells::{Cells, Content, Delimiter},
    evidence::{Evidence, shared_spelling},
    layout::Layout,
    spelling::{Kind, Spelling},
};
use crate::{
    Result,
    table::{
        Column, Origin, Partition, TableOptions,
        lines::{Chunk, Lines, Position},
    },
};

/// How much is read at a time beyond the samples.
const CHUNK_BYTES: usize = 256 << 10;

/// What is kept of a file's layout.
pub(super) struct File {
    pub has_header: bool,
    /// How many columns on the left name the rows.
    pub index_columns: usize,
    pub delimiter: Delimiter,
    pub places: Arc<Places>,
    /// Its first row if that may be a total, and where the others start.
    pub leading_total: Option<Chunk>,
    pub start: Position,
    pub is_sampled_whole: bool,
}

/// Which columns of the schema a file holds. Files with the same header share it.
#[derive(Default)]
pub(super) struct Places {
    /// For each of its cells.
    pub columns: Vec<usize>,
    sorted: Vec<usize>,
}

impl Places {
    pub fn holds(&self, column: usize) -> bool {
        self.sorted.binary_search(&column).is_ok()
    }
}

/// The columns of all files, matched by their names.
#[derive(Default)]
pub(super) struct Columns {
    /// By a name, and how many columns before it in its file have the same.
    places: HashMap<(String, usize), usize>,
    of_last_file: Arc<Places>,
    pub columns: Vec<Column>,
    pub evidence: Vec<Evidence>,
}

impl Columns {
    /// Returns the place of each of the file's columns.
    pub fn add(&mut self, name: &str, layout: &Layout) -> Result<Arc<Places>> {
        let mut seen = HashMap::<String, usize>::new();
        let mut places = Vec::new();
        for (at, title) in layout.names(name)?.into_iter().enumerate() {
            let repeats = seen.entry(title.clone()).or_default();
            let place = *self.places.entry((title.clone(), *repeats)).or_insert(self.columns.len());
            *repeats += 1;
            if place == self.columns.len() {
                // A column without a name is the index that a data frame writes.
                let is_numeric = !title.is_empty() && at >= layout.header.index_columns;
                self.columns.push(Column { name: title, is_numeric });
                self.evidence.push(Evidence::default());
            }
            self.evidence[place].merge(&layout.columns[at]);
            places.push(place);
        }
        if self.of_last_file.columns != places {
            let sorted = places.iter().copied().sorted().collect();
            self.of_last_file = Arc::new(Places { columns: places, sorted });
        }
        Ok(self.of_last_file.clone())
    }

    /// Adds the column of a partition, unless a file holds it.
    pub fn add_partition(&mut self, partition: &Partition) {
        let name = partition.column.clone();
        let place = *self.places.entry((name.clone(), 0)).or_insert(self.columns.len());
        if place == self.columns.len() {
            self.columns.push(Column { name, is_numeric: partition.kind.is_numeric() });
            self.evidence.push(Evidence::default());
        }
    }

    /// The cells of a file whose column the samples leave open: it is empty, and would be used if it
    /// held numbers, or none of its numbers shows its decimal mark.
    fn open_cells(&self, file: &File, options: &TableOptions) -> Vec<usize> {
        let numeric = self.evidence.iter().filter(|evidence| evidence.is_numeric());
        let shared = shared_spelling(numeric);
        let is_open = |&column: &usize| {
            let Column { name, is_numeric } = &self.columns[column];
            let evidence = &self.evidence[column];
            let spelling = evidence.spelling(options.decimal, shared, file.delimiter);
            let lacks_mark = evidence.lacks_mark() && matches!(spelling, Spelling::Unknown { .. });
            let lacks_type = evidence.is_empty() && options.columns.is_empty();
            *is_numeric && !options.exclude_columns.contains(name) && (lacks_mark || lacks_type)
        };
        file.places.columns.iter().positions(is_open).collect()
    }

    /// Reads on until no column is open. A faulty row ends the search, and is left to the parser.
    pub fn look_further(
        &mut self,
        origin: &Origin,
        file: &File,
        options: &TableOptions,
    ) -> Result<()> {
        let mut open = self.open_cells(file, options);
        if open.is_empty() {
            return Ok(());
        }
        let lines = Lines::sample(origin, options.encoding.as_deref(), CHUNK_BYTES)?;
        for chunk in lines.of_cells(file.delimiter.byte(), file.start) {
            let chunk = chunk?;
            let mut cells = Cells::new(&chunk.text, chunk.line, file.delimiter);
            while let Some(content) = cells.next_row() {
                if content != Content::Cells {
                    cells.skip_line();
                    continue;
                }
                let mut wanted = open.iter().peekable();
                for (at, cell) in cells.rest_of_row().enumerate() {
                    let Some(cell) = cell else { return Ok(()) };
                    if wanted.next_if_eq(&&at).is_some() {
                        let kind = Kind::of(&cell, options);
                        self.evidence[file.places.columns[at]].add(&cell, kind, file.delimiter);
                    }
                }
            }
            open = self.open_cells(file, options);
            if open.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
