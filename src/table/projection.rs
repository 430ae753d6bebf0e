//! Which columns of a table are the stack, and which the `@column` inputs.

use aggplan_planner::{Kind, language::Input};
use itertools::Itertools;

use super::{Schema, Shape, TableOptions};
use crate::{
    Result,
    error::{invalid, require},
};

/// Which empty lines between the rows of a text are rows of missing values.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum EmptyRows {
    /// None, since nothing depends on the place of a row.
    #[default]
    Skipped,
    /// Those that have delimiters or quotes.
    WithCells,
    /// Also a blank line in a table of one column, which is how Polars and DuckDB write a null.
    EvenBlank,
}

/// An input of the program that is given as some columns of the stack's table.
pub(crate) struct ColumnInput<'c> {
    /// Its place in the program.
    pub position: usize,
    pub declared: &'c Input,
    pub names: &'c [String],
}

/// An input that is one column of numbers.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct NumberColumn {
    pub input: usize,
    pub column: usize,
}

/// Columns by their places in the schema, and inputs by theirs in the program.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Projection {
    pub stack: Vec<usize>,
    pub numbers: Vec<NumberColumn>,
    pub keys: Vec<usize>,
    /// What the user should know of a choice that was made for them.
    pub notice: Option<String>,
    pub empty_rows: EmptyRows,
}

impl Projection {
    /// The columns of the `inputs` are taken out first, and the stack is chosen among the rest.
    pub fn new(
        schema: &Schema,
        options: &TableOptions,
        inputs: &[ColumnInput<'_>],
        empty_rows: EmptyRows,
    ) -> Result<Self> {
        let mut projection = Self { empty_rows, ..Self::default() };
        for input in inputs {
            projection
                .take_out(schema, input)
                .map_err(|error| error.with_input(&input.declared.name))?;
        }
        if matches!(schema.shape, Shape::Columns) {
            projection.choose_stack(schema, options)?;
        } else {
            require!(
                options.columns.is_empty() && options.exclude_columns.is_empty(),
                "{}: its columns have no names, so none can be chosen or excluded",
                schema.name
            );
        }
        Ok(projection)
    }

    fn take_out(&mut self, schema: &Schema, input: &ColumnInput<'_>) -> Result<()> {
        let Input { name, kind, is_key, .. } = input.declared;
        require!(
            *kind == Kind::PerRow,
            "a column has a value for each row, and `{name}` is a {kind} input"
        );
        let columns = schema.find_all(input.names)?;
        match columns[..] {
            [_, ..] if *is_key => self.keys = columns,
            [column] => self.numbers.push(NumberColumn { input: input.position, column }),
            _ => return Err(invalid!("`{name}` takes one column")),
        }
        Ok(())
    }

    fn choose_stack(&mut self, schema: &Schema, options: &TableOptions) -> Result<()> {
        let excluded = schema.find_all(&options.exclude_columns)?;
        if options.columns.is_empty() {
            let taken = self.columns().collect_vec();
            let free = (0..schema.columns.len())
                .filter(|it| !taken.contains(it) && !excluded.contains(it));
            let (numeric, others): (Vec<_>, Vec<_>) =
                free.partition(|&it| schema.columns[it].is_numeric);
            let mut notice = format!("using the columns {}", schema.listed(&numeric));
            if !others.is_empty() {
                notice += &format!("; left out, as not numeric: {}", schema.listed(&others));
            }
            self.notice = Some(notice);
            self.stack = numeric;
        } else {
            self.stack = schema.find_all(&options.columns)?;
            self.stack.retain(|column| !excluded.contains(column));
        }
        require!(
            !self.stack.is_empty(),
            "{}: no column of numbers is left; it has {}",
            schema.name,
            schema.all_listed()
        );
        self.check_no_name_twice(schema)
    }

    /// Results are labelled with the names of the stack and the keys, so those must all differ.
    fn check_no_name_twice(&self, schema: &Schema) -> Result<()> {
        let name = |column: &usize| &schema.columns[*column].name;
        let of_two_columns = self.stack.iter().chain(&self.keys).unique().map(name).duplicates();
        let chosen_twice = self.stack.iter().duplicates().map(name);
        match of_two_columns.chain(chosen_twice).next() {
            Some(twice) => {
                Err(invalid!("{}: the column {twice:?} is there twice", schema.name)
                    .with_column(twice))
            }
            None => Ok(()),
        }
    }

    /// The columns that are read as numbers, those of the stack first.
    pub fn number_columns(&self) -> impl Iterator<Item = usize> + Clone {
        self.stack.iter().copied().chain(self.numbers.iter().map(|it| it.column))
    }

    /// Every column that is read, once.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.number_columns().chain(self.keys.iter().copied()).unique()
    }
}
