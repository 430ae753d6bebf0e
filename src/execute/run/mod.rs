//! What outlives a round: a run's environment, its values, its sinks and what it has observed.

mod across_extra;
mod environment;
mod observations;
mod scalars;
mod sinks;
pub(super) mod store;
mod values;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{NodeId, Op};
pub(crate) use environment::Environment;
pub(crate) use observations::Observations;
pub(super) use observations::{ColumnAt, ValueFindings};
pub(crate) use sinks::Sinks;
pub(super) use values::{ReadOrHold, Values};

use super::{
    kernels::{self, Scratch, Wanted, dense, noise::Secret},
    ranges::{TileOrigin, TileShape},
};
use crate::Result;

/// One attempt at a plan.
pub(crate) struct Run<'r> {
    pub(super) env: Environment<'r>,
    pub(super) values: Values,
    /// The runs of packs share these three.
    pub sinks: Arc<Sinks>,
    pub observations: Arc<Observations>,
    secret: Arc<Secret>,
}

impl<'r> Run<'r> {
    /// It starts with no values, and takes all inputs to be finite until [`watch_inputs`](Self::watch_inputs).
    pub fn new(env: Environment<'r>, sinks: Sinks, observations: Observations) -> Self {
        Self {
            values: Values::new(&env),
            env,
            sinks: sinks.into(),
            observations: observations.into(),
            secret: Arc::default(),
        }
    }

    /// The run of one pack, which has the values of this one that hold for every tensor.
    pub(super) fn of_pack<'p>(&self, env: Environment<'p>) -> Result<Run<'p>> {
        let values = self.values.of_pack(&env)?;
        Ok(Run {
            env,
            values,
            sinks: self.sinks.clone(),
            observations: self.observations.clone(),
            secret: self.secret.clone(),
        })
    }

    pub fn sinks_mut(&mut self) -> &mut Sinks {
        Arc::get_mut(&mut self.sinks).expect("no pack outlives its sweep")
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
        counts.chain([&*self.values.other_bytes_read]).map(|count| count.load(Relaxed)).sum()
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
            // A condition is only compared with 0.
            let numbers = if node.op == Op::Where { &operands[1..] } else { operands };
            self.observations.note_widening(id, numbers);
        }
        let wanted = Wanted {
            node,
            dtype,
            origin: origin.within(node.kind),
            shape,
            first_tensor: env.first_tensor(),
        };
        let values = shape.values();
        match node.op {
            Op::Gaussian(call) => {
                self.secret.draw(call, operands, env.layout(), wanted, out.reuse_as(values))
            }
            Op::AcrossExtra { .. } => {
                across_extra::aggregate(env, id, origin.band, operands, out.reuse_as(values))
            }
            Op::Dense(function) => {
                dense::compute(env.level(), function, node.extra, operands, out.reuse_as(values))
                    .map_err(|problem| env.failure(id, problem))
            }
            _ => kernels::compute(env.level(), env.layout(), wanted, operands, scratch, out)
                .map_err(|unfit| env.overflow(id, origin, shape.columns, unfit)),
        }
    }
}
