//! Binds a program to a job's parameters, and normalizes it into a [`Graph`](crate::Graph).
//!
//! What happens here always pays, so it is not costed: rules, common subexpressions, loop
//! invariants, dead code.

mod before_data;
mod bind;
mod binder;
mod bindings;
mod checks;
mod constants;
mod dead_code;
mod fusion;
mod identities;
mod lists;
mod loops;
mod matrices;
mod matrix_functions;
mod normalizer;
mod reductions;
mod rule;
mod selection;
mod tensor_level;
mod tensors;
mod uniform_weights;

pub use bindings::{BindError, Binding, Bindings, TensorShape};
pub(crate) use dead_code::{needed_by, needed_by_nodes};
pub(crate) use matrices::Matrices;
pub(crate) use normalizer::{Normalizer, Shape};
