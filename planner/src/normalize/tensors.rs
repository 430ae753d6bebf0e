//! Binds what depends on the names and the sizes of a job's tensors.

use super::{BindError, Bindings, Normalizer, constants::per_tensor};
use crate::{
    Extra, Globs, Kind, NodeId, Number, Op,
    language::{Patterns, Program, Text},
};

impl Bindings {
    pub(super) fn globs(&self, program: &Program, patterns: &Patterns) -> Result<Globs, BindError> {
        let text = match &patterns.0 {
            Text::Fixed(text) => Some(text),
            Text::Parameter(at) => {
                self.patterns.get(at).or(program.parameters[*at].patterns.as_ref())
            }
        };
        Globs::new(text).map_err(BindError::Requirement)
    }

    /// A value from the name and the size of each tensor.
    pub(super) fn per_tensor(&self, value: impl Fn(&str, u64) -> f64) -> Op {
        per_tensor(self.tensors.iter().map(|(name, size)| value(name, *size).into()).collect())
    }
}

impl Normalizer {
    /// The `k`-th least value of each of these parts of a row. `called` is what a message calls `k`.
    pub(super) fn kth(
        &mut self,
        [values, k]: [NodeId; 2],
        sizes: &[u64],
        called: String,
    ) -> Result<NodeId, BindError> {
        let rank = |(at, &size): (usize, &u64)| match self.graph.known(k, at) {
            None => Err(BindError::NotConstant(called.clone())),
            Some(k) if size == 0 || (1.0..=size as f64).contains(&k) && k.fract() == 0.0 => {
                Ok((k as u64).saturating_sub(1))
            }
            Some(k) => Err(BindError::Requirement(format!(
                "{called} must be a whole number from 1 to {size}, not {}",
                Number::from(k)
            ))),
        };
        let op = Op::Kth {
            ranks: sizes.iter().enumerate().map(rank).collect::<Result<_, _>>()?,
            longest: sizes.iter().copied().max().unwrap_or(0),
        };
        let (values, extra) = (
            self.spread(values, (Kind::Stack, None)),
            (sizes.len() > 1).then_some(Extra::Tensors(sizes.len() as u64)),
        );
        let each = self.shaped(op, vec![values], (Kind::PerRow, extra), 0);
        Ok(if extra.is_some() {
            self.shaped(Op::Expand, vec![each], (Kind::Stack, None), 0)
        } else {
            each
        })
    }
}
