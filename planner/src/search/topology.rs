//! What the search knows of a graph whatever its copies: which values are stored, how large they
//! are, and what each loop needs from outside.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::runs::Runs;
use super::scalars;
use super::split::Split;
use crate::{
    ColumnLevel, Domain, Graph, InputStatistics, Kind, NodeId, Op, Order, Problem, Scope, Sequence,
    iteration_limit,
};

/// A loop that the data end is priced at this many iterations, or at its count if that is less.
const ESTIMATED_ITERATIONS: u64 = 20;
/// A smaller vector is always held in memory, since reading any block takes as much.
pub(super) const SMALL_BYTES: f64 = 32_768.0;
/// Smaller values stay in memory: a file's buffer would be as large.
const LEAST_SPILLED_BYTES: u64 = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Computed again wherever it is needed. A loop may have one kept, if it is among its operands.
    Inline,
    /// Computed by a pass or a step, which may keep it: an aggregate, a loop's first value, or a
    /// vector that a loop does not change and cannot recompute from the inputs.
    Kept,
    /// Left by a loop.
    Given,
    Goal,
    /// The goal that stands for a sweep by tensors. Its operands are what that sweep is given.
    Deferred,
}

/// Which of a graph's work is planned.
enum Portion {
    Whole,
    /// What must take the whole model, with a sweep by tensors for the rest.
    Around(Split),
    /// That rest, on one pack.
    Within {
        split: Split,
        /// Those of the given values that are on disk.
        spilled: Vec<NodeId>,
        job_columns: u64,
    },
}

/// The iterations that a loop is priced at.
#[derive(Clone, Copy)]
pub(super) struct Iterations {
    pub count: u64,
    /// Whether that is a guess, since the data decide when the loop ends.
    pub is_estimate: bool,
}

/// One band of a value.
#[derive(Clone, Copy)]
pub(super) struct BandSize {
    pub width: u64,
    pub value_bytes: u64,
}

pub(super) struct Topology<'p> {
    pub problem: &'p Problem,
    pub graph: &'p Graph,
    /// The graph's edges as slices, since the search walks them millions of times. Those of a loop
    /// are all that must be stored before it.
    pub operands: Vec<Vec<NodeId>>,
    pub consumers: Vec<Vec<NodeId>>,
    pub roles: Vec<Role>,
    /// For each aggregate that is a vector, the outputs that are it as it is.
    pub direct_outputs: Vec<Vec<NodeId>>,
    /// For each scope, the nodes that its goals can need, in order.
    pub members: BTreeMap<Scope, Vec<NodeId>>,
    /// What is held from the start to the end. That includes the scalars, also those with an extra axis.
    pub resident_kib: u64,
    /// For each scope, the time of the linear algebra on its scalars.
    pub algebra_seconds: BTreeMap<Scope, f64>,
    /// The sizes from which kept values can spill, the largest first.
    pub spill_sizes: Vec<u64>,
    /// For each node, the bytes of its value.
    sizes: Vec<f64>,
    pub iterations: BTreeMap<NodeId, Iterations>,
    /// The source of the inputs that are read in order.
    pub sequence: Option<Sequence>,
    portion: Portion,
    computed_tensors: OnceCell<Runs>,
    carried_tensors: OnceCell<Runs>,
}

impl<'p> Topology<'p> {
    pub fn new(problem: &'p Problem) -> Self {
        Self::of(problem, Portion::Whole)
    }

    /// That of the work around a sweep by tensors.
    pub fn around(problem: &'p Problem, split: Split) -> Self {
        Self::of(problem, Portion::Around(split))
    }

    /// That of the work on one pack, which `problem` has the sizes of.
    pub fn within(
        problem: &'p Problem,
        split: &Split,
        spilled: &[NodeId],
        job_columns: u64,
    ) -> Self {
        Self::of(
            problem,
            Portion::Within { split: split.clone(), spilled: spilled.into(), job_columns },
        )
    }

    fn of(problem: &'p Problem, portion: Portion) -> Self {
        let graph = &problem.graph;
        let mut operands = graph.ids().map(|id| graph.operands(id).collect_vec()).collect_vec();
        let mut roles = graph.ids().map(|id| role(graph, id)).collect_vec();
        let mut iterations = BTreeMap::new();
        let mut scopes = vec![0];
        let is_left_out = |id: NodeId| match &portion {
            Portion::Whole => false,
            Portion::Around(split) => split.goals[id],
            Portion::Within { split, .. } => {
                !split.goals[id] && (graph[id].scope == 0 || matches!(graph[id].op, Op::Repeat(_)))
            }
        };
        for id in graph.ids().filter(|&id| graph[id].op.is_goal() && is_left_out(id)) {
            roles[id] = Role::Inline;
        }
        if let Portion::Around(split) = &portion {
            roles[split.last_output] = Role::Deferred;
            operands[split.last_output].clone_from(&split.given);
        }
        for repeat in graph.ids().filter(|&id| !is_left_out(id)) {
            if let Op::Repeat(body) = graph[repeat].op {
                operands[repeat] = stored_before(problem, repeat, body, &operands, &mut roles);
                iterations.insert(repeat, iterations_of(graph, repeat, body));
                scopes.push(body);
            }
        }
        let mut consumers = vec![Vec::new(); operands.len()];
        for id in graph.ids() {
            for &operand in &operands[id] {
                consumers[operand].push(id);
            }
        }
        let with_members = |scope| (scope, members(graph, scope, &operands, &roles));
        let written =
            |id| direct_outputs(graph, id).into_iter().filter(|&it| !is_left_out(it)).collect();
        let direct_outputs = graph.ids().map(written).collect();
        let resident_bytes = problem.statistics.resident_bytes as f64 + scalars::bytes(problem);
        let topology = Self {
            problem,
            graph,
            members: scopes.into_iter().map(with_members).collect(),
            operands,
            consumers,
            roles,
            direct_outputs,
            portion,
            computed_tensors: OnceCell::new(),
            carried_tensors: OnceCell::new(),
            resident_kib: (resident_bytes / 1024.0).ceil() as u64,
            algebra_seconds: scalars::seconds(problem),
            spill_sizes: Vec::new(),
            sizes: graph.ids().map(|id| size(problem, id)).collect(),
            iterations,
            sequence: problem.statistics.inputs.values().find_map(|input| input.sequence),
        };
        Self { spill_sizes: topology.sizes_that_can_spill(), ..topology }
    }

    fn sizes_that_can_spill(&self) -> Vec<u64> {
        let is_invariant =
            |id: NodeId| self.consumers[id].iter().any(|&it| self.body(it).is_some());
        let can_be_kept = |&id: &NodeId| match (self.graph[id].kind, self.roles[id]) {
            (Kind::Scalar, _) | (Kind::Stack, Role::Inline) => false,
            (_, Role::Inline) => self.is_used_by_scan(id) || is_invariant(id),
            _ => {
                self.consumers[id] != self.direct_outputs[id]
                    || matches!(self.graph[id].op, Op::Next(_))
            }
        };
        let sizes = self.graph.ids().filter(can_be_kept).map(|id| self.bytes(id) as u64);
        sizes.filter(|&size| size >= LEAST_SPILLED_BYTES).sorted().rev().dedup().collect()
    }

    /// How the job is split, if it sweeps by tensors.
    pub fn split(&self) -> Option<&Split> {
        match &self.portion {
            Portion::Whole => None,
            Portion::Around(split) | Portion::Within { split, .. } => Some(split),
        }
    }

    /// Whether the work on a pack finds a value stored.
    pub fn is_given(&self, id: NodeId) -> bool {
        matches!(&self.portion, Portion::Within { split, .. } if split.given.contains(&id))
    }

    pub fn is_read_by_tensors(&self, id: NodeId) -> bool {
        self.split().is_some_and(|split| split.within[id])
    }

    /// The columns that the leaves across rows follow from. A pack has those of its job.
    pub fn leaf_columns(&self, domain: Domain) -> u64 {
        match self.portion {
            Portion::Within { job_columns, .. } => job_columns,
            _ => self.problem.statistics.extent(domain).columns(),
        }
    }

    /// Whether a kept value is on disk if those of so many bytes or more are.
    pub fn is_spilled_from(&self, id: NodeId, least: Option<u64>) -> bool {
        if let Portion::Within { spilled, .. } = &self.portion
            && self.is_given(id)
        {
            return spilled.contains(&id);
        }
        least.is_some_and(|least| self.bytes(id) >= least as f64)
            && self.graph[id].kind != Kind::Scalar
    }

    /// Whether it is a large `per_column` input that a scan needs, and whose values lie in order.
    pub fn can_be_read_in_place(&self, id: NodeId) -> bool {
        let Some(input) = self.input(id) else { return false };
        self.graph[id].kind == Kind::PerColumn
            && matches!(input.order, Order::AdjacentRows | Order::SeparateRows)
            && self.bytes(id) >= SMALL_BYTES
            && self.is_used_by_scan(id)
    }

    pub fn is_used_by_scan(&self, id: NodeId) -> bool {
        self.consumers[id].iter().any(|&consumer| self.swept(consumer) == Kind::Stack)
    }

    pub fn body(&self, id: NodeId) -> Option<Scope> {
        match self.graph[id].op {
            Op::Repeat(body) if self.roles[id] == Role::Goal => Some(body),
            _ => None,
        }
    }

    /// The kind of value that is gone through to make a node.
    pub fn swept(&self, id: NodeId) -> Kind {
        let swept = if self.graph[id].op.is_aggregate() { self.operands[id][0] } else { id };
        self.graph[swept].kind
    }

    /// The stack and the factors of an aggregate that multiplies them itself.
    pub fn scaled_operands(&self, id: NodeId) -> Option<[NodeId; 2]> {
        let infos = self.problem.catalog.aggregates.get(&id)?;
        if infos.iter().all(|info| info.takes_factors) {
            self.graph.scaled_operands(id)
        } else {
            None
        }
    }

    /// Whether it is a reduction that must be given all its values by one task.
    pub fn needs_one_task(&self, id: NodeId) -> bool {
        let catalog = &self.problem.catalog;
        match self.graph[id].op {
            Op::AcrossRows { .. } => catalog.aggregates[&id].iter().any(|info| !info.mergeable),
            Op::WithinRows(_) => !catalog.reducers[&id].mergeable,
            _ => false,
        }
    }

    /// Whether it is an aggregate that can take less memory, and more rounds.
    pub fn can_select_in_rounds(&self, id: NodeId) -> bool {
        let mut infos = self.problem.catalog.aggregates.get(&id).into_iter().flatten();
        infos.any(|info| info.in_rounds.is_some())
    }

    /// The most columns that one result of a reduction within rows is made of.
    pub fn longest(&self, id: NodeId) -> u64 {
        let node = &self.graph[id];
        match node.level {
            ColumnLevel::Tensor(_) => self.tensor_runs(node.domain).longest,
            level => self.problem.statistics.extent(node.domain).longest(level),
        }
    }

    pub fn tensor_runs(&self, domain: Domain) -> &Runs {
        let known =
            if domain == Domain::Computed { &self.computed_tensors } else { &self.carried_tensors };
        known.get_or_init(|| Runs::of(&self.problem.statistics.extent(domain).tensors))
    }

    /// Whether it is a reduction that takes its rows twice, unless it gets more room.
    pub fn can_select_at_once(&self, id: NodeId) -> bool {
        let info = self.problem.catalog.reducers.get(&id);
        info.is_some_and(|info| info.bytes_at_once > 0.0 && self.longest(id) > info.columns_at_once)
    }

    pub fn is_goal(&self, id: NodeId) -> bool {
        matches!(self.roles[id], Role::Goal | Role::Deferred)
    }

    /// Whether being done means that it takes room.
    pub fn has_value(&self, id: NodeId) -> bool {
        !self.is_goal(id) || matches!(self.graph[id].op, Op::Next(_))
    }

    pub fn input(&self, id: NodeId) -> Option<&'p InputStatistics> {
        matches!(self.graph[id].op, Op::Input(_)).then(|| &self.problem.statistics.inputs[&id])
    }

    pub fn rows(&self, id: NodeId) -> u64 {
        rows(self.problem, id)
    }

    pub fn bands(&self, id: NodeId) -> impl Iterator<Item = BandSize> + Clone + 'p {
        bands(self.problem, id)
    }

    pub fn columns(&self, id: NodeId) -> u64 {
        self.bands(id).map(|band| band.width).sum()
    }

    pub fn bytes(&self, id: NodeId) -> f64 {
        self.sizes[id]
    }
}

/// The rows of a value as it is stored. Those of a `per_column` one are its extra axis.
fn rows(problem: &Problem, id: NodeId) -> u64 {
    let node = &problem.graph[id];
    match node.kind {
        Kind::Stack | Kind::PerRow => problem.statistics.extent(node.domain).rows,
        Kind::PerColumn => node.breadth(),
        Kind::Scalar => 1,
    }
}

/// The bands of a value. One without columns has one. Inputs keep their dtype, and all else has 64 bits.
fn bands(problem: &Problem, id: NodeId) -> impl Iterator<Item = BandSize> + Clone + '_ {
    let node = &problem.graph[id];
    let input = matches!(node.op, Op::Input(_)).then(|| &problem.statistics.inputs[&id]);
    let (widths, only_width) = match node.kind.has_columns() {
        true => (&problem.statistics.extent(node.domain).bands[..], None),
        false => (&[][..], Some(node.breadth())),
    };
    widths.iter().copied().chain(only_width).enumerate().map(move |(band, width)| BandSize {
        width,
        value_bytes: input.map_or(8, |input| input.value_bytes[band]),
    })
}

fn size(problem: &Problem, id: NodeId) -> f64 {
    let of_row = bands(problem, id).map(|band| band.width as f64 * band.value_bytes as f64);
    rows(problem, id) as f64 * of_row.sum::<f64>()
}

fn role(graph: &Graph, id: NodeId) -> Role {
    match &graph[id].op {
        Op::Carried(_) | Op::Exit(_) => Role::Given,
        Op::Enter(_) if graph[id].kind != Kind::Scalar => Role::Kept,
        op if op.is_goal() => Role::Goal,
        op if op.is_aggregate() || op.is_made_in_store() => Role::Kept,
        _ => Role::Inline,
    }
}

fn direct_outputs(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    if !graph[id].op.is_aggregate() || graph[id].op.is_gather() || graph[id].kind == Kind::Scalar {
        return Vec::new();
    }
    graph.consumers(id).filter(|&it| matches!(graph[it].op, Op::Output(_))).sorted().collect()
}

/// What a loop needs from outside. The vectors among it are made once, before the loop, so they become kept.
/// A large one that follows from the inputs stays inline, and the search decides.
fn stored_before(
    problem: &Problem,
    repeat: NodeId,
    body: Scope,
    operands: &[Vec<NodeId>],
    roles: &mut [Role],
) -> Vec<NodeId> {
    let graph = &problem.graph;
    let inside = graph.ids().filter(|&id| graph[id].scope == body);
    let nexts = inside.clone().filter(|&id| matches!(graph[id].op, Op::Next(_)));
    let slots: BTreeSet<_> = nexts.filter_map(|id| graph[id].op.slot()).collect();
    let enters =
        graph.ids().filter(|&id| matches!(graph[id].op, Op::Enter(slot) if slots.contains(&slot)));
    let used = inside.chain([repeat]).flat_map(|id| operands[id].iter().copied());
    let mut pending = used.filter(|&id| graph[id].scope != body).chain(enters).collect_vec();
    let mut seen = BTreeSet::new();
    let mut undecided = BTreeSet::new();
    while let Some(id) = pending.pop() {
        let is_vector = matches!(graph[id].kind, Kind::PerRow | Kind::PerColumn);
        let is_free = matches!(
            graph[id].op,
            Op::Input(_)
                | Op::PerTensor(_)
                | Op::PerRow(_)
                | Op::Spread
                | Op::Index
                | Op::Scatter
                | Op::ScatterColumns
        );
        if roles[id] == Role::Inline && is_vector && !is_free {
            if size(problem, id) >= SMALL_BYTES && follows_from_inputs(graph, id) {
                undecided.insert(id);
                continue;
            }
            roles[id] = Role::Kept;
        }
        if seen.insert(id) && roles[id] == Role::Inline {
            pending.extend(&operands[id]);
        }
    }
    seen.into_iter().filter(|&id| roles[id] != Role::Inline).merge(undecided).collect()
}

/// Whether element-wise work alone makes a vector from the inputs and some scalars.
fn follows_from_inputs(graph: &Graph, vector: NodeId) -> bool {
    let mut pending = vec![vector];
    let mut seen = BTreeSet::new();
    while let Some(id) = pending.pop() {
        if graph[id].kind == Kind::Scalar || !seen.insert(id) {
            continue;
        }
        if role(graph, id) != Role::Inline {
            return false;
        }
        pending.extend(graph.operands(id));
    }
    true
}

fn members(graph: &Graph, scope: Scope, operands: &[Vec<NodeId>], roles: &[Role]) -> Vec<NodeId> {
    let mut is_member = vec![false; roles.len()];
    for id in graph.ids().rev() {
        let is_own = graph[id].scope == scope;
        is_member[id] |= is_own;
        if is_member[id] && (is_own || roles[id] == Role::Inline) {
            for &operand in &operands[id] {
                is_member[operand] = true;
            }
        }
    }
    graph.ids().filter(|&id| is_member[id]).collect()
}

fn iterations_of(graph: &Graph, repeat: NodeId, body: Scope) -> Iterations {
    let limits = graph.operands(repeat).map(|id| graph.constant(id));
    let [count, is_entered] = limits.collect_array().expect("a loop has two limits");
    let count = count.and_then(|count| iteration_limit(count, true).ok());
    match count {
        Some(count) if is_entered.is_some() && graph.until(body).is_none() => {
            Iterations { count, is_estimate: false }
        }
        Some(most) => Iterations { count: most.min(ESTIMATED_ITERATIONS), is_estimate: true },
        None => Iterations { count: ESTIMATED_ITERATIONS, is_estimate: true },
    }
}
