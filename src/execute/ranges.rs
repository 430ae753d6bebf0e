//! Parts of the rows and the columns, from a task down to a tile.

use std::ops::Range;

use aggplan_planner::Kind;
use serde::{Deserialize, Serialize};

/// Some adjacent columns of one band.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnRange {
    pub band: usize,
    pub columns: Range<u64>,
}

impl ColumnRange {
    /// Stands for the columns of a value that has none, and this breadth.
    pub fn of_breadth(breadth: u64) -> Self {
        Self { band: 0, columns: 0..breadth }
    }

    pub fn width(&self) -> usize {
        len(&self.columns)
    }

    /// It in pieces of this width.
    pub fn cut(&self, width: u64) -> impl Iterator<Item = Self> + Clone + use<> {
        let band = self.band;
        cut(self.columns.clone(), width).map(move |columns| Self { band, columns })
    }
}

/// Some whole rows, or some whole columns.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Rows(Range<u64>),
    /// If the sweep goes tensor by tensor, the columns are all of this one.
    Columns {
        range: ColumnRange,
        tensor: Option<usize>,
    },
}

impl Task {
    /// The states of the tasks of one run are combined in a tree, and the runs from left to right.
    pub fn run(&self) -> usize {
        match self {
            Self::Rows(_) => 0,
            Self::Columns { range, tensor } => tensor.unwrap_or(range.band),
        }
    }
}

/// The rows and columns of a task or of a block.
#[derive(Clone, Default)]
pub(super) struct Section {
    pub rows: Range<u64>,
    /// In a sweep by rows, each band. In one by columns, a part of one.
    pub columns: Vec<ColumnRange>,
    /// The tensor that all those columns are in, if the sweep goes tensor by tensor.
    pub tensor: Option<usize>,
}

impl Section {
    /// All of one of its column ranges. A step by rows has none, and gets one column.
    pub fn area(&self, index: usize) -> Area {
        let range = self.columns.get(index).cloned().unwrap_or(ColumnRange::of_breadth(1));
        Area { rows: self.rows.clone(), range, index }
    }

    pub fn values(&self) -> u64 {
        let columns: usize = self.columns.iter().map(ColumnRange::width).sum();
        (len(&self.rows) * columns) as u64
    }
}

/// What is fetched at once: a block's part of one band, or a panel of that.
#[derive(Clone)]
pub(super) struct Area {
    pub rows: Range<u64>,
    pub range: ColumnRange,
    /// Which of the block's column ranges it is in.
    pub index: usize,
}

impl Area {
    pub fn origin(&self) -> TileOrigin {
        TileOrigin { band: self.range.band, row: self.rows.start, column: self.range.columns.start }
    }

    pub fn shape(&self) -> TileShape {
        TileShape { rows: len(&self.rows), columns: self.range.width() }
    }
}

/// Where a tile starts. The row of a `per_column` value is its group.
#[derive(Clone, Copy, Default)]
pub(super) struct TileOrigin {
    pub band: usize,
    pub row: u64,
    pub column: u64,
}

impl TileOrigin {
    /// The same in a value that may have no columns.
    pub fn within(self, kind: Kind) -> Self {
        if kind.has_columns() { self } else { Self { band: 0, column: 0, ..self } }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TileShape {
    pub rows: usize,
    pub columns: usize,
}

impl TileShape {
    pub fn values(self) -> usize {
        self.rows * self.columns
    }
}

pub(super) fn len(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

/// `range` in pieces of `length`.
pub(super) fn cut(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> + Clone {
    let end = range.end;
    range.step_by(length as usize).map(move |start| start..end.min(start.saturating_add(length)))
}
