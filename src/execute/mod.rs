//! Runs one plan, and knows no other. Each layer uses only those below it.
//!
//! ```text
//! work                      goes through the plan's nodes and loops; `resume` saves the loops
//! by_tensors                gives each pack of a sweep by tensors a run of its own
//! stream, remote, cache     rounds that read a table, that run on a cluster, and that fill a cache
//! errands                   saves and merges what a pass has folded of a stream
//! worker                    takes the blocks of a task through a node's schedule
//! combiner                  the master of a round: cuts it into tasks and combines their states
//! reductions                the one contract by which aggregates are fed, merged and finished
//! round, delivery           what the master and the workers of a node share; results on their way out
//! run, non_finite           what outlives a round: environment, values, sinks and observations
//! kernels, ranges, stop     arithmetic on tiles; parts of the data; why a run ends early
//! ```

mod by_tensors;
mod cache;
mod combiner;
mod delivery;
mod errands;
mod kernels;
mod lines;
mod non_finite;
mod ranges;
mod reductions;
pub(crate) mod remote;
mod resume;
mod round;
mod run;
mod settling;
mod stop;
mod stopwatch;
mod stream;
mod work;
mod worker;

pub(crate) use non_finite::finite_rows;
pub(crate) use resume::{Saver, difference};
pub(crate) use run::{Environment, Observations, Run, Sinks};
pub(crate) use stop::Stop;
pub(crate) use stopwatch::Stopwatch;
pub(crate) use work::{BEFORE_COMMIT, Completed, run_plan};
