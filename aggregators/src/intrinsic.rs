//! The configuration of an aggregator.

use alloc::{string::String, vec::Vec};

use crate::{DType, Tensor, TensorSpec};

/// What to aggregate: a URI, the specs of what goes in and comes out, and constant parameters.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Intrinsic {
    /// The name of the factory in a [`Registry`](crate::Registry).
    pub uri: String,
    /// The tensors of one contribution.
    pub inputs: Vec<TensorSpec>,
    /// The tensors of the report.
    pub outputs: Vec<TensorSpec>,
    /// Constants, found by their names.
    pub parameters: Vec<Tensor>,
    /// Intrinsics that this one applies, such as the sums of a grouping.
    pub nested: Vec<Intrinsic>,
}

impl Intrinsic {
    /// Makes an intrinsic with only a URI.
    pub fn new(uri: impl Into<String>) -> Self {
        Self {
            uri: uri.into(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            parameters: Vec::new(),
            nested: Vec::new(),
        }
    }

    /// Adds an input.
    pub fn input(mut self, spec: TensorSpec) -> Self {
        self.inputs.push(spec);
        self
    }

    /// Adds an output.
    pub fn output(mut self, spec: TensorSpec) -> Self {
        self.outputs.push(spec);
        self
    }

    /// Adds a parameter.
    pub fn parameter(mut self, name: impl Into<String>, value: Tensor) -> Self {
        self.parameters.push(value.named(name));
        self
    }

    /// Adds a nested intrinsic.
    pub fn nest(mut self, intrinsic: Intrinsic) -> Self {
        self.nested.push(intrinsic);
        self
    }

    /// The parameter of this name as a number, if there is one and it has one element.
    pub fn number(&self, name: &str) -> Option<f64> {
        let tile = self.parameters.iter().find(|tensor| tensor.name() == name)?.as_tile();
        (tile.columns() == 1 && tile.dtype() != DType::String).then(|| tile.float(0, 0))
    }

    /// The parameter of this name, if it is a list of f64. An aggregator that takes a list has a
    /// result for each number, along a last axis that its output has beside those of its input.
    pub fn list(&self, name: &str) -> Option<&[f64]> {
        let tensor = self.parameters.iter().find(|tensor| tensor.name() == name)?;
        if tensor.shape().len() == 1 { tensor.values().ok() } else { None }
    }

    /// Its own specs and then those of each nested intrinsic, depth first.
    pub(crate) fn flatten(&self, specs: fn(&Self) -> &[TensorSpec]) -> Vec<&TensorSpec> {
        let nested = self.nested.iter().flat_map(|nested| nested.flatten(specs));
        specs(self).iter().chain(nested).collect()
    }
}
