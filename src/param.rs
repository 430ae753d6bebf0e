//! The values of a job's parameters.

use std::{collections::BTreeMap, fmt, sync::Arc};

use itertools::Itertools;

/// The value of a parameter: a number, a `bool` as 0 or 1, a list, or a text of patterns.
#[derive(Debug, Clone, PartialEq)]
pub struct Param(pub(crate) Value);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Number(f64),
    /// It has a number for each row, unless the parameter is declared as a list.
    List(Vec<f64>),
    /// By the name of each tensor, one number or one for each row.
    PerTensor(Arc<BTreeMap<String, Vec<f64>>>),
    Patterns(String),
}

impl Param {
    /// All its numbers.
    pub(crate) fn numbers(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        match &self.0 {
            &Value::Number(number) => Box::new([number].into_iter()),
            Value::List(numbers) => Box::new(numbers.iter().copied()),
            Value::PerTensor(by_name) => Box::new(by_name.values().flatten().copied()),
            Value::Patterns(_) => Box::new([].into_iter()),
        }
    }

    pub(crate) fn list(&self) -> Option<&[f64]> {
        if let Value::List(numbers) = &self.0 { Some(numbers) } else { None }
    }

    pub(crate) fn patterns(&self) -> Option<&str> {
        if let Value::Patterns(text) = &self.0 { Some(text) } else { None }
    }
}

/// As the command takes it. A number for each tensor is in the order of their names.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.patterns() {
            Some(patterns) => f.write_str(patterns),
            None => write!(f, "{}", self.numbers().format(",")),
        }
    }
}

macro_rules! param_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Param {
            fn from(value: $type) -> Self {
                Self(Value::Number(value as f64))
            }
        }
    )*};
}

param_from!(f64, f32, i32, u32, i64, u64, usize);

impl From<bool> for Param {
    fn from(value: bool) -> Self {
        Self(Value::Number(value.into()))
    }
}

impl From<Vec<f64>> for Param {
    fn from(numbers: Vec<f64>) -> Self {
        Self(Value::List(numbers))
    }
}

impl From<String> for Param {
    fn from(patterns: String) -> Self {
        Self(Value::Patterns(patterns))
    }
}

impl From<&str> for Param {
    fn from(patterns: &str) -> Self {
        Self(Value::Patterns(patterns.into()))
    }
}
