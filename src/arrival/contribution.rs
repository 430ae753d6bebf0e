use std::collections::BTreeMap;

use crate::{Tensor, table::NULL_KEY};

/// One row of a job that runs on [`Arrivals`](crate::Arrivals), such as a client's update.
#[derive(Debug, Clone)]
#[must_use]
pub struct Contribution {
    pub(super) name: String,
    /// Whether the name says who sent it, and is more than a label.
    pub(super) is_of_client: bool,
    pub(super) tensors: Vec<Tensor>,
    pub(super) numbers: BTreeMap<String, f64>,
    pub(super) keys: BTreeMap<String, Vec<u8>>,
}

impl Contribution {
    /// The update of the client `name`, of whom a job takes only one. Its tensors are matched by name.
    pub fn new(name: impl Into<String>, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self { is_of_client: true, ..Self::anonymous(name, tensors) }
    }

    /// A row whose sender is not known. Messages and reports call it `name`, which others may share.
    pub fn anonymous(name: impl Into<String>, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self {
            name: name.into(),
            is_of_client: false,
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
        self.keys.insert(column.into(), text.into().into_bytes());
        self
    }

    /// Says that its key in a column is missing. Such rows are a group of their own.
    pub fn null_key(mut self, column: &str) -> Self {
        self.keys.insert(column.into(), NULL_KEY.to_vec());
        self
    }
}
