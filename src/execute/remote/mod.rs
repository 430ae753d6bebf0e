//! A round whose workers are on a cluster.
//!
//! `dispatch` keeps the round's `Combiner` on the driver. An `executor` builds the same round from a `context`,
//! and gives one task to a `Sweeper`. What that would have written to sinks and kept values comes back in its
//! `answer`. `parts` puts values into messages, and `wire` is their bytes. A `table` has a `survey` before
//! any pass reads it. The `carrier` takes the jobs of both to the cluster.

mod answer;
mod carrier;
mod context;
mod dispatch;
mod executor;
mod parts;
mod survey;
mod table;
mod wire;

pub(super) use dispatch::{HeldCopy, dispatch};
pub use executor::{execute, load};
pub(crate) use survey::survey;
