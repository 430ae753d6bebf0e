//! The language, the data-flow graph and the optimizer of aggplan.
//!
//! This crate does no I/O, sees no data and knows no aggregator. Most users want `aggplan`, which
//! re-exports the language and supplies the rest. What it does not re-export may change in any
//! release.
//!
//! ```text
//! text --parse--> ProgramBuilder --build--> Program
//!                                              | + Bindings (parameters, wanted outputs)
//!                                          normalize      always pays, so it is not costed
//!                                              v
//!                                            Graph --rewrite--> another Graph, which may pay
//!                                              | + Statistics + Machine + Constraints = Problem
//!                                           search        enumerate, check, price
//!                                              v
//!                                            Plan --explain--> a tree, text, JSON, DOT, HTML
//! ```
//!
//! Take `mean(X / row_norm(X))`. The search starts in the state where nothing is done.
//!
//! - A sweep by rows finishes `row_norm(X)` for each block, so the mean can follow in the same
//!   pass. It holds a whole row and a whole accumulator, which the memory check may reject.
//! - A sweep by columns finishes `row_norm(X)` only at its end. It leads to the state where the
//!   norms are kept, from which a second pass streams the mean to its sink.
//!
//! Each is priced at every block size and exec type, and the cheapest valid way to the final state
//! is the plan.

mod axes;
mod buffers;
mod chains;
mod cluster;
mod constraints;
mod copies;
mod cores;
mod dense;
mod explain;
mod exponential;
mod factors;
pub mod geometry;
mod globs;
mod graph;
mod known;
pub mod language;
mod lines;
mod machine;
mod measured;
mod normalize;
mod op;
mod operators;
mod packs;
pub mod partitions;
mod pins;
mod plan;
mod problem;
mod properties;
mod reduction;
mod registers;
mod rewrite;
mod schedule;
mod search;
mod sequence;
pub mod stored;
mod words;

pub use axes::{ColumnLevel, Domain, Extra, Kind, Side};
pub use buffers::{BlockOf, PlannedBuffer, Purpose};
pub use chains::{CHAIN_INPUTS, CHAIN_LENGTH};
pub use cluster::{ClusterCopy, ClusterProfile, Dispatch};
pub use constraints::{Constraint, ConstraintError, Constraints};
pub use copies::{Cache, Caching, Change};
pub use dense::Dense;
pub use explain::{Format as ExplainFormat, tree};
pub use factors::{Factored, Finishing, PRODUCT_OPERATIONS};
pub use globs::Globs;
pub use graph::{Graph, Node, NodeId, Rewrite, Substitution};
pub use known::{Known, Number};
pub use lines::{AlongLines, LineFunction, Lines};
pub use machine::{Machine, MachineError};
pub use measured::{Measured, Measurements, Part};
pub use normalize::{BindError, Binding, Bindings, TensorShape};
pub use op::{Op, Scope, Slot, iteration_limit};
pub use operators::{Binary, Fold, Unary};
pub use packs::{Pack, Regime};
pub use plan::{
    Configuration, Conversion, Cost, Densifying, Loop, Plan, PlanNode, Properties, Rejection,
    Search, Stored, TensorClass, TensorSweep, Work,
};
pub use problem::{
    Access, AggregateInfo, Catalog, Extent, InputStatistics, NamedRow, NamedRows, OutputStatistics,
    Problem, ReducerInfo, Statistics,
};
pub use properties::{Axis, Exec, Format, Location, Order, Sweep};
pub use reduction::{RowReduction, TermKind};
pub use rewrite::Subject;
pub use schedule::{Action, Instruction, Link, Operand, Place, Schedule, Stage};
pub use search::{Forms, Pinned, Precedent, Refusal};
pub use sequence::{Sequence, Splits, Staging};
pub use words::{Bytes, Count, Seconds, suggestion};
