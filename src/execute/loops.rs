//! Runs the work of a scope, and the iterations of a loop.

use aggplan_planner::{
    BindError, Kind, Loop, NodeId, Op, Part, Plan, Scope, Work, iteration_limit,
};
use itertools::Itertools;

use super::{Run, Stop, store::Kept};
use crate::{Error, Tensor, coordinator::Iteration, error::invalid};

/// What a slot holds between two iterations.
pub(super) enum Value {
    Scalar(Tensor),
    Kept(Kept),
}

/// A loop between two iterations.
pub(crate) struct LoopState<'l> {
    pub(super) scope: Scope,
    /// Tells it from the same loop of another form of the job.
    pub(super) form: u32,
    /// For each of the values that the plan's loop carries.
    pub(super) values: &'l [Option<Value>],
    pub(super) warnings: &'l [String],
}

/// The progress of a run whose work is done, but whose outputs are not yet in place.
pub(super) const BEFORE_COMMIT: f64 = 0.999;
/// For its progress, a loop that the data end is taken to have at least so many iterations left.
const ASSUMED_ITERATIONS: u64 = 100;

/// Where some work stands in a run.
#[derive(Clone, Copy)]
struct Position {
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

impl Run<'_> {
    pub(super) fn all_work(&mut self, plan: &Plan) -> Result<(), Stop> {
        self.work(plan, &plan.work, Position { scope: 0, depth: 0, goal: BEFORE_COMMIT })
    }

    fn work(&mut self, plan: &Plan, work: &[Work], position: Position) -> Result<(), Stop> {
        self.settle_scalars(position.scope)?;
        let mut seconds_left: f64 = work.iter().map(|work| estimated_seconds(plan, work)).sum();
        for work in work {
            let seconds = estimated_seconds(plan, work);
            let goal = self.session.progress.allot(seconds / seconds_left, position.goal);
            seconds_left -= seconds;
            match work {
                Work::Loop(repeat) => self.repeat(plan, repeat, Position { goal, ..position })?,
                &Work::Node(id) => self.node(plan, id)?,
            }
            self.settle_scalars(position.scope)?;
        }
        Ok(())
    }

    fn node(&mut self, plan: &Plan, id: usize) -> Result<(), Stop> {
        let node = &plan.nodes[id];
        for cache in plan.caches.iter().filter(|it| node.fills.contains(&it.caching.node)) {
            self.fill(cache)?;
        }
        let reads_copy = node.dispatch.as_ref().is_some_and(|it| !it.copied.is_empty());
        if let Some(copy) = &plan.cluster_copy
            && reads_copy
            && self.cluster_copy.is_none()
        {
            self.measured(Part::ClusterCopy, |run| Ok(run.hold_on_cluster(copy)?))?;
        }
        let extent = plan.statistics.extent(node.domain);
        let values = extent.rows * extent.columns();
        self.session.progress.expect(values.saturating_mul(node.configuration.group_slices));
        self.measured(Part::Node(id), |run| run.round(node))?;
        self.session.progress.complete();
        Ok(())
    }

    fn repeat(&mut self, plan: &Plan, repeat: &Loop, position: Position) -> Result<(), Stop> {
        let depth = position.depth;
        let graph = self.prepared.graph();
        let Op::Repeat(scope) = graph[repeat.node].op else { unreachable!("a loop has a body") };
        let of_slots = |op: fn(usize) -> Op| {
            let wanted = repeat.carries.iter().map(|next| graph[next.node].op.slot().map(op));
            wanted
                .map(|wanted| graph.ids().find(|&id| Some(&graph[id].op) == wanted.as_ref()))
                .collect_vec()
        };
        let (heads, until, limit) =
            (of_slots(Op::Carried), graph.until(scope), self.limit(repeat.node, scope)?);
        let mut values =
            of_slots(Op::Enter).into_iter().map(|enter| self.take(enter?)).collect_vec();
        let (mut index, mut is_last, form) = (0, limit == 0, self.form_of(repeat));
        if let Some(saved) = self.saver.filter(|_| depth == 0) {
            (index, is_last) = saved
                .restore(self, repeat, (scope, form), &mut values)?
                .unwrap_or((index, is_last));
            self.resumed_from += index;
        }
        while !is_last {
            self.session.before_iteration(&Iteration { index, depth, is_last, state: None })?;
            self.scalars.begin_iteration(graph, scope, index);
            for (head, value) in heads.iter().zip(values.drain(..)) {
                head.zip(value).into_iter().for_each(|(head, value)| self.put(head, value));
            }
            let mut left = limit.saturating_sub(index);
            if until.is_some() {
                left = left.min(index.max(ASSUMED_ITERATIONS));
            }
            let goal = self.session.progress.allot(1.0 / left as f64, position.goal);
            self.measured(Part::Iteration(repeat.node), |run| {
                run.work(plan, &repeat.body, Position { scope, depth: depth + 1, goal })
            })?;
            values.extend(repeat.carries.iter().map(|next| self.take(next.node)));
            is_last = index + 1 == limit || until.is_some_and(|until| self.number(until) != 0.0);
            let state = LoopState { scope, form, values: &values, warnings: &self.warnings };
            self.session.after_iteration(&Iteration {
                index,
                depth,
                is_last,
                state: Some(&state),
            })?;
            index += 1;
        }
        for (exit, value) in of_slots(Op::Exit).into_iter().zip(values) {
            let Some(exit) = exit else { continue };
            self.put(exit, value.ok_or_else(|| Error::from(BindError::Unset(graph.label(exit))))?);
        }
        self.kept.retain(|id, _| !repeat.releases.contains(id));
        Ok(())
    }

    fn number(&self, id: NodeId) -> f64 {
        self.scalars.get(id).expect("the plan computes it first").float(0, 0)
    }

    /// The most iterations of a loop.
    fn limit(&self, repeat: NodeId, scope: Scope) -> Result<u64, Error> {
        let graph = self.prepared.graph();
        let [count, is_entered] = graph
            .operands(repeat)
            .map(|id| self.number(id))
            .collect_array()
            .expect("a loop has two limits");
        let place = graph[repeat].place.iter().map(|place| format!("{place}: ")).join("");
        let limit = iteration_limit(count, graph.until(scope).is_some());
        Ok(limit.map_err(|reason| invalid!("{place}the count of a loop {reason}"))?
            * u64::from(is_entered != 0.0))
    }

    fn take(&mut self, id: NodeId) -> Option<Value> {
        match self.prepared.graph()[id].kind {
            Kind::Scalar => self.scalars.tensor(id).map(Value::Scalar),
            _ => self.kept.remove(&id).map(Value::Kept),
        }
    }

    fn put(&mut self, id: NodeId, value: Value) {
        match value {
            Value::Scalar(tensor) => self.scalars.set(id, tensor),
            Value::Kept(kept) => _ = self.kept.insert(id, kept),
        }
    }
}
