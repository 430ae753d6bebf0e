//! Numbers that are known before any data is read, and may differ from row to row and from tensor to tensor.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A constant, compared and stored by its bits so that 0 and -0 stay apart and JSON can hold `inf`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Number(u64);

impl Number {
    /// Its value.
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            value if value == 0.0 || (1e-4..1e16).contains(&value.abs()) => write!(f, "{value}"),
            value => write!(f, "{value:e}"),
        }
    }
}

/// A number for each row and tensor. Along an axis of length 1, one number stands for all.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Known {
    tensors: usize,
    /// Row after row.
    numbers: Vec<Number>,
}

impl Known {
    /// Takes each number from its row and its tensor.
    pub fn new(rows: usize, tensors: usize, number: impl Fn(usize, usize) -> f64) -> Self {
        let tensors = tensors.max(1);
        let places = (0..rows.max(1)).cartesian_product(0..tensors);
        Self { tensors, numbers: places.map(|(row, tensor)| number(row, tensor).into()).collect() }
    }

    /// The number of one row and tensor.
    pub fn get(&self, row: usize, tensor: usize) -> f64 {
        self.numbers[row.min(self.rows() - 1) * self.tensors + tensor.min(self.tensors - 1)].get()
    }

    pub(crate) fn rows(&self) -> usize {
        self.numbers.len() / self.tensors
    }

    pub(crate) fn tensors(&self) -> usize {
        self.tensors
    }

    /// The rows and tensors of some tables together.
    pub(crate) fn size_of_all(all: &[Self]) -> (usize, usize) {
        let rows = all.iter().map(Self::rows).max().unwrap_or(1);
        (rows, all.iter().map(Self::tensors).max().unwrap_or(1))
    }

    pub(crate) fn of_all_rows(by_tensor: &[Number]) -> Self {
        Self { tensors: by_tensor.len(), numbers: by_tensor.into() }
    }

    pub(crate) fn by_rows(&self) -> impl Iterator<Item = &[Number]> {
        self.numbers.chunks(self.tensors)
    }
}
