//! What is made of a result after the last pass: an adapter, or of cores a model.
//!
//! The passes write such a result to a temporary file. Some of its tensors are then turned into factors, and
//! the output is put together from those, the other tensors and the base.

mod adapter;
mod adapter_config;
mod decision;
mod estimate;
mod outcome;
mod target_names;
mod treatment;

pub(super) use decision::{Finishings, of_outputs};
pub(super) use estimate::describe;
pub(crate) use outcome::Finished;
pub(crate) use treatment::{Factoring, Finishing, Made, Treatment, VALUES_AT_ONCE};
