//! What the search knows of a graph whatever the strategy: which values are stored, and what each
//! loop needs from outside.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;

use super::space::KnownMoves;
use crate::{
    Graph, InputStatistics, Kind, NodeId, Op, Order, Problem, Scope, Sequence, iteration_limit,
};

/// A loop that the data end is priced at this many iterations, or at its count if that is less.
const ESTIMATED_ITERATIONS: u64 = 20;
/// A smaller input vector is always copied into memory, since reading any block takes as much.
pub(super) const SMALL_BYTES: f64 = 32_768.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Computed again wherever it is needed.
    Inline,
    /// Computed by a pass or a step, which may keep it: an aggregate, a loop's first value, or a
    /// vector that a loop does not change.
    Kept,
    /// Left by a loop.
    Given,
    Goal,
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
    /// Scalars stay to the end, also those with an extra axis.
    pub scalar_bytes: f64,
    /// For each loop, the iterations that it is priced at, and whether that is a guess.
    pub iterations: BTreeMap<NodeId, (u64, bool)>,
    /// The source of the inputs that are read in order.
    pub sequence: Option<Sequence>,
    pub known: RefCell<KnownMoves>,
    /// How many have been made of it.
    pub settings: Cell<usize>,
}

impl<'p> Topology<'p> {
    pub fn new(problem: &'p Problem) -> Self {
        let graph = &problem.graph;
        let role = |id: NodeId| match &graph[id].op {
            Op::Carried(_) | Op::Exit(_) => Role::Given,
            Op::Enter(_) if graph[id].kind != Kind::Scalar => Role::Kept,
            op if op.is_goal() => Role::Goal,
            op if op.is_aggregate() => Role::Kept,
            _ => Role::Inline,
        };
        let direct_outputs = graph.ids().map(|id| {
            let is_vector = graph[id].op.is_aggregate() && graph[id].kind != Kind::Scalar;
            let is_direct = |&other: &NodeId| is_vector && matches!(graph[other].op, Op::Output(_));
            graph.consumers(id).filter(is_direct).sorted().collect()
        });
        let wide =
            graph.ids().filter(|&id| graph[id].kind == Kind::Scalar && graph[id].extra.is_some());
        let wide = wide.map(|id| 8.0 * graph[id].breadth() as f64);
        let mut topology = Self {
            problem,
            graph,
            operands: graph.ids().map(|id| graph.operands(id).collect()).collect(),
            consumers: vec![Vec::new(); graph.ids().len()],
            roles: graph.ids().map(role).collect(),
            direct_outputs: direct_outputs.collect(),
            members: BTreeMap::new(),
            iterations: BTreeMap::new(),
            sequence: problem.statistics.inputs.values().find_map(|input| input.sequence),
            known: RefCell::default(),
            settings: Cell::new(0),
            // The largest also needs room to be sorted or rounded.
            scalar_bytes: wide.clone().sum::<f64>() + 4.0 * wide.fold(0.0, f64::max),
        };
        let loops = graph.ids().filter_map(|id| Some((id, topology.body(id)?))).collect_vec();
        loops.iter().for_each(|&(repeat, body)| topology.close(repeat, body));
        for id in graph.ids() {
            topology.operands[id].iter().for_each(|&operand| topology.consumers[operand].push(id));
        }
        topology.iterations =
            loops.iter().map(|&(id, _)| (id, topology.iterations_of(id))).collect();
        let scopes = loops.iter().map(|&(_, body)| body).chain([0]);
        topology.members = scopes.map(|scope| (scope, topology.members_of(scope))).collect();
        topology
    }

    /// Whether it is a large `per_column` input that a scan needs, and whose values lie in order.
    pub fn can_be_read_in_place(&self, id: NodeId) -> bool {
        self.graph[id].kind == Kind::PerColumn
            && self
                .input(id)
                .is_some_and(|it| matches!(it.order, Order::AdjacentRows | Order::SeparateRows))
            && self.bytes(id) >= SMALL_BYTES
            && self.consumers[id].iter().any(|&it| self.swept(it) == Kind::Stack)
    }

    pub fn body(&self, id: NodeId) -> Option<Scope> {
        if let Op::Repeat(body) = self.graph[id].op { Some(body) } else { None }
    }

    /// Finds what a loop needs from outside. The vectors among it are made once, before the loop.
    fn close(&mut self, repeat: NodeId, body: Scope) {
        let graph = self.graph;
        let inside = graph.ids().filter(|&id| graph[id].scope == body);
        let slots: BTreeSet<_> = inside
            .clone()
            .filter_map(|id| match graph[id].op {
                Op::Next(slot) => Some(slot),
                _ => None,
            })
            .collect();
        let enters =
            graph.ids().filter(|&id| matches!(graph[id].op, Op::Enter(it) if slots.contains(&it)));
        let used = inside.chain([repeat]).flat_map(|id| self.operands[id].iter().copied());
        let mut pending = used.filter(|&id| graph[id].scope != body).chain(enters).collect_vec();
        let mut seen = BTreeSet::new();
        while let Some(id) = pending.pop() {
            let is_vector = matches!(graph[id].kind, Kind::PerRow | Kind::PerColumn);
            let is_free = matches!(
                graph[id].op,
                Op::Input(_) | Op::PerTensor(_) | Op::Spread | Op::Index | Op::Scatter
            );
            if self.roles[id] == Role::Inline && is_vector && !is_free {
                self.roles[id] = Role::Kept;
            }
            if seen.insert(id) && self.roles[id] == Role::Inline {
                pending.extend(&self.operands[id]);
            }
        }
        self.operands[repeat] =
            seen.into_iter().filter(|&id| self.roles[id] != Role::Inline).collect();
    }

    fn members_of(&self, scope: Scope) -> Vec<NodeId> {
        let mut is_member = vec![false; self.roles.len()];
        for id in self.graph.ids().rev() {
            let is_own = self.graph[id].scope == scope;
            is_member[id] |= is_own;
            if is_member[id] && (is_own || self.roles[id] == Role::Inline) {
                self.operands[id].iter().for_each(|&operand| is_member[operand] = true);
            }
        }
        self.graph.ids().filter(|&id| is_member[id]).collect()
    }

    fn iterations_of(&self, repeat: NodeId) -> (u64, bool) {
        let limits = self.graph.operands(repeat).map(|id| self.graph.constant(id)).collect_vec();
        let count = limits[0].and_then(|count| iteration_limit(count, true).ok());
        let has_condition = self.body(repeat).and_then(|body| self.graph.until(body)).is_some();
        match count {
            Some(count) if limits[1].is_some() && !has_condition => (count, false),
            _ => (count.unwrap_or(u64::MAX).min(ESTIMATED_ITERATIONS), true),
        }
    }

    /// The kind of value that is gone through to make a node.
    pub fn swept(&self, id: NodeId) -> Kind {
        self.graph[if self.graph[id].op.is_aggregate() { self.operands[id][0] } else { id }].kind
    }

    /// The stack and the factors of an aggregate that multiplies them itself.
    pub fn scaled_operands(&self, id: NodeId) -> Option<[NodeId; 2]> {
        let infos = self.problem.catalog.get(&id)?;
        infos.iter().all(|info| info.takes_factors).then(|| self.graph.scaled_operands(id))?
    }

    /// Whether being done means that it takes room.
    pub fn has_value(&self, id: NodeId) -> bool {
        self.roles[id] != Role::Goal || matches!(self.graph[id].op, Op::Next(_))
    }

    pub fn input(&self, id: NodeId) -> Option<&'p InputStatistics> {
        matches!(self.graph[id].op, Op::Input(_)).then(|| &self.problem.statistics.inputs[&id])
    }

    /// The rows of a value, and the width and the bytes of a value of each of its bands. Inputs keep
    /// their dtype, and all else has 64 bits.
    pub fn extent(&self, id: NodeId) -> (u64, impl Iterator<Item = (u64, u64)> + Clone + 'p) {
        let (node, input) = (&self.graph[id], self.input(id));
        let extent = self.problem.statistics.extent(node.domain);
        let (rows, bands, lone) = match node.kind {
            Kind::Stack => (extent.rows, &extent.bands[..], None),
            Kind::PerColumn => (node.breadth(), &extent.bands[..], None),
            Kind::PerRow => (extent.rows, &[][..], Some(node.breadth())),
            Kind::Scalar => (1, &[][..], Some(node.breadth())),
        };
        let widths = bands.iter().copied().chain(lone).enumerate();
        (rows, widths.map(move |(band, width)| (width, input.map_or(8, |it| it.value_bytes[band]))))
    }

    pub fn bytes(&self, id: NodeId) -> f64 {
        let (rows, bands) = self.extent(id);
        rows as f64 * bands.map(|(width, size)| width as f64 * size as f64).sum::<f64>()
    }
}
