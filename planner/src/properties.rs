//! The choices that describe a pass or a stored copy: axis, sweep, format, exec type, location and order.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Kind;

macro_rules! choices {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal,)* })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$doc])* $variant,)*
        }

        impl fmt::Display for $enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    )*};
}

choices! {
    /// The axis along which a plan node moves.
    Axis {
        /// Each task has some of the rows.
        Rows "rows",
        /// Each task has some of the columns.
        Columns "columns",
    }
    /// How the blocks of a pass follow each other.
    Sweep {
        /// Some whole rows at a time, holding every `per_column` value whole.
        Rows "rows",
        /// Some whole columns at a time, holding every `per_row` value whole.
        Columns "columns",
        /// Some rows of some columns at a time, with only their part of each vector.
        Panels "panels",
        /// A model tensor by tensor, with all the passes over one before the next.
        Tensors "tensors",
    }
    /// How values are encoded.
    Format {
        /// Every value is stored.
        Dense "dense",
        /// Only the values that are not 0 are stored, row by row.
        Sparse "sparse",
        /// Lines that must be parsed, in order.
        Text "text",
        /// Records that must be decoded, in order.
        Records "records",
        /// Tensors are stored as the products of two narrow matrices, as an adapter's are.
        LowRank "low_rank",
    }
    /// Where the tasks of a pass run.
    Exec {
        /// On the thread that runs the plan.
        Serial "serial",
        /// On the runtime's pool.
        Threads "threads",
        /// On the executors of the runtime's cluster.
        Cluster "cluster",
    }
    /// Where a copy is.
    Location {
        /// In this process.
        Memory "memory",
        /// In files.
        Disk "disk",
        /// With the executors of a cluster.
        Cluster "cluster",
    }
}

/// Which values of an input lie side by side.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Those of a row, with each row in a place of its own.
    SeparateRows,
    /// Those of a row, and then the next row.
    AdjacentRows,
    /// Those of a column.
    Columns,
    /// Each row is stored transposed, so a stretch of it lies in up to this many places.
    TransposedRows(u64),
    /// Only those that are not 0 are stored, row by row, and up to this many in one.
    SparseRows(u64),
}

impl Format {
    /// Whether it is read in order.
    #[doc(hidden)]
    pub fn is_sequential(self) -> bool {
        matches!(self, Self::Text | Self::Records)
    }
}

impl Axis {
    /// The sweep that takes whole rows or whole columns along it.
    pub(crate) fn sweep(self) -> Sweep {
        match self {
            Self::Rows => Sweep::Rows,
            Self::Columns => Sweep::Columns,
        }
    }

    /// The kind of vector that is finished block by block.
    pub fn along(self) -> Kind {
        match self {
            Self::Rows => Kind::PerRow,
            Self::Columns => Kind::PerColumn,
        }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Rows => Self::Columns,
            Self::Columns => Self::Rows,
        }
    }
}
