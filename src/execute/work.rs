//! Goes through the work of a plan: one round of the coordinator for each run of a node, and the
//! iterations of each loop.

use std::collections::BTreeMap;

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    BindError, Exec, Kind, Loop, Measurements, NodeId, Op, Part, Plan, PlanNode, Scope, Work,
    iteration_limit,
};
use itertools::Itertools;

use super::{
    cache,
    combiner::{Combiner, Scalar},
    remote::{self, HeldCopy},
    resume::{Carried, LoopState, Saver},
    round::Round,
    run::{Run, store::Filling},
    settling::settle_scalars,
    stop::Stop,
    stopwatch::Stopwatch,
    stream,
    worker::Sweeper,
};
use crate::{Error, Result, coordinator::Iteration, error::invalid};

/// The progress of a run whose work is done, but whose outputs are not yet in place.
pub(crate) const BEFORE_COMMIT: f64 = 0.999;
/// For its progress, a loop that the data end is taken to have at least so many iterations left.
const ASSUMED_ITERATIONS: u64 = 100;

/// What the work of a plan took.
pub(crate) struct Completed {
    pub measurements: Measurements,
    /// The iterations of outermost loops that an earlier run had done.
    pub resumed_from: u64,
}

/// Does all the work of a plan, which leaves the outputs in the run's sinks.
pub(crate) fn run_plan(
    run: &mut Run<'_>,
    plan: &Plan,
    saver: Option<&mut Saver<'_>>,
) -> Result<Completed, Stop> {
    let mut walker = Walker {
        run,
        plan,
        saver,
        stopwatch: Stopwatch::default(),
        cluster_copy: None,
        resumed_from: 0,
    };
    walker.work(&plan.work, Nesting { scope: 0, depth: 0, goal: BEFORE_COMMIT })?;
    Ok(Completed { measurements: walker.stopwatch.measurements, resumed_from: walker.resumed_from })
}

struct Walker<'w, 'r, 's> {
    run: &'w mut Run<'r>,
    plan: &'w Plan,
    saver: Option<&'w mut Saver<'s>>,
    stopwatch: Stopwatch,
    cluster_copy: Option<HeldCopy>,
    resumed_from: u64,
}

/// Where some work stands in a run.
#[derive(Clone, Copy)]
struct Nesting {
    scope: Scope,
    /// The number of loops around it.
    depth: usize,
    /// The run's progress once it is done.
    goal: f64,
}

fn estimated_seconds(plan: &Plan, work: &Work) -> f64 {
    match work {
        &Work::Node(id) => plan.nodes[id].cost.seconds,
        Work::Loop(repeat) => repeat.steady_seconds * repeat.iterations as f64,
    }
}

impl Walker<'_, '_, '_> {
    fn measured(
        &mut self,
        part: Part,
        work: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.stopwatch.begin(self.run.bytes_read());
        work(self)?;
        self.stopwatch.end(part, self.run.bytes_read());
        Ok(())
    }

    fn work(&mut self, all: &[Work], nesting: Nesting) -> Result<(), Stop> {
        let plan = self.plan;
        settle_scalars(self.run, nesting.scope)?;
        let mut seconds_left: f64 = all.iter().map(|work| estimated_seconds(plan, work)).sum();
        for work in all {
            let seconds = estimated_seconds(plan, work);
            let goal = self.run.env.session.progress.allot(seconds / seconds_left, nesting.goal);
            seconds_left -= seconds;
            match work {
                Work::Loop(repeat) => self.repeat(repeat, Nesting { goal, ..nesting })?,
                &Work::Node(id) => self.node(&plan.nodes[id])?,
            }
            settle_scalars(self.run, nesting.scope)?;
        }
        Ok(())
    }

    fn node(&mut self, node: &PlanNode) -> Result<(), Stop> {
        self.fill_copies(node)?;
        let progress = &self.run.env.session.progress;
        let extent = self.plan.statistics.extent(node.domain);
        progress.expect(
            (extent.rows * extent.columns()).saturating_mul(node.configuration.group_slices),
        );
        self.measured(Part::Node(node.id), |walker| walker.rounds(node))?;
        progress.complete();
        Ok(())
    }

    /// Makes the copies of inputs that a node reads, unless an earlier one has.
    fn fill_copies(&mut self, node: &PlanNode) -> Result<(), Stop> {
        let plan = self.plan;
        for cache in plan.caches.iter().filter(|cache| node.cached.contains(&cache.caching.node)) {
            if !cache::is_filled(self.run, cache) {
                self.measured(Part::Cache(cache.caching.node), |walker| {
                    Ok(cache::fill(walker.run, cache)?)
                })?;
            }
        }
        let reads_copy = node.dispatch.as_ref().is_some_and(|dispatch| !dispatch.copied.is_empty());
        if let Some(copy) = &plan.cluster_copy
            && reads_copy
            && self.cluster_copy.is_none()
        {
            self.measured(Part::ClusterCopy, |walker| {
                walker.cluster_copy = Some(HeldCopy::new(&walker.run.env, copy)?);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Runs a node once for each slice of its groups, and keeps what it leaves.
    fn rounds(&mut self, node: &PlanNode) -> Result<(), Stop> {
        let env = self.run.env;
        let mut fillings = BTreeMap::new();
        for kept in &node.keeps {
            let value = &env.graph[kept.node];
            if value.kind != Kind::Scalar || value.op == Op::Gather {
                fillings
                    .insert(kept.node, Filling::whole(&env, kept.node, kept.properties.location)?);
            }
        }
        let mut scalars = Vec::new();
        for slice in 0..node.configuration.group_slices {
            let round = Round::new(self.run, node, &fillings, slice);
            scalars = match &node.dispatch {
                Some(dispatch) => remote::dispatch(&round, dispatch, self.cluster_copy.as_ref())?,
                None if round.is_streamed() => stream::run(&round)?,
                None => sweep(&round)?,
            };
        }
        let values = &mut self.run.values;
        for (id, filling) in fillings {
            let kept = filling.finish();
            if env.graph[id].kind == Kind::Scalar {
                let mut bytes = Buffer::zeroed(kept.bytes() as usize);
                kept.read_bytes(0, &mut bytes)?;
                scalars.push(Scalar { id, value: env.scalar(id, bytes)? });
            } else {
                values.kept.insert(id, kept);
            }
        }
        for Scalar { id, value } in scalars {
            values.scalars.set(id, value);
        }
        values.kept.retain(|id, _| !node.releases.contains(id));
        values
            .unverified
            .retain(|id| !node.schedule.reads.contains(id) && !node.schedule.holds.contains(id));
        Ok(())
    }

    fn repeat(&mut self, repeat: &Loop, nesting: Nesting) -> Result<(), Stop> {
        let graph = self.run.env.graph;
        let session = self.run.env.session;
        let depth = nesting.depth;
        let Op::Repeat(scope) = graph[repeat.node].op else { unreachable!("a loop has a body") };
        // For each carried value, the node of one role in its slot, if the graph has it.
        let of_slots = |role: fn(usize) -> Op| {
            let wanted = repeat.carries.iter().map(|next| graph[next.node].op.slot().map(role));
            wanted
                .map(|wanted| graph.ids().find(|&id| Some(&graph[id].op) == wanted.as_ref()))
                .collect_vec()
        };
        let heads = of_slots(Op::Carried);
        let until = graph.until(scope);
        let limit = self.limit(repeat.node, scope)?;
        let values = of_slots(Op::Enter).into_iter().map(|enter| self.take(enter?)).collect();
        let mut state = LoopState { iterations: 0, is_finished: limit == 0, values };
        if depth == 0
            && let Some(saver) = &mut self.saver
        {
            saver.restore(self.run, repeat, &mut state)?;
            self.resumed_from += state.iterations;
        }
        while !state.is_finished {
            let index = state.iterations;
            session.before_iteration(&Iteration::new(index, depth, false))?;
            self.run.values.scalars.begin_iteration(graph, scope, index);
            for (&head, value) in heads.iter().zip(state.values.drain(..)) {
                if let (Some(head), Some(value)) = (head, value) {
                    self.put(head, value);
                }
            }
            let mut left = limit.saturating_sub(index);
            if until.is_some() {
                left = left.min(index.max(ASSUMED_ITERATIONS));
            }
            let goal = session.progress.allot(1.0 / left as f64, nesting.goal);
            let inside = Nesting { scope, depth: depth + 1, goal };
            self.measured(Part::Iteration(repeat.node), |walker| {
                walker.work(&repeat.body, inside)
            })?;
            state.values.extend(repeat.carries.iter().map(|next| self.take(next.node)));
            state.iterations += 1;
            state.is_finished =
                state.iterations == limit || until.is_some_and(|until| self.number(until) != 0.0);
            if depth == 0
                && let Some(saver) = &mut self.saver
            {
                saver.save_if_due(self.run, repeat, &state)?;
            }
            session.after_iteration(&Iteration::new(index, depth, state.is_finished))?;
        }
        for (exit, value) in of_slots(Op::Exit).into_iter().zip(state.values) {
            let Some(exit) = exit else { continue };
            self.put(exit, value.ok_or_else(|| Error::from(BindError::Unset(graph.label(exit))))?);
        }
        self.run.values.kept.retain(|id, _| !repeat.releases.contains(id));
        Ok(())
    }

    fn number(&self, id: NodeId) -> f64 {
        self.run.values.scalars.get(id).expect("the plan computes it first").float(0, 0)
    }

    /// The most iterations of a loop.
    fn limit(&self, repeat: NodeId, scope: Scope) -> Result<u64> {
        let graph = self.run.env.graph;
        let numbers = graph.operands(repeat).map(|id| self.number(id));
        let [count, is_entered] = numbers.collect_array().expect("a loop has two limits");
        let limit = iteration_limit(count, graph.until(scope).is_some()).map_err(|reason| {
            let place = graph[repeat].place.iter().map(|place| format!("{place}: ")).join("");
            invalid!("{place}the count of a loop {reason}")
        })?;
        Ok(if is_entered == 0.0 { 0 } else { limit })
    }

    fn take(&mut self, id: NodeId) -> Option<Carried> {
        match self.run.env.graph[id].kind {
            Kind::Scalar => self.run.values.scalars.tensor(id).map(Carried::Scalar),
            _ => self.run.values.kept.remove(&id).map(Carried::Kept),
        }
    }

    fn put(&mut self, id: NodeId, value: Carried) {
        match value {
            Carried::Scalar(tensor) => self.run.values.scalars.set(id, tensor),
            Carried::Kept(kept) => _ = self.run.values.kept.insert(id, kept),
        }
    }
}

/// A round on the threads of this process.
fn sweep(round: &Round<'_>) -> Result<Vec<Scalar>, Stop> {
    let configuration = &round.node.configuration;
    let sweepers =
        (0..configuration.threads).map(|_| Sweeper::new(round)).collect::<Result<_>>()?;
    let is_pooled = configuration.exec == Exec::Threads;
    Ok(round.env.session.round(is_pooled, &mut Combiner::new(round), sweepers, None)?.into_result())
}
