//! Where inputs come from, and which reader opens what.
//!
//! A source knows its tensors or its table. Only a job knows what a row of it is.

mod borrowed;
mod folder;
mod formats;
mod opening;
mod ranged;
mod table;
pub(crate) mod value_list;

use std::sync::Arc;

pub use formats::InputFormat;
use itertools::Itertools;
pub(crate) use opening::Opening;
pub(crate) use table::{SharedTable, TableSource};

use crate::{
    DType, Result,
    error::{invalid, require},
    tensors::{Backing, Entry, Metadata, Part},
};

/// The data of one input: files, streams, borrowed slices, numbers, or only a description.
#[derive(Debug, Clone)]
pub struct Source<'a> {
    pub(crate) content: Content<'a>,
}

#[derive(Debug, Clone)]
pub(crate) enum Content<'a> {
    Number(f64),

    Table(TableSource),
    /// Columns of the first stack's table.
    Columns(Vec<String>),
    Tensors(Tensors<'a>),
}

#[derive(Debug, Clone)]
pub(crate) struct Tensors<'a> {
    pub parts: Arc<[Part<'a>]>,
    /// Whether tensors are matched by name. If not, each part is one array.
    pub are_named: bool,
    pub arrangement: Option<Arrangement>,
    pub metadata: Metadata,
    /// The names of the columns, if it was a table that has them.
    pub columns: Arc<[String]>,
    /// How its files were opened.
    pub opening: Opening,
}

impl<'a> Tensors<'a> {
    pub fn new(parts: Vec<Part<'a>>, are_named: bool, arrangement: Option<Arrangement>) -> Self {
        Self {
            parts: parts.into(),
            are_named,
            arrangement,
            metadata: Arc::default(),
            columns: Arc::default(),
            opening: Opening::default(),
        }
    }

    /// Whether any of its parts is an adapter, or has the tensors of one.
    pub fn has_factors(&self) -> bool {
        self.parts.iter().unique_by(|part| part.entries.as_ptr()).any(Part::has_factors)
    }
}

/// What the rows of several arrays are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrangement {
    /// Each array is one row.
    Stack,
    /// Each array holds many rows, along its first axis.
    Concat,
}

impl<'a> Source<'a> {
    /// Says what the rows of `.npy` files are.
    pub fn arranged(mut self, arrangement: Arrangement) -> Self {
        if let Content::Tensors(tensors) = &mut self.content {
            tensors.arrangement = Some(arrangement);
        }
        self
    }

    /// One number for every row and column.
    pub fn number(value: f64) -> Self {
        Self::of(Content::Number(value))
    }

    /// A copy of some numbers, one for each row or column.
    pub fn numbers(values: &[f64]) -> Self {
        Self::of_parts(vec![Part::of_numbers("the list", values)], false, None)
    }

    /// Describes `count` checkpoint files with these tensors. Its plans explain, and run only once they are
    /// [prepared](crate::PreparedPlan) and given data.
    pub fn described_checkpoints(
        count: usize,
        tensors: &[(&str, DType, &[usize])],
    ) -> Result<Self> {
        let entries = tensors.iter().map(|&(name, dtype, shape)| Entry::new(name, dtype, shape));
        Ok(Self::described(count, entries.try_collect()?, true, Some(Arrangement::Stack)))
    }

    /// Describes one `.npy` file in the same way.
    pub fn described_array(dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self::described(1, vec![Entry::new("", dtype, shape)?], false, None))
    }

    /// Makes a described source one that is in memory.
    pub fn described_in_memory(mut self) -> Self {
        if let Content::Tensors(Tensors { parts, .. }) = &mut self.content
            && let [Part { backing: Backing::Described { is_in_memory, .. }, .. }] =
                Arc::make_mut(parts)
        {
            *is_in_memory = true;
        }
        self
    }

    /// Gives a described source the share of its values that are not 0, from 0 to 1. The default is 1.
    pub fn described_density(mut self, share: f64) -> Self {
        if let Content::Tensors(Tensors { parts, .. }) = &mut self.content
            && let [Part { backing: Backing::Described { density, .. }, .. }] = Arc::make_mut(parts)
        {
            *density = if share.is_nan() { 1.0 } else { share.clamp(0.0, 1.0) };
        }
        self
    }

    /// Says how many different values a described source of keys has. The default is at most 1,000.
    pub fn described_groups(mut self, count: u64) -> Self {
        if let Content::Tensors(Tensors { parts, .. }) = &mut self.content
            && let [Part { backing: Backing::Described { groups, .. }, .. }] = Arc::make_mut(parts)
        {
            *groups = Some(count.max(1));
        }
        self
    }

    /// Names the rows of [`rows`](Self::rows) or [`checkpoints`](Self::checkpoints), as after their
    /// clients, for errors and reports.
    pub fn with_row_names(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        let parts = match &mut self.content {
            Content::Tensors(tensors) if tensors.arrangement == Some(Arrangement::Stack) => {
                Arc::make_mut(&mut tensors.parts)
            }
            _ => return Err(invalid!("only rows that are given one by one can be named")),
        };
        let names: Vec<String> = names.into_iter().map_into().collect();
        require!(
            names.len() == parts.len(),
            "there are {} names for {} rows",
            names.len(),
            parts.len()
        );
        for (part, name) in parts.iter_mut().zip(names) {
            part.name = name;
            part.is_anonymous = false;
        }
        Ok(self)
    }

    /// The same source, if it has data and borrows none.
    pub(crate) fn owned(&self) -> Option<Source<'static>> {
        Some(Source::of(match &self.content {
            Content::Number(number) => Content::Number(*number),
            Content::Table(table) => Content::Table(table.clone()),
            Content::Columns(names) => Content::Columns(names.clone()),
            Content::Tensors(tensors) => Content::Tensors(Tensors {
                parts: tensors.parts.iter().map(Part::owned).collect::<Option<_>>()?,
                are_named: tensors.are_named,
                arrangement: tensors.arrangement,
                metadata: tensors.metadata.clone(),
                columns: tensors.columns.clone(),
                opening: tensors.opening.clone(),
            }),
        }))
    }

    fn described(
        copies: usize,
        entries: Vec<Entry>,
        are_named: bool,
        arrangement: Option<Arrangement>,
    ) -> Self {
        let backing = Backing::Described {
            copies,
            is_in_memory: false,
            density: 1.0,
            is_sparse: false,
            groups: None,
        };
        Self::of_parts(
            vec![Part::new("the described source".into(), backing, entries.into())],
            are_named,
            arrangement,
        )
    }

    fn of(content: Content<'a>) -> Self {
        Self { content }
    }

    fn of_parts(parts: Vec<Part<'a>>, are_named: bool, arrangement: Option<Arrangement>) -> Self {
        Self::of(Content::Tensors(Tensors::new(parts, are_named, arrangement)))
    }
}
