//! What the search knows of a graph whatever the strategy: which values are stored, how large they
//! are, and what each loop needs from outside.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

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
    /// Scalars stay to the end, also those with an extra axis.
    pub scalar_bytes: f64,
    pub iterations: BTreeMap<NodeId, Iterations>,
    /// The source of the inputs that are read in order.
    pub sequence: Option<Sequence>,
}

impl<'p> Topology<'p> {
    pub fn new(problem: &'p Problem) -> Self {
        let graph = &problem.graph;
        let mut operands = graph.ids().map(|id| graph.operands(id).collect_vec()).collect_vec();
        let mut roles = graph.ids().map(|id| role(graph, id)).collect_vec();
        let mut iterations = BTreeMap::new();
        let mut scopes = vec![0];
        for repeat in graph.ids() {
            if let Op::Repeat(body) = graph[repeat].op {
                operands[repeat] = stored_before(graph, repeat, body, &operands, &mut roles);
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
        Self {
            problem,
            graph,
            members: scopes.into_iter().map(with_members).collect(),
            operands,
            consumers,
            roles,
            direct_outputs: graph.ids().map(|id| direct_outputs(graph, id)).collect(),
            scalar_bytes: scalar_bytes(graph),
            iterations,
            sequence: problem.statistics.inputs.values().find_map(|input| input.sequence),
        }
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
        if let Op::Repeat(body) = self.graph[id].op { Some(body) } else { None }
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

    /// Whether being done means that it takes room.
    pub fn has_value(&self, id: NodeId) -> bool {
        self.roles[id] != Role::Goal || matches!(self.graph[id].op, Op::Next(_))
    }

    pub fn input(&self, id: NodeId) -> Option<&'p InputStatistics> {
        matches!(self.graph[id].op, Op::Input(_)).then(|| &self.problem.statistics.inputs[&id])
    }

    /// The rows of a value as it is stored. Those of a `per_column` one are its extra axis.
    pub fn rows(&self, id: NodeId) -> u64 {
        let node = &self.graph[id];
        match node.kind {
            Kind::Stack | Kind::PerRow => self.problem.statistics.extent(node.domain).rows,
            Kind::PerColumn => node.breadth(),
            Kind::Scalar => 1,
        }
    }

    /// The bands of a value. One without columns has one. Inputs keep their dtype, and all else has 64 bits.
    pub fn bands(&self, id: NodeId) -> impl Iterator<Item = BandSize> + Clone + 'p {
        let node = &self.graph[id];
        let input = self.input(id);
        let (widths, only_width) = match node.kind.has_columns() {
            true => (&self.problem.statistics.extent(node.domain).bands[..], None),
            false => (&[][..], Some(node.breadth())),
        };
        widths.iter().copied().chain(only_width).enumerate().map(move |(band, width)| BandSize {
            width,
            value_bytes: input.map_or(8, |input| input.value_bytes[band]),
        })
    }

    pub fn columns(&self, id: NodeId) -> u64 {
        self.bands(id).map(|band| band.width).sum()
    }

    pub fn bytes(&self, id: NodeId) -> f64 {
        let of_row = self.bands(id).map(|band| band.width as f64 * band.value_bytes as f64);
        self.rows(id) as f64 * of_row.sum::<f64>()
    }
}

fn role(graph: &Graph, id: NodeId) -> Role {
    match &graph[id].op {
        Op::Carried(_) | Op::Exit(_) => Role::Given,
        Op::Enter(_) if graph[id].kind != Kind::Scalar => Role::Kept,
        op if op.is_goal() => Role::Goal,
        op if op.is_aggregate() => Role::Kept,
        _ => Role::Inline,
    }
}

fn direct_outputs(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    if !graph[id].op.is_aggregate() || graph[id].kind == Kind::Scalar {
        return Vec::new();
    }
    graph.consumers(id).filter(|&it| matches!(graph[it].op, Op::Output(_))).sorted().collect()
}

fn scalar_bytes(graph: &Graph) -> f64 {
    let broad = graph.ids().filter(|&id| graph[id].kind == Kind::Scalar && graph[id].is_broad());
    let sizes = broad.map(|id| 8.0 * graph[id].breadth() as f64);
    // The largest also needs room to be sorted or rounded.
    sizes.clone().sum::<f64>() + 4.0 * sizes.fold(0.0, f64::max)
}

/// What a loop needs from outside. The vectors among it are made once, before the loop, so they become kept.
fn stored_before(
    graph: &Graph,
    repeat: NodeId,
    body: Scope,
    operands: &[Vec<NodeId>],
    roles: &mut [Role],
) -> Vec<NodeId> {
    let inside = graph.ids().filter(|&id| graph[id].scope == body);
    let nexts = inside.clone().filter(|&id| matches!(graph[id].op, Op::Next(_)));
    let slots: BTreeSet<_> = nexts.filter_map(|id| graph[id].op.slot()).collect();
    let enters =
        graph.ids().filter(|&id| matches!(graph[id].op, Op::Enter(slot) if slots.contains(&slot)));
    let used = inside.chain([repeat]).flat_map(|id| operands[id].iter().copied());
    let mut pending = used.filter(|&id| graph[id].scope != body).chain(enters).collect_vec();
    let mut seen = BTreeSet::new();
    while let Some(id) = pending.pop() {
        let is_vector = matches!(graph[id].kind, Kind::PerRow | Kind::PerColumn);
        let is_free = matches!(
            graph[id].op,
            Op::Input(_) | Op::PerTensor(_) | Op::Spread | Op::Index | Op::Scatter
        );
        if roles[id] == Role::Inline && is_vector && !is_free {
            roles[id] = Role::Kept;
        }
        if seen.insert(id) && roles[id] == Role::Inline {
            pending.extend(&operands[id]);
        }
    }
    seen.into_iter().filter(|&id| roles[id] != Role::Inline).collect()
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
