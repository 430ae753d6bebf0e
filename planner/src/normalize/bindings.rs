//! What a job tells a program, and why that may not do.

use std::collections::BTreeMap;

use crate::{Known, language::Integers};

/// How a job supplies an input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Binding {
    /// It does not.
    Absent,
    /// As one number for every place.
    Number(f64),
    /// As data.
    Data,
}

/// What a job tells a program. Inputs, parameters and outputs are in the order of declaration.
#[derive(Debug, Clone, Default)]
pub struct Bindings {
    /// How each input is supplied.
    pub inputs: Vec<Binding>,
    /// Each parameter that is given.
    pub parameters: Vec<Option<f64>>,
    /// Whether each output is wanted.
    pub outputs: Vec<bool>,
    /// The number of rows.
    pub rows: u64,
    /// The number of computed columns.
    pub columns: u64,
    /// Those of a whole row, if the job is for only some of its tensors.
    pub whole_columns: Option<u64>,
    /// The number of different keys, or 0 if no keys are given as data.
    pub groups: u64,
    /// The patterns of each parameter that is given as those.
    pub patterns: BTreeMap<usize, String>,
    /// The numbers of each parameter that is given with one for each row or tensor.
    pub varying: BTreeMap<usize, Known>,
    /// The numbers of each parameter that is declared and given as a list.
    pub lists: BTreeMap<usize, Vec<f64>>,
    /// What messages call each row, if a parameter has one number for each.
    pub row_names: Vec<String>,
    /// The computed tensors.
    pub tensors: Vec<TensorShape>,
    /// The input of which some tensors are carried, and the rule for those of integers.
    pub carried: Option<(usize, Integers)>,
    /// For an input, a power of two that brings it near 1 wherever it is the weights of a mean.
    pub weight_scales: BTreeMap<usize, f64>,
    /// Whether to pass over a `require` that fails, since the sizes are only estimates.
    pub waives_requirements: bool,
}

/// One tensor of a row.
#[derive(Debug, Clone)]
pub struct TensorShape {
    /// Its name.
    pub name: String,
    /// Its length along each axis.
    pub shape: Vec<usize>,
}

impl TensorShape {
    pub(super) fn size(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }
}

/// Why a program cannot run with a job's inputs and parameters.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// An input without a default is needed.
    #[error("the input `{0}` is missing")]
    MissingInput(String),
    /// A parameter without a default is needed.
    #[error("the parameter `{0}` is missing")]
    MissingParameter(String),
    /// Something that shapes the plan, given with its place, depends on the data.
    #[error("{0} must be known before any data is read: a number, or made from parameters")]
    NotConstant(String),
    /// A name is needed that only a branch or a loop which does not run gives a value.
    #[error("`{0}` has no value, because the branch or the loop that sets it does not run")]
    Unset(String),
    /// A count, a seed or an axis is not what a function takes.
    #[error("{0}")]
    Requirement(String),
    /// A `require` fails.
    #[error("{0}")]
    Failed(String),
}
