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

/// Columns by their places in the schema, and inputs by theirs in the program.
#[derive(Clone, Default)]
pub(crate) struct Projection {
    pub stack: Vec<usize>,
    /// Each input that is a column of numbers, and that column.
    pub numbers: Vec<(usize, usize)>,
    pub keys: Vec<usize>,
    /// What the user should know of a choice that was made for them.
    pub notice: Option<String>,
}

impl Projection {
    /// With a `job`, the columns that are its inputs are taken out first.
    pub fn new(job: Option<&Job<'_>>, table: &dyn Table, options: &TableOptions) -> Result<Self> {
        let (schema, mut projection) = (table.schema(), Self::default());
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
        names.iter().map(|name| self.find(name.trim())).flatten_ok().collect()
    }

    /// The column of this name, or else the one in another letter case, or else all those of a list.
    fn find(&self, name: &str) -> Result<Vec<usize>> {
        let (names, lowercase) =
            (self.columns.iter().map(|column| &*column.name), name.to_lowercase());
        let exact = names.clone().positions(|known| known == name).collect_vec();
        let alike = if exact.is_empty() {
            names.clone().positions(|known| known.to_lowercase() == lowercase).collect()
        } else {
            exact
        };
        require!(alike.len() < 2, "{}: several columns are named {name:?}", self.name);
        let listed = names
            .clone()
            .positions(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with('[')));
        let found = if alike.is_empty() { listed.collect() } else { alike };
        let hint = || match suggestion(name, names.clone()) {
            Some(likely) => format!("did you mean {likely:?}?"),
            None if self.columns.is_empty() => "its columns have no names".into(),
            None => format!("it has {}", self.listed(0..self.columns.len())),
        };
        require!(!found.is_empty(), "{}: there is no column {name:?}; {}", self.name, hint());
        Ok(found)
    }
}
