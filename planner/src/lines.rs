//! The lines of a tensor: the runs of its values along one of its axes.

use serde::{Deserialize, Serialize};

/// Lines that lie apart are worked on so many at once.
const LINES_AT_ONCE: u64 = 32;
/// Short lines are worked on together, up to so many values.
const LEAST_ROOM: u64 = 8192;

/// What each value of a line is replaced with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineFunction {
    /// The sum of the line.
    Sum,
    /// Its greatest value.
    Max,
    /// The value's place from 0 in the order of the line, with equal values by index.
    Rank,
}

impl LineFunction {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sum => "line_sum",
            Self::Max => "line_max",
            Self::Rank => "line_rank",
        }
    }
}

/// Work along one axis of each tensor. It needs whole lines, so it is done on a value once that is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AlongLines {
    /// What it computes.
    pub function: LineFunction,
    /// From 0, or from the end if it is negative.
    pub axis: i64,
    /// The values that it holds at once.
    pub room: u64,
}

/// How the lines of one tensor lie among its values.
#[derive(Debug, Clone, Copy)]
pub struct Lines {
    /// The values of each.
    pub length: u64,
    /// The distance between those values, which is also how many lines are interleaved.
    pub stride: u64,
}

impl Lines {
    /// A tensor that lacks the axis has its nearest one taken, so a vector is always one line.
    pub fn of(shape: &[usize], axis: i64) -> Self {
        let rank = shape.len() as i64;
        if rank == 0 {
            return Self { length: 1, stride: 1 };
        }
        let axis = (if axis < 0 { axis + rank } else { axis }).clamp(0, rank - 1) as usize;
        Self {
            length: shape[axis] as u64,
            stride: shape[axis + 1..].iter().product::<usize>() as u64,
        }
    }
}

impl AlongLines {
    pub(crate) fn new(function: LineFunction, axis: i64, shapes: &[Vec<usize>]) -> Self {
        let needed = |shape: &Vec<usize>| {
            let Lines { length, stride } = Lines::of(shape, axis);
            length * stride.min(LINES_AT_ONCE)
        };
        Self { function, axis, room: shapes.iter().map(needed).fold(LEAST_ROOM, u64::max) }
    }

    /// What it allocates: the values, a line of at least two that are interleaved, and for ranks their keys.
    pub(crate) fn bytes(&self) -> u64 {
        self.room * if self.function == LineFunction::Rank { 8 + 4 + 16 } else { 8 + 4 }
    }
}
