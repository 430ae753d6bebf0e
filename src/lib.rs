//! Combines many tensors into one, within a memory budget.
//!
//! A [`Job`] says what to compute: a recipe or a [`Program`], with its [`Source`]s and [`Sink`]s.
//! A [`Runtime`] optimizes it into a [`Plan`], which explains itself and runs.
//!
//! ```
//! use aggplan::{Job, Runtime, Source};
//!
//! let updates = [[1.0f32, 10.0], [2.0, 20.0], [900.0, -900.0]];
//! let runtime = Runtime::builder().memory(64 << 20).build()?;
//! let job = Job::recipe("median")?.input("X", Source::rows(&updates));
//! let plan = runtime.optimize(&job)?;
//! println!("{}", plan.explain());
//! assert_eq!(plan.run()?.values::<f32>("result")?, [2.0, 10.0]);
//! # Ok::<(), aggplan::Error>(())
//! ```
//!
//! The library changes nothing in its process: no signal handler, global pool or limit. Only `command::main` does.
//!
//! What is shown here keeps working in later releases. Items that are hidden from these pages may not.

mod arrival;
mod calibration;
pub mod cluster;
#[cfg(feature = "command")]
pub mod command;
mod configuration;
pub mod coordinator;
mod driver;
mod eigen;
mod error;
mod execute;
mod factors;
mod job;
mod layout;
mod meter;
mod outputs;
mod param;
mod pinned;
mod prepare;
mod recipes;
mod runtime;
mod sink;
mod source;
mod stage;
mod state;
mod storage;
mod table;
mod tensors;

pub use aggplan_aggregators as aggregators;
pub use aggplan_aggregators::{DType, Element, Tensor, TensorSpec, bf16, f16};
pub use aggplan_planner::{
    Constraint, ConstraintError, Exec, ExplainFormat, Format as BlockFormat, Machine, MachineError,
    Sweep, language,
    language::{Integers, Program, ProgramBuilder},
    tree,
};
pub use arrival::{Arrivals, Contribution, SavedRound};
pub use configuration::Configuration;
pub use coordinator::Monitor;
pub use driver::{Explanation, Plan, PreparedPlan};
pub use error::{Advice, Diagnostic, Error, ErrorKind, Result, Wording};
#[doc(hidden)]
pub use job::Precedents;
pub use job::{Adapters, Job, Mismatch, Rank, Tokenizer};
pub use meter::Meter;
pub use outputs::{Output, Outputs, Report};
pub use param::Param;
pub use pinned::PinnedPlan;
pub use recipes::Recipe;
pub use runtime::{Claim, Runtime, RuntimeBuilder, Status};
pub use sink::Sink;
pub use source::{Arrangement, InputFormat, Source};
pub use state::{Recovery, StateFolder};
pub use storage::RangeReader;
#[doc(hidden)]
pub use table::frame;
pub use table::{ExampleIterator, Examples, FrameColumn, Missing, NonFinite, TableOptions};
pub use tensors::TensorRef;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/arrival.md")]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/extending.md")]
#[doc = include_str!("../docs/service.md")]
#[doc = include_str!("../docs/tutorial-library.md")]
struct Manual;
