//! Programs: built from typed expressions, or parsed from text that calls the same builder.
//!
//! ```
//! use aggplan_planner::language::{Program, ProgramBuilder};
//!
//! let builder = ProgramBuilder::new();
//! let x = builder.stack("X");
//! builder.output("result", (x / x.row_norm()).mean());
//! let built = builder.build()?;
//!
//! let parsed = Program::parse("input X: stack\noutput result = mean(X / row_norm(X))")?;
//! assert_eq!(built.outputs(), parsed.outputs());
//! # Ok::<(), aggplan_planner::language::ProgramError>(())
//! ```
//!
//! Reducing an axis that a value does not have is a compile error:
//!
//! ```compile_fail
//! let builder = aggplan_planner::language::ProgramBuilder::new();
//! builder.stack("X").mean().mean();
//! ```

mod builder;
mod error;
mod expression;
mod extra_axes;
mod flow;
mod flow_state;
mod functions;
mod grain;
mod kinds;
mod lexer;
mod matrices;
mod parser;
mod program;
mod robustness;
mod tensor_loops;
mod tensors;

pub use builder::ProgramBuilder;
pub use error::ProgramError;
pub use expression::{Expr, Operand};
pub use flow::Variable;
pub(crate) use grain::Grain;
pub use kinds::{Axes, Dynamic, HasColumns, HasRows, Join, PerColumn, PerRow, Scalar, Stack};
pub(crate) use program::{ExtraAxis, MatrixFunction, PatternSource, Question, Term, What};
pub use program::{Input, Integers, Output, Parameter, Patterns, Predecessor, Program, Robustness};

pub use crate::Kind;

/// The registry's names for the language's own aggregates across rows.
pub(crate) mod uri {
    pub const PREFIX: &str = "federated_";
    pub const SUM: &str = "federated_sum";
    pub const MEAN: &str = "federated_mean";
    pub const WEIGHTED_MEAN: &str = "federated_weighted_mean";
    pub const EXACT_MEAN: &str = "federated_exact_mean";
    pub const EXACT_SUM: &str = "federated_exact_sum";
    pub const LAST: &str = "federated_last";
    pub const MAX: &str = "federated_max";
    pub const MIN: &str = "federated_min";
    pub const MEDIAN: &str = "federated_median";
    pub const QUANTILE: &str = "federated_quantile";
    pub const HISTOGRAM: &str = "federated_histogram";
    pub const COUNT: &str = "federated_count";
    pub const WEIGHTED_SUMS: &str = "federated_weighted_sums";
    pub const WEIGHTED_MEANS: &str = "federated_weighted_means";
}
