use std::collections::BTreeMap;

use crate::Tensor;

/// One row of a job that runs on [`Arrivals`](crate::Arrivals), such as a client's update.
#[derive(Debug, Clone)]
#[must_use]
pub struct Contribution {
    pub(super) name: String,
    pub(super) tensors: Vec<Tensor>,
    pub(super) numbers: BTreeMap<String, f64>,
    pub(super) keys: BTreeMap<String, String>,
}

impl Contribution {
    /// Its tensors are matched by name. Messages and reports call it `name`.
    pub fn new(name: impl Into<String>, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self {
            name: name.into(),
            tensors: tensors.into_iter().collect(),
            numbers: BTreeMap::new(),
            keys: BTreeMap::new(),
        }
    }

    /// Its value in a [`Source::column`](crate::Source::column) of the job, such as its weight.
    pub fn number(mut self, column: &str, value: f64) -> Self {
        self.numbers.insert(column.into(), value);
        self
    }

    /// Its text in a column of keys.
    pub fn key(mut self, column: &str, text: impl Into<String>) -> Self {
        self.keys.insert(column.into(), text.into());
        self
    }
}
