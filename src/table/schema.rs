//! What is known of a table before it is read, and how its columns are found by name.

use std::sync::Arc;

use aggplan_planner::{Format, suggestion};
use itertools::Itertools;

use super::quoted;
use crate::{Diagnostic, Result, error::invalid, tensors::Entry};

/// The most columns of a table of text or records.
pub(crate) const MOST_COLUMNS: usize = 50_000;
const MOST_LISTED: usize = 12;
const MOST_COMMAS_IN_NAME: usize = 16;

/// What the headers and a sample tell.
pub(crate) struct Schema {
    /// Its first file or its stream.
    pub name: String,
    /// The number of its files.
    pub parts: usize,
    pub columns: Vec<Column>,
    pub shape: Shape,
    pub format: Format,
    /// An estimate, as `bytes` is.
    pub rows: u64,
    pub bytes: u64,
    /// The cost of decoding a byte, where a vectorized addition costs 1.
    pub operations: f64,
    /// Whether it can be read only once.
    pub is_once: bool,
    pub warnings: Vec<Diagnostic>,
}

pub(crate) struct Column {
    pub name: String,
    /// Whether it is used unless the job says otherwise.
    pub is_numeric: bool,
}

/// What the stack of a table is.
pub(crate) enum Shape {
    /// Some of its columns.
    Columns,
    /// Sparse rows, beside its columns. `is_ordered` if the entries come row by row.
    Sparse { width: u64, entries: u64, is_ordered: bool, has_known_size: bool },
    /// A checkpoint for each row, beside its columns.
    Tensors(Arc<[Entry]>),
}

impl Schema {
    /// The names of the first few of these columns, for a message.
    pub(super) fn listed(&self, columns: &[usize]) -> String {
        let names = columns.iter().map(|&column| quoted(self.columns[column].name.as_bytes()));
        let first = names.take(MOST_LISTED).join(", ");
        match columns.len().saturating_sub(MOST_LISTED) {
            0 => first,
            more => format!("{first} and {more} more"),
        }
    }

    pub(super) fn all_listed(&self) -> String {
        self.listed(&(0..self.columns.len()).collect_vec())
    }

    pub(super) fn find_all(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|list| self.find_listed(list)).flatten_ok().collect()
    }

    /// The columns of a list such as `a,b`. Its commas part names, but for those within a column's own name.
    fn find_listed(&self, mut list: &str) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        loop {
            let ends = list.match_indices(',').map(|(at, _)| at).chain([list.len()]);
            let ends = ends.take(MOST_COMMAS_IN_NAME + 1).collect_vec();
            let is_name = |end: &&usize| !self.named(&list[..**end]).is_empty();
            let end = *ends[1..].iter().rfind(is_name).unwrap_or(&ends[0]);
            columns.extend(self.find(&list[..end])?);
            match list.get(end + 1..) {
                Some(rest) => list = rest,
                None => return Ok(columns),
            }
        }
    }

    /// The columns of this name, or else those that differ from it only in the spaces around them, in
    /// letter case, or in the `#` that starts a header.
    fn named(&self, name: &str) -> Vec<usize> {
        let with = |fits: &dyn Fn(&str) -> bool| {
            self.columns.iter().positions(|column| fits(&column.name)).collect_vec()
        };
        let plain = |name: &str| name.trim().trim_start_matches('#').trim().to_lowercase();
        let mut found = with(&|known| known == name);
        if found.is_empty() {
            found = with(&|known| known.trim() == name.trim());
        }
        if found.is_empty() {
            let wanted = plain(name);
            found = with(&|known| !wanted.is_empty() && plain(known) == wanted);
        }
        found
    }

    /// The one column of this name, or else all those of a list, such as `name[0]` and `name[1]`.
    fn find(&self, name: &str) -> Result<Vec<usize>> {
        let named = self.named(name);
        let name = name.trim();
        match named.len() {
            0 => {}
            1 => return Ok(named),
            _ => {
                return Err(
                    invalid!("{}: several columns are named {name:?}", self.name).with_column(name)
                );
            }
        }
        let names = self.columns.iter().map(|column| &*column.name);
        let is_item = |known: &str| known.strip_prefix(name).is_some_and(|it| it.starts_with('['));
        let items = names.clone().positions(is_item).collect_vec();
        if !items.is_empty() {
            return Ok(items);
        }
        let hint = match suggestion(name, names) {
            Some(likely) => format!("did you mean {likely:?}?"),
            None if self.columns.is_empty() => "its columns have no names".into(),
            None => format!("it has {}", self.all_listed()),
        };
        Err(invalid!("{}: there is no column {name:?}; {hint}", self.name).with_column(name))
    }
}
