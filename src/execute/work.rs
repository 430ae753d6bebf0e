//! Goes through the work of a plan: one round of the coordinator for each run of a node, and the
//! iterations of each loop.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    BindError, Caching, Change, Exec, Format, Graph, Kind, Location, Loop, Measurements, NodeId,
    Op, Part, Plan, PlanNode, Scope, TensorClass, TensorSweep, Work, iteration_limit,
};
use itertools::Itertools;

use super::{
    by_tensors, cache,
    combiner::{Combiner, Scalar},
    lines,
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
#[derive(Default)]
pub(crate) struct Completed {
    pub measurements: Measurements,
    /// The iterations of outermost loops that an earlier run had done.
    pub resumed_from: u64,
    /// The most that a pack took, which no interceptor has counted.
    pub iterations_of_packs: u64,
}

/// Does all the work of a plan, which leaves the outputs in the run's sinks. `goal` is the job's progress by then.
pub(crate) fn run_plan(
    run: &mut Run<'_>,
    plan: &Plan,
    saver: Option<&mut Saver<'_>>,
    goal: f64,
) -> Result<Completed, Stop> {
    let mut walker =
        Walker { saver, stopwatch: Some(Stopwatch::default()), ..Walker::new(run, plan) };
    // A finishing has the rest of the way.
    let share = 1.0 - plan.finishing_seconds / plan.cost.seconds.max(f64::MIN_POSITIVE);
    walker.work(&plan.work, Nesting { goal: share * goal, ..Nesting::OUTERMOST })?;
    let Walker { stopwatch, resumed_from, iterations_of_packs, .. } = walker;
    Ok(Completed {
        measurements: stopwatch.unwrap_or_default().measurements,
        resumed_from,
        iterations_of_packs,
    })
}

struct Walker<'w, 'r, 's> {
    run: &'w mut Run<'r>,
    plan: &'w Plan,
    saver: Option<&'w mut Saver<'s>>,
    /// The work on a pack is not measured.
    stopwatch: Option<Stopwatch>,
    cluster_copy: Option<HeldCopy>,
    resumed_from: u64,
    /// Of its outermost loops, and of those of a pack.
    iterations: u64,
    iterations_of_packs: u64,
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

impl Nesting {
    const OUTERMOST: Self = Self { scope: 0, depth: 0, goal: BEFORE_COMMIT };
}

fn estimated_seconds(plan: &Plan, work: &Work) -> f64 {
    match work {
        &Work::Node(id) => plan.nodes[id].cost.seconds,
        Work::Loop(repeat) => repeat.steady_seconds * repeat.iterations as f64,
        &Work::Convert(position) => plan.conversions[position].cost.seconds,
        Work::Release(_) => 0.0,
        Work::Tensors(sweep) => sweep.classes.iter().map(|class| class.cost.seconds).sum(),
    }
}

/// For each name that a scope gives to one number, the last node that has it.
fn named_scalars(graph: &Graph, scope: Scope) -> Vec<(&str, NodeId)> {
    let is_one_number = |&id: &NodeId| {
        let node = &graph[id];
        node.scope == scope && node.kind == Kind::Scalar && !node.is_broad()
    };
    let nodes = graph.ids().filter(is_one_number);
    let by_name: BTreeMap<_, _> =
        nodes.filter_map(|id| Some((graph[id].name.as_deref()?, id))).collect();
    by_name.into_iter().collect()
}

/// Every pass and step of some work.
fn nodes_of<'p>(plan: &'p Plan, work: &[Work]) -> Vec<&'p PlanNode> {
    let of_one = |work: &Work| match work {
        &Work::Node(id) => vec![&plan.nodes[id]],
        Work::Loop(repeat) => nodes_of(plan, &repeat.body),
        _ => Vec::new(),
    };
    work.iter().flat_map(of_one).collect()
}

impl<'w, 'r> Walker<'w, 'r, '_> {
    fn new(run: &'w mut Run<'r>, plan: &'w Plan) -> Self {
        Self {
            run,
            plan,
            saver: None,
            stopwatch: None,
            cluster_copy: None,
            resumed_from: 0,
            iterations: 0,
            iterations_of_packs: 0,
        }
    }

    fn measured(
        &mut self,
        part: Part,
        work: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.begin(self.run.bytes_read());
        }
        work(self)?;
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.end(part, self.run.bytes_read());
        }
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
                &Work::Convert(position) => {
                    let change = &plan.conversions[position].change;
                    self.measured(
                        Part::Conversion(position),
                        |walker| Ok(walker.convert(change)?),
                    )?;
                }
                Work::Release(caching) => self.release(caching),
                Work::Tensors(sweep) => self.by_tensors(sweep, goal)?,
            }
            settle_scalars(self.run, nesting.scope)?;
        }
        Ok(())
    }

    fn node(&mut self, node: &PlanNode) -> Result<(), Stop> {
        let progress = &self.run.env.session.progress;
        let extent = self.plan.statistics.extent(node.domain);
        progress.expect(
            (extent.rows * extent.columns()).saturating_mul(node.configuration.group_slices),
        );
        self.measured(Part::Node(node.id), |walker| walker.rounds(node))?;
        progress.complete();
        Ok(())
    }

    fn convert(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Cache(cache) => cache::fill(self.run, cache, None)?,
            Change::ClusterCopy(copy) => {
                self.cluster_copy = Some(HeldCopy::new(&self.run.env, copy)?)
            }
            Change::Move { node, bytes, to } => {
                let values = &mut self.run.values;
                let kept = values.kept.get_mut(node).and_then(Arc::get_mut);
                kept.expect("a plan moves only a value that its own scope holds").move_to(*to)?;
                if *to == Location::Memory {
                    values.other_bytes_read.fetch_add(*bytes, Relaxed);
                }
            }
        }
        Ok(())
    }

    fn release(&mut self, caching: &Caching) {
        match caching {
            Caching { location: Location::Cluster, .. } => self.cluster_copy = None,
            Caching { format: Format::Sparse, .. } => self.run.values.sparse = None,
            _ => _ = self.run.values.caches.remove(caching),
        }
    }

    fn by_tensors(&mut self, sweep: &TensorSweep, goal: f64) -> Result<(), Stop> {
        let mut seconds_left: f64 = sweep.classes.iter().map(|class| class.cost.seconds).sum();
        for class in &sweep.classes {
            self.run.env.session.progress.allot(class.cost.seconds / seconds_left, goal);
            seconds_left -= class.cost.seconds;
            self.measured(Part::Class(class.id), |walker| walker.class(class))?;
        }
        self.run.values.kept.retain(|id, _| !sweep.releases.contains(id));
        Ok(())
    }

    fn class(&mut self, class: &TensorClass) -> Result<(), Stop> {
        let plan = self.plan;
        let progress = &self.run.env.session.progress;
        let nodes = nodes_of(plan, &class.body);
        let columns: u64 = class.packs.iter().map(|pack| pack.width()).sum();
        let passes = nodes.iter().filter(|node| node.schedule.scans_stack());
        let scans =
            passes.map(|node| node.runs).sum::<f64>() / nodes.first().map_or(1.0, |node| node.runs);
        progress.expect((scans * (plan.statistics.computed.rows * columns) as f64) as u64);
        let body = |run: &mut Run<'_>| {
            let mut walker = Walker::new(run, plan);
            walker.work(&class.body, Nesting::OUTERMOST)?;
            Ok(walker.iterations)
        };
        let iterations = by_tensors::sweep(self.run, class, &body)?;
        self.iterations_of_packs = self.iterations_of_packs.max(iterations);
        progress.complete();
        Ok(())
    }

    /// Runs a node once for each slice of its groups, and keeps what it leaves.
    fn rounds(&mut self, node: &PlanNode) -> Result<(), Stop> {
        let env = self.run.env;
        let mut fillings = BTreeMap::new();
        for kept in &node.keeps {
            let value = &env.graph[kept.node];
            if value.kind != Kind::Scalar || value.op.is_gather() {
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
            if let Op::AlongLines(along) = env.graph[id].op {
                lines::replace(&env, id, along, &filling)?;
            }
            let kept = filling.finish();
            if env.graph[id].kind == Kind::Scalar {
                let mut bytes = Buffer::zeroed(kept.bytes() as usize);
                kept.read_bytes(0, &mut bytes)?;
                scalars.push(Scalar { id, value: env.scalar(id, bytes)? });
            } else {
                values.kept.insert(id, kept.into());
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
        let named = named_scalars(graph, scope);
        let is_stopped = &AtomicBool::new(false);
        while !state.is_finished {
            let index = state.iterations;
            let before = Iteration { index, depth, is_last: false, scalars: &[], is_stopped };
            session.before_iteration(&before)?;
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
            self.iterations += u64::from(depth == 0);
            state.is_finished =
                state.iterations == limit || until.is_some_and(|until| self.holds(until));
            self.save_if_due(repeat, depth, &state)?;
            let scalars = &self.numbers(&named);
            session.after_iteration(&Iteration {
                is_last: state.is_finished,
                scalars,
                ..before
            })?;
            if is_stopped.load(Relaxed) && !state.is_finished {
                state.is_finished = true;
                self.save_if_due(repeat, depth, &state)?;
            }
        }
        for (exit, value) in of_slots(Op::Exit).into_iter().zip(state.values) {
            let Some(exit) = exit else { continue };
            self.put(exit, value.ok_or_else(|| Error::from(BindError::Unset(graph.label(exit))))?);
        }
        self.run.values.kept.retain(|id, _| !repeat.releases.contains(id));
        Ok(())
    }

    fn save_if_due(&mut self, repeat: &Loop, depth: usize, state: &LoopState) -> Result<()> {
        match &mut self.saver {
            Some(saver) if depth == 0 => saver.save_if_due(self.run, repeat, state),
            _ => Ok(()),
        }
    }

    /// Each of these scalars that has a value.
    fn numbers<'n>(&self, named: &[(&'n str, NodeId)]) -> Vec<(&'n str, f64)> {
        let scalars = &self.run.values.scalars;
        named.iter().filter_map(|&(name, id)| Some((name, scalars.get(id)?.float(0, 0)))).collect()
    }

    fn number(&self, id: NodeId) -> f64 {
        self.run.values.scalars.get(id).expect("the plan computes it first").float(0, 0)
    }

    /// Whether a condition holds, in every tensor if it has a number for each.
    fn holds(&self, id: NodeId) -> bool {
        let numbers = self.run.values.scalars.get(id).expect("the plan computes it first");
        (0..numbers.columns()).all(|at| numbers.float(0, at) != 0.0)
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
    // One sweeper keeps the rows of each partition in order. The threads then finish the partitions.
    let count = if round.is_partitioned() { 1 } else { configuration.threads };
    let sweepers = (0..count).map(|_| Sweeper::new(round)).collect::<Result<_>>()?;
    let is_pooled = configuration.exec == Exec::Threads && !round.is_partitioned();
    Ok(round.env.session.round(is_pooled, &mut Combiner::new(round), sweepers, None)?.into_result())
}
