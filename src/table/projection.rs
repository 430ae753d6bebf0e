//! Which columns of a table are the stack, and which the `@column` inputs.

use aggplan_planner::{Kind, suggestion};
use itertools::Itertools;

use super::{Schema, Shape, Table, TableOptions};
use crate::{
    Job, Result,
    error::{invalid, require},
    source::Content,
};

const MOST_LISTED: usize = 12;
const MOST_COMMAS_IN_NAME: usize = 16;

/// Which empty lines between the rows of a text are rows of missing values.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum EmptyRows {
    /// None, since nothing depends on the place of a row.
    #[default]
    Skipped,
    /// Those that have delimiters or quotes.
    WithCells,
    /// Also a blank line in a table of one column, which is how Polars and DuckDB write a null.
    EvenBlank,
}

impl EmptyRows {
    /// For the first stack of a job. Its rows count if an output or another input has a value for each.
    fn of_stack(job: &Job<'_>) -> Self {
        let is_wanted = |name: &String| {
            job.outputs.is_empty() || job.outputs.iter().any(|(wanted, _)| wanted == name)
        };
        let is_lined_up = |name: &String| {
            let content = job.inputs.get(name).map(|source| &source.0);
            !matches!(content, None | Some(Content::Number(_) | Content::Columns(_)))
        };
        let inputs = job.program.inputs().iter();
        let lined_up = inputs.filter(|it| it.kind.has_rows() && is_lined_up(&it.name)).count();
        let mut outputs = job.program.outputs().iter();
        // The stack is one of those inputs.
        if lined_up > 1 || outputs.any(|it| it.kind.has_rows() && is_wanted(&it.name)) {
            Self::EvenBlank
        } else {
            Self::Skipped
        }
    }
}

/// Columns by their places in the schema, and inputs by theirs in the program.
#[derive(Clone, Default)]
pub(crate) struct Projection {
    pub stack: Vec<usize>,
    /// Each input that is a column of numbers, and that column.
    pub numbers: Vec<(usize, usize)>,
    pub keys: Vec<usize>,
    /// What the user should know of a choice that was made for them.
    pub notice: Option<String>,
    pub empty_rows: EmptyRows,
}

impl Projection {
    /// With a `job`, the columns that are its inputs are taken out first.
    pub fn new(job: Option<&Job<'_>>, table: &dyn Table, options: &TableOptions) -> Result<Self> {
        let schema = table.schema();
        let empty_rows = job.map_or(EmptyRows::WithCells, EmptyRows::of_stack);
        let mut projection = Self { empty_rows, ..Self::default() };
        for (job, (index, input)) in job
            .into_iter()
            .flat_map(|job| std::iter::repeat(job).zip(job.program.inputs().iter().enumerate()))
        {
            let (Some(Content::Columns(names)), name) =
                (job.inputs.get(&input.name).map(|it| &it.0), &input.name)
            else {
                continue;
            };
            require!(
                input.kind == Kind::PerRow,
                "a column has a value for each row, and `{name}` is a {} input",
                input.kind
            );
            match schema.find_all(names)?[..] {
                ref keys @ [_, ..] if input.is_key => projection.keys = keys.into(),
                [column] => projection.numbers.push((index, column)),
                _ => return Err(invalid!("`{name}` takes one column")),
            }
        }
        if !matches!(schema.shape, Shape::Columns) {
            let is_plain = options.columns.is_empty() && options.exclude_columns.is_empty();
            require!(
                is_plain,
                "{}: its columns have no names, so none can be chosen or excluded",
                schema.name
            );
            return table.check(&projection).map(|()| projection);
        }
        let (excluded, all) = (schema.find_all(&options.exclude_columns)?, 0..schema.columns.len());
        let is_taken = |column: &usize| {
            projection.keys.contains(column) || projection.numbers.iter().any(|it| it.1 == *column)
        };
        let (mut stack, others): (Vec<_>, Vec<_>) = match &options.columns[..] {
            [] => all
                .filter(|it| !is_taken(it) && !excluded.contains(it))
                .partition(|&it| schema.columns[it].is_numeric),
            names => (schema.find_all(names)?, Vec::new()),
        };
        stack.retain(|column| !excluded.contains(column));
        require!(
            !stack.is_empty(),
            "{}: no column of numbers is left; it has {}",
            schema.name,
            schema.listed(0..schema.columns.len())
        );
        let names = stack
            .iter()
            .chain(&projection.keys)
            .unique()
            .map(|&column| &schema.columns[column].name);
        if let Some(twice) = names.duplicates().next().or(stack
            .iter()
            .duplicates()
            .map(|&it| &schema.columns[it].name)
            .next())
        {
            return Err(invalid!("{}: the column {twice:?} is there twice", schema.name));
        }
        let left_out = if others.is_empty() {
            String::new()
        } else {
            format!("; left out, as not numeric: {}", schema.listed(others))
        };
        projection.notice = options
            .columns
            .is_empty()
            .then(|| format!("using the columns {}{left_out}", schema.listed(stack.clone())));
        projection.stack = stack;
        table.check(&projection).map(|()| projection)
    }

    /// Every column that is read, once.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.stack
            .iter()
            .copied()
            .chain(self.numbers.iter().map(|it| it.1))
            .chain(self.keys.iter().copied())
            .unique()
    }
}

impl Schema {
    pub(super) fn listed(
        &self,
        columns: impl IntoIterator<Item = usize, IntoIter: ExactSizeIterator>,
    ) -> String {
        let columns = columns.into_iter();
        let more = columns
            .len()
            .checked_sub(MOST_LISTED + 1)
            .map_or(String::new(), |more| format!(" and {} more", more + 1));
        columns
            .take(MOST_LISTED)
            .map(|column| super::quoted(self.columns[column].name.as_bytes()))
            .join(", ")
            + &more
    }

    fn find_all(&self, names: &[String]) -> Result<Vec<usize>> {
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
        let names = self.columns.iter().map(|column| &*column.name);
        let mut found = self.named(name);
        let name = name.trim();
        require!(found.len() < 2, "{}: several columns are named {name:?}", self.name);
        if found.is_empty() {
            let is_item =
                |known: &str| known.strip_prefix(name).is_some_and(|it| it.starts_with('['));
            found = names.clone().positions(is_item).collect();
        }
        let hint = || match suggestion(name, names.clone()) {
            Some(likely) => format!("did you mean {likely:?}?"),
            None if self.columns.is_empty() => "its columns have no names".into(),
            None => format!("it has {}", self.listed(0..self.columns.len())),
        };
        require!(!found.is_empty(), "{}: there is no column {name:?}; {}", self.name, hint());
        Ok(found)
    }
}
