//! What outlives a round: a run's environment, its values, its sinks and what it has observed.

mod environment;
mod observations;
mod scalars;
mod sinks;
pub(super) mod store;
mod values;

use std::sync::atomic::Ordering::Relaxed;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::NodeId;
pub(crate) use environment::Environment;
pub(crate) use observations::Observations;
pub(super) use observations::{ColumnAt, ValueFindings};
pub(crate) use sinks::Sinks;
pub(super) use values::{ReadOrHold, Values};

use super::{
    kernels::{self, Scratch, Wanted},
    ranges::{TileOrigin, TileShape},
};
use crate::Result;

/// One attempt at a plan.
pub(crate) struct Run<'r> {
    pub(super) env: Environment<'r>,
    pub(super) values: Values,
    pub sinks: Sinks,
    pub observations: Observations,
}

impl<'r> Run<'r> {
    /// It starts with no values, and takes all inputs to be finite until [`watch_inputs`](Self::watch_inputs).
    pub fn new(env: Environment<'r>, sinks: Sinks, observations: Observations) -> Self {
        Self { values: Values::new(&env), env, sinks, observations }
    }

    /// Has the run stop at a NaN or an infinity in an input that nothing has checked yet.
    pub fn watch_inputs(&mut self) {
        self.values.unverified = self.env.inputs_to_watch();
    }

    /// Whether an input has yet to be found finite.
    pub fn is_watching(&self) -> bool {
        !self.values.unverified.is_empty()
    }

    /// Frees all values but the scalars.
    pub fn free_values(&mut self) {
        self.values.kept.clear();
        self.values.caches.clear();
        self.values.sparse = None;
    }

    pub fn bytes_read(&self) -> u64 {
        let counts = self.values.files().map(|files| &files.bytes_read);
        counts.chain([&self.values.other_bytes_read]).map(|count| count.load(Relaxed)).sum()
    }

    /// Fails if a file that it has read has changed meanwhile.
    pub fn verify_files(&self) -> Result<()> {
        self.values.files().try_for_each(|files| files.verify())
    }

    /// Computes some values of a node that is no aggregate.
    pub(super) fn compute(
        &self,
        id: NodeId,
        origin: TileOrigin,
        shape: TileShape,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
        out: &mut Buffer,
    ) -> Result<()> {
        let env = &self.env;
        let node = &env.graph[id];
        let dtype = env.dtype(id, origin.band);
        if dtype.is_float() {
            self.observations.note_widening(id, operands);
        }
        let wanted = Wanted { node, dtype, origin: origin.within(node.kind), shape };
        kernels::compute(env.level(), env.layout(), wanted, operands, scratch, out)
            .map_err(|unfit| env.overflow(id, origin, shape.columns, unfit))
    }
}
