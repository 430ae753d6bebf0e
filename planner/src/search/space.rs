//! The states of the search, and the passes that lead from one to the next.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::scheduling::Draft;
use crate::{
    Constraint, Constraints, Domain, Format, Graph, InputStatistics, Kind, Location, NodeId, Op,
    Order, Problem, Properties, Stored, Sweep,
};

/// The goals that are reached, and the values that have a copy in memory.
pub(super) type State = FixedBitSet;

pub(super) const SWEEPS: [Sweep; 2] = [Sweep::Columns, Sweep::Rows];

pub(super) struct Space<'p> {
    pub problem: &'p Problem,
    pub graph: &'p Graph,
    pub budget: u64,
    pub constraints: &'p Constraints,
    /// The graph's edges as slices, since the search walks them millions of times.
    pub operands: Vec<Vec<NodeId>>,
    /// For each aggregate that is a vector, the outputs that are it as it is.
    pub direct_outputs: Vec<Vec<NodeId>>,
}

/// What the open goals of a state still need.
pub(super) struct Frontier {
    pub needed: FixedBitSet,
    /// The values that element-wise work alone can make from what is stored.
    pub is_whole: FixedBitSet,
}

/// A pass with the steps before and after it.
pub(super) struct Move {
    pub drafts: Vec<Draft>,
    pub next: State,
    /// Whether it was asked to keep something that nothing needs afterwards.
    pub is_wasteful: bool,
}

impl<'p> Space<'p> {
    pub fn new(problem: &'p Problem, budget: u64, constraints: &'p Constraints) -> Self {
        let graph = &problem.graph;
        let operands = graph.ids().map(|id| graph.operands(id).collect()).collect();
        let direct_outputs = graph.ids().map(|id| {
            let is_vector = graph[id].op.is_aggregate() && graph[id].kind != Kind::Scalar;
            let is_direct = |&other: &NodeId| is_vector && matches!(graph[other].op, Op::Output(_));
            graph.consumers(id).filter(is_direct).sorted().collect()
        });
        Self {
            problem,
            graph,
            budget,
            constraints,
            operands,
            direct_outputs: direct_outputs.collect(),
        }
    }

    pub fn frontier(&self, state: &State) -> Frontier {
        let mut needed = FixedBitSet::with_capacity(state.len());
        for id in self.graph.ids().rev().filter(|&id| !state[id]) {
            if needed[id] || self.graph[id].op.is_goal() {
                needed.insert(id);
                needed.extend(self.operands[id].iter().copied());
            }
        }
        let mut is_whole = FixedBitSet::with_capacity(state.len());
        for id in needed.ones() {
            let is_made = !self.graph[id].op.is_aggregate() && self.all(id, &is_whole);
            is_whole.set(id, state[id] || is_made);
        }
        Frontier { needed, is_whole }
    }

    fn all(&self, id: NodeId, operands: &FixedBitSet) -> bool {
        self.operands[id].iter().all(|&operand| operands[operand])
    }

    /// The domain of the next pass, or nothing in a final state. Carried tensors come last, when
    /// nothing is kept any more.
    pub fn open_domain(&self, state: &State) -> Option<Domain> {
        let open = self.graph.ids().filter(|&id| self.graph[id].op.is_goal() && !state[id]);
        open.map(|id| self.graph[id].domain).min_by_key(|&domain| domain == Domain::Carried)
    }

    /// The steps that need no pass before them, and the state after them.
    pub fn start(&self) -> Move {
        let next = FixedBitSet::with_capacity(self.graph.ids().len());
        let mut start = Move { drafts: Vec::new(), next, is_wasteful: false };
        self.settle(&mut start);
        start
    }

    pub fn sweeps(&self) -> impl Iterator<Item = Sweep> + Clone {
        SWEEPS.into_iter().filter(|&sweep| self.constraints.allow_sweep(sweep))
    }

    /// What a pass could finish: outputs, aggregates to keep, and inputs to keep a copy of. A pass
    /// takes any subset, and computes whatever else those need on the way.
    pub fn targets(&self, state: &State, sweep: Sweep, domain: Domain) -> Vec<NodeId> {
        let Frontier { needed, is_whole } = self.frontier(state);
        let mut is_usable = is_whole;
        let mut targets = Vec::new();
        for id in needed.ones().filter(|&id| !state[id] && self.graph[id].domain == domain) {
            if !self.all(id, &is_usable) {
                continue;
            }
            let node = &self.graph[id];
            let is_in_block = node.kind == sweep.along() || node.kind == Kind::Stack;
            if is_in_block {
                is_usable.insert(id);
            }
            let is_target = match node.op {
                Op::Input(_) => node.kind == Kind::Stack && self.may_cache(id),
                Op::Output(_) => is_in_block,
                // Its output is a target, and it is one itself only if something else needs it.
                _ if node.op.is_aggregate() && is_in_block => {
                    self.graph.consumers(id).any(|other| {
                        needed[other] && !state[other] && !self.direct_outputs[id].contains(&other)
                    })
                }
                _ => node.op.is_aggregate(),
            };
            targets.extend(is_target.then_some(id));
        }
        targets
    }

    fn may_cache(&self, input: NodeId) -> bool {
        !self.constraints.has(Constraint::NoCache)
            && self.problem.statistics.inputs[&input].location == Location::Disk
    }

    /// The pass that finishes `targets`, unless it finishes nothing or a constraint forbids it.
    pub fn advance(&self, state: &State, sweep: Sweep, targets: &[NodeId]) -> Option<Move> {
        let mut pass = self.draft(state, sweep, targets);
        let graph = self.graph;
        let is_of_stack = |&&id: &&NodeId| {
            graph[id].op.is_aggregate() && graph[self.operands[id][0]].kind == Kind::Stack
        };
        if targets.iter().all(|&id| matches!(graph[id].op, Op::Input(_)))
            || self.constraints.has(Constraint::NoSharing)
                && pass.computes.iter().filter(is_of_stack).count() > 1
        {
            return None;
        }
        let is_unused = |&id: &NodeId| {
            let is_to_keep = graph[id].kind == sweep.along() || graph[id].kind == Kind::Stack;
            is_to_keep && !graph[id].op.is_goal() && !pass.keeps.contains(&id)
        };
        let is_wasteful = targets.iter().any(is_unused);
        let mut drafts = Vec::new();
        let unstored = pass.schedule.holds.iter().copied().filter(|&id| !state[id]).collect_vec();
        if !unstored.is_empty() {
            drafts.push(self.draft_preparation(state, sweep.other(), &unstored));
            pass.resident_bytes += unstored.iter().map(|&id| self.kept_bytes(id)).sum::<f64>();
            pass.releases.extend(unstored);
        }
        let next = pass.after.clone();
        drafts.push(pass);
        let mut step = Move { drafts, next, is_wasteful };
        self.settle(&mut step);
        Some(step)
    }

    /// Adds the steps for all work that needs no stack. There is nothing to decide about them.
    fn settle(&self, settled: &mut Move) {
        loop {
            let state = &mut settled.next;
            let Frontier { needed, is_whole } = self.frontier(state);
            let is_task =
                |id: NodeId| self.graph[id].op.is_goal() || self.graph[id].op.is_aggregate();
            let ready =
                needed.ones().filter(|&id| !state[id] && is_task(id) && self.all(id, &is_whole));
            let ready = ready.into_group_map_by(|&id| self.graph[self.operands[id][0]].kind);
            // The runtime works out scalars as soon as it can, so their goals need no step.
            if let Some(goals) = ready.get(&Kind::Scalar) {
                state.extend(goals.iter().copied());
                let needed = self.frontier(state).needed;
                self.drop_unneeded(state, &needed);
            }
            let mut steps =
                SWEEPS.iter().filter_map(|sweep| Some((*sweep, ready.get(&sweep.along())?)));
            let Some((sweep, targets)) = steps.next() else { return };
            // An aggregate that holds all its values goes alone, so that two never add up.
            let holds_all = |id: &&NodeId| {
                self.problem.catalog.get(id).is_some_and(|infos| !infos[0].mergeable)
            };
            let targets = targets.iter().find(holds_all).map_or(&targets[..], std::slice::from_ref);
            let step = self.draft(state, sweep, targets);
            state.clone_from(&step.after);
            settled.drafts.push(step);
        }
    }

    /// Returns the copies that were dropped.
    pub fn drop_unneeded(&self, state: &mut State, needed: &FixedBitSet) -> Vec<NodeId> {
        let unneeded = state.difference(needed).filter(|&id| !self.graph[id].op.is_goal());
        let unneeded = unneeded.collect_vec();
        unneeded.iter().for_each(|&id| state.remove(id));
        unneeded
    }

    pub fn resident_bytes(&self, state: &State) -> f64 {
        let values = state.ones().filter(|&id| !self.graph[id].op.is_goal());
        values.map(|id| self.kept_bytes(id)).sum::<f64>()
            + self.problem.statistics.resident_bytes as f64
    }

    pub fn input(&self, id: NodeId) -> Option<&'p InputStatistics> {
        self.problem.statistics.inputs.get(&id)
    }

    /// The bytes of one value in a band. Inputs keep their dtype, and all else has 64 bits.
    pub fn value_bytes(&self, id: NodeId, band: usize) -> u64 {
        self.input(id).map_or(8, |input| input.value_bytes[band])
    }

    /// The rows and the bands of a value.
    pub fn extent(&self, id: NodeId) -> (u64, &'p [u64]) {
        let (node, statistics) = (&self.graph[id], &self.problem.statistics);
        let extent = statistics.extent(node.domain);
        let bands = if node.kind.has_columns() { &extent.bands[..] } else { &[1] };
        (if node.kind.has_rows() { extent.rows } else { 1 }, bands)
    }

    pub fn bytes(&self, id: NodeId) -> f64 {
        let (rows, bands) = self.extent(id);
        let bands = bands.iter().enumerate();
        rows as f64 * bands.map(|(b, &n)| n as f64 * self.value_bytes(id, b) as f64).sum::<f64>()
    }

    /// Scalars are part of what every plan holds.
    pub fn kept_bytes(&self, id: NodeId) -> f64 {
        let overhead = (256 * self.extent(id).1.len()) as f64;
        if self.graph[id].kind == Kind::Scalar { 0.0 } else { self.bytes(id) + overhead }
    }

    /// A value's kept copy, or else the input itself.
    pub fn stored(&self, id: NodeId, is_kept: bool) -> Stored {
        let (rows, bands) = self.extent(id);
        let (columns, runs) = (bands.iter().sum::<u64>(), bands.len().max(1) as u64);
        let input = self.input(id).filter(|_| !is_kept);
        let block = match input.map(|input| (input.order, input.breaks)) {
            None | Some((Order::AdjacentRows, _)) => rows.saturating_mul(columns) / runs,
            Some((Order::SeparateRows, breaks)) => columns / (runs + breaks),
            Some((Order::Columns, _)) => rows,
            Some((Order::TransposedRows(_), _)) => 1,
        };
        let location = input.map_or(Location::Memory, |input| input.location);
        let properties = Properties { block: block.max(1), format: Format::Dense, location };
        Stored { node: id, bytes: self.bytes(id) as u64, properties }
    }
}
