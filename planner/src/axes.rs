//! The axes that a value has.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Which of the rows and the columns a value has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// One number.
    Scalar,
    /// A number for each row.
    PerRow,
    /// A number for each column.
    PerColumn,
    /// Rows by columns.
    Stack,
}

impl Kind {
    pub(crate) fn with_axes(has_rows: bool, has_columns: bool) -> Self {
        match (has_rows, has_columns) {
            (false, false) => Self::Scalar,
            (true, false) => Self::PerRow,
            (false, true) => Self::PerColumn,
            (true, true) => Self::Stack,
        }
    }

    /// Whether it has the axis of rows.
    pub fn has_rows(self) -> bool {
        matches!(self, Self::PerRow | Self::Stack)
    }

    /// Whether it has the axis of columns.
    pub fn has_columns(self) -> bool {
        matches!(self, Self::PerColumn | Self::Stack)
    }

    /// The kind with the axes of both.
    pub(crate) fn join(self, other: Self) -> Self {
        Self::with_axes(
            self.has_rows() | other.has_rows(),
            self.has_columns() | other.has_columns(),
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::PerRow => "per_row",
            Self::PerColumn => "per_column",
            Self::Stack => "stack",
        })
    }
}

/// How finely a value divides the axis of columns. It is apart from the [`Extra`] axis, so a value
/// can have both tensors and groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColumnLevel {
    /// It has one number for all the columns.
    None,
    /// It has a number for each of so many tensors. In memory they lie side by side.
    Tensor(u64),
    /// It has a number for each column, as its [`Kind`] says.
    Column,
}

impl ColumnLevel {
    /// The number of tensors if it has a number for each, and otherwise 1.
    pub fn tensors(self) -> u64 {
        if let Self::Tensor(count) = self { count } else { 1 }
    }
}

/// Which tensors of a stack a value's columns are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Domain {
    /// Those that the program works on.
    Computed,
    /// Those that `stack(integers = carry)` and `carry` keep out of it.
    Carried,
}

/// An axis beside the rows and the columns, with its length. A stack has none.
///
/// In memory it lies along each row of a `per_row` value, and takes the place of the rows of a
/// `per_column` one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    /// One place for each group.
    Groups(u64),
    /// One place for each row, as the other side of a pair.
    Peers(u64),
    /// One place for each column, as the other side of a pair.
    Columns(u64),
    /// Two axes of a scalar, which holds a whole matrix row by row.
    Matrix(Side, Side),
    /// One place for each number of a list. With groups, each group has all of them.
    List {
        /// The parameter's position in the program. A `range` has none.
        parameter: Option<usize>,
        /// Its numbers.
        length: u64,
        /// The groups of an aggregate that takes the list.
        groups: Option<u64>,
    },
}

impl Extra {
    /// Its places.
    pub fn length(self) -> u64 {
        match self {
            Self::Groups(length) | Self::Peers(length) | Self::Columns(length) => length,
            Self::Matrix(down, across) => down.length().saturating_mul(across.length()),
            Self::List { length, groups, .. } => length.saturating_mul(groups.unwrap_or(1)),
        }
    }

    /// The axes that it is in an output.
    pub fn shape(self) -> Vec<usize> {
        match self {
            Self::List { length, groups: Some(groups), .. } => {
                vec![groups as usize, length as usize]
            }
            Self::Matrix(down, across) => vec![down.length() as usize, across.length() as usize],
            _ => vec![self.length() as usize],
        }
    }

    /// It as one side of a matrix.
    pub(crate) fn side(self) -> Side {
        match self {
            Self::Peers(length) => Side::Rows(length),
            Self::Columns(length) => Side::Columns(length),
            _ => Side::Groups(self.length()),
        }
    }
}

/// What runs along one side of an [`Extra::Matrix`], with its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The rows, or their peers.
    Rows(u64),
    /// The columns.
    Columns(u64),
    /// Groups, or the numbers of a list.
    Groups(u64),
}

impl Side {
    /// Its places.
    pub fn length(self) -> u64 {
        let (Self::Rows(length) | Self::Columns(length) | Self::Groups(length)) = self;
        length
    }
}
