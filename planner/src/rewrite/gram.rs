//! Finds the values of loops that are linear combinations of a stack's rows, carries their weights
//! in their place, and computes their norms and products from the products of the rows.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    algebra::{Algebra, Combination, FIRST_ANCHOR, MEDIAN, ROWS, ShiftedRows},
    subject::Subject,
};
use crate::{
    Binary, Graph, Kind, NodeId, Op, Slot, Substitution, Unary,
    normalize::{Normalizer, Shape},
    reduction::names,
};

/// The most vectors, such as a base, that a combination may have beside the rows.
const MOST_ANCHORS: usize = 4;
/// Past this, a graph is not rewritten.
const MOST_ATTEMPTS: usize = 16;

/// A value that is linear in the rows of the stack.
#[derive(Clone)]
enum Linear {
    Combination(Combination),
    Rows(ShiftedRows),
}

/// What the attempts so far have found.
#[derive(Clone, Default, PartialEq)]
struct Findings {
    anchors: Vec<NodeId>,
    /// The slots whose values are not combinations.
    plain_slots: BTreeSet<Slot>,
}

enum Attempt {
    Rewritten(Graph),
    /// It found more than it started with, so the next attempt must start from this.
    Found(Findings),
}

/// For each node of the old graph, its node in the new one, once it has one.
struct NewNodes(Vec<Option<NodeId>>);

impl NewNodes {
    fn of(&self, old: NodeId) -> NodeId {
        self.0[old].expect("operands are rewritten first")
    }

    fn set(&mut self, old: NodeId, new: NodeId) {
        self.0[old] = Some(new);
    }

    fn of_operands(&self, graph: &Graph, old: NodeId) -> Vec<NodeId> {
        graph.operands(old).map(|operand| self.of(operand)).collect()
    }
}

struct Rewriter<'g> {
    graph: &'g Graph,
    stack: NodeId,
    algebra: Algebra,
    new_nodes: NewNodes,
    /// For each old node, how it is linear in the rows, if it is.
    linear: Vec<Option<Linear>>,
    /// What explain calls each anchor.
    anchor_names: Vec<String>,
}

/// The Gram form, if that takes any scan out of a loop. With more rows than columns, the products of the rows
/// would be larger than the stack.
pub(super) fn apply(written: &Graph, stack: Subject) -> Option<Graph> {
    let scans = scans_in_loops(written);
    if scans == 0 || !stack.is_of_floats || stack.rows > stack.columns {
        return None;
    }
    let mut findings = Findings::default();
    for _ in 0..MOST_ATTEMPTS {
        match attempt(written, stack, &findings) {
            Attempt::Rewritten(graph) => return (scans_in_loops(&graph) < scans).then_some(graph),
            Attempt::Found(more) => findings = more,
        }
    }
    None
}

fn scans_in_loops(graph: &Graph) -> usize {
    let scans = |id| graph.operands(id).take(1).any(|values| graph[values].kind == Kind::Stack);
    graph
        .ids()
        .filter(|&id| graph[id].scope != 0 && graph[id].op.is_aggregate() && scans(id))
        .count()
}

/// For each node, whether it is in a loop or depends on one.
fn needs_loop(graph: &Graph) -> Vec<bool> {
    let mut needs_loop = Vec::new();
    for id in graph.ids() {
        let is_of_loop = graph[id].op.slot().is_some() || matches!(graph[id].op, Op::Repeat(_));
        needs_loop.push(
            is_of_loop || graph[id].scope != 0 || graph.operands(id).any(|it| needs_loop[it]),
        );
    }
    needs_loop
}

/// For each node, whether it is in a loop or reaches one through values with columns.
fn feeds_loop(graph: &Graph) -> Vec<bool> {
    let mut feeds_loop = vec![false; graph.ids().len()];
    for id in graph.ids().rev() {
        feeds_loop[id] |= graph[id].scope != 0 || graph[id].op.slot().is_some();
        let passes_on = feeds_loop[id] && (graph[id].kind.has_columns() || graph[id].scope != 0);
        if passes_on {
            for operand in graph.operands(id) {
                feeds_loop[operand] = true;
            }
        }
    }
    feeds_loop
}

fn attempt(graph: &Graph, stack: Subject, findings: &Findings) -> Attempt {
    let needs_loop = needs_loop(graph);
    let feeds_loop = feeds_loop(graph);
    let mut rewriter = Rewriter::new(graph, stack, &findings.anchors, &needs_loop);
    let mut later = findings.clone();
    for id in graph.ids() {
        let node = &graph[id];
        let is_vector = node.kind == Kind::PerColumn && node.extra.is_none();
        if let Some(slot) = node.op.slot()
            && is_vector
            && !findings.plain_slots.contains(&slot)
        {
            if rewriter.slot(id, slot).is_none() {
                later.plain_slots.insert(slot);
            }
            continue;
        }
        if let Some(at) = findings.anchors.iter().position(|&anchor| anchor == id) {
            let weights = rewriter.algebra.basis(&[MEDIAN, FIRST_ANCHOR + at]);
            rewriter.linear[id] = Some(Linear::Combination(weights));
        } else if feeds_loop[id] {
            rewriter.linear[id] = rewriter.linear_of(id);
        }
        let is_anchor =
            is_vector && feeds_loop[id] && !needs_loop[id] && rewriter.linear[id].is_none();
        if is_anchor && later == *findings && later.anchors.len() < MOST_ANCHORS {
            // What follows is likely to change with this anchor.
            later.anchors.push(id);
            return Attempt::Found(later);
        }
        rewriter.value(id);
    }
    if later == *findings { Attempt::Rewritten(rewriter.finish()) } else { Attempt::Found(later) }
}

impl<'g> Rewriter<'g> {
    /// Starts the new graph with what needs no loop, so that every anchor is there for every slot.
    fn new(graph: &'g Graph, stack: Subject, anchors: &[NodeId], needs_loop: &[bool]) -> Self {
        let mut to = Normalizer::default();
        let mut new_nodes = NewNodes(vec![None; graph.ids().len()]);
        for id in graph.ids().filter(|&id| !needs_loop[id]) {
            let copy = to.copy(&graph[id], new_nodes.of_operands(graph, id));
            new_nodes.set(id, copy);
            if let Some(name) = &graph[id].name {
                to.graph.name(copy, name);
            }
        }
        let anchors = anchors.iter().map(|&id| new_nodes.of(id)).collect_vec();
        let mut anchor_names = Vec::new();
        for (&anchor, number) in anchors.iter().zip(1..) {
            to.graph.name(anchor, &format!("anchor{number}"));
            anchor_names.extend(to.graph[anchor].name.clone());
        }
        let algebra = Algebra::new(to, new_nodes.of(stack.node), stack.rows, &anchors);
        let linear = vec![None; graph.ids().len()];
        Self { graph, stack: stack.node, algebra, new_nodes, linear, anchor_names }
    }

    /// Adds a node to the new graph: from the Gram matrix if it is a product in a loop, and otherwise as it is.
    fn value(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let product = if node.scope == 0 { None } else { self.product(id) };
        let to = &mut self.algebra.to;
        let new = match product {
            Some(product) => to.spread(product, Shape::plain(node.kind)),
            None => to.copy(node, self.new_nodes.of_operands(self.graph, id)),
        };
        to.annotate(new, node.name.as_deref(), node.place.as_deref());
        self.new_nodes.set(id, new);
    }

    /// Guards each combination that leaves an outermost loop.
    fn finish(mut self) -> Graph {
        for id in self.graph.ids() {
            if matches!(self.graph[id].op, Op::Exit(_))
                && self.graph[id].scope == 0
                && let Some(Linear::Combination(weights)) = &self.linear[id]
            {
                self.algebra.guard(weights);
            }
        }
        let is_combination =
            |&id: &NodeId| matches!(self.graph[id].op, Op::Carried(_)) && self.linear[id].is_some();
        let variables = self.graph.ids().filter(is_combination);
        let names = variables.filter_map(|id| self.graph[id].name.as_deref()).unique();
        let substitutions = names.map(|name| self.substitution(name)).collect();
        let mut graph = self.algebra.to.finish();
        graph.substitutions = substitutions;
        graph
    }

    /// What explain calls the weight at this position of a variable's combination.
    fn name_of_weight(&self, variable: &str, position: usize) -> String {
        match position {
            ROWS => format!("{variable}.rows"),
            MEDIAN => format!("{variable}.median"),
            _ => format!("{variable}.{}", self.anchor_names[position - FIRST_ANCHOR]),
        }
    }

    fn substitution(&self, variable: &str) -> Substitution {
        let stack = self.graph[self.stack].name.as_deref().unwrap_or_default();
        let weight = |position| self.name_of_weight(variable, position);
        let median = format!("median({stack})");
        let mut formula =
            format!("sum(({stack} - {median}) * {}) + {median} * {}", weight(ROWS), weight(MEDIAN));
        for (anchor, position) in self.anchor_names.iter().zip(FIRST_ANCHOR..) {
            formula += &format!(" + ({anchor} - {median}) * {}", weight(position));
        }
        Substitution { variable: variable.into(), formula }
    }

    fn combination(&mut self, id: NodeId) -> Option<Combination> {
        match &self.linear[id] {
            Some(Linear::Combination(weights)) => Some(weights.clone()),
            _ if self.graph.constant(id) == Some(0.0) => Some(self.algebra.basis(&[])),
            _ => None,
        }
    }

    /// Replaces a node of a slot by one for each weight. Fails for a value that has no weights.
    fn slot(&mut self, id: NodeId, slot: Slot) -> Option<()> {
        let graph = self.graph;
        let node = &graph[id];
        let operand = graph.operands(id).next();
        let stored = match node.op {
            Op::Enter(_) | Op::Next(_) => Some(self.combination(operand?)?),
            _ => None,
        };
        let op_of_slot: fn(Slot) -> Op = match node.op {
            Op::Enter(_) => Op::Enter,
            Op::Next(_) => Op::Next,
            Op::Carried(_) => Op::Carried,
            _ => Op::Exit,
        };
        // The new slots follow the old ones, with room for the longest combination for each of those.
        let old_slots = graph.ids().filter_map(|id| graph[id].op.slot()).max()? + 1;
        let first_slot = old_slots + slot * (FIRST_ANCHOR + MOST_ANCHORS);
        let mut weights = self.algebra.basis(&[]);
        for (at, weight) in weights.iter_mut().enumerate() {
            let operands = match &stored {
                Some(stored) => vec![stored[at]],
                None => self.new_nodes.of_operands(graph, id),
            };
            let shape = if at == ROWS { Shape::PER_ROW } else { Shape::SCALAR };
            let op = op_of_slot(first_slot + at);
            *weight = self.algebra.to.shaped(op, operands, shape, node.scope);
            if let Some(variable) = &node.name {
                let name = self.name_of_weight(variable, at);
                self.algebra.to.graph.name(*weight, &name);
            }
        }
        if stored.is_none() {
            let value = self.algebra.written_out(&weights);
            if let Some(name) = &node.name {
                self.algebra.to.graph.name(value, name);
            }
            self.new_nodes.set(id, value);
            self.linear[id] = Some(Linear::Combination(weights));
        }
        Some(())
    }

    /// How a node is linear in the rows, given how its operands are.
    fn linear_of(&mut self, id: NodeId) -> Option<Linear> {
        let graph = self.graph;
        let operands = self.graph.operands(id).collect_vec();
        match (&graph[id].op, &operands[..]) {
            _ if !graph[id].kind.has_columns() || graph[id].extra.is_some() => None,
            _ if id == self.stack => Some(Linear::Rows(ShiftedRows {
                scale: None,
                shift: self.algebra.basis(&[MEDIAN]),
            })),
            (&Op::Binary(op @ (Binary::Add | Binary::Subtract)), &[left, right]) => {
                self.shifted(op, left, right)
            }
            (Op::Binary(Binary::Multiply), &[factor, value])
                if !graph[factor].kind.has_columns() =>
            {
                self.scaled(Binary::Multiply, self.linear[value].clone()?, factor)
            }
            (&Op::Binary(op @ (Binary::Multiply | Binary::Divide)), &[value, factor]) => {
                self.scaled(op, self.linear[value].clone()?, factor)
            }
            (Op::ShiftScale, &[rows, shift, factor]) => {
                let shifted = self.shifted(Binary::Subtract, rows, shift)?;
                self.scaled(Binary::Multiply, shifted, factor)
            }
            (Op::Unary(Unary::Negate), &[value]) => Some(self.negated(self.linear[value].clone()?)),
            (Op::Where, &[condition, yes, no]) if graph[condition].kind == Kind::Scalar => {
                let yes = self.combination(yes)?;
                let no = self.combination(no)?;
                let condition = self.new_nodes.of(condition);
                let choose = |(yes, no)| self.algebra.to.add(Op::Where, vec![condition, yes, no]);
                Some(Linear::Combination(yes.into_iter().zip(no).map(choose).collect()))
            }
            (op @ Op::AcrossRows { .. }, &[values, ..]) => {
                let Linear::Rows(rows) = self.linear[values].clone()? else { return None };
                let weights = graph.weights(id).map(|weights| self.new_nodes.of(weights));
                self.algebra.aggregate(op, &rows, weights).map(Linear::Combination)
            }
            _ => None,
        }
    }

    fn shifted(&mut self, op: Binary, left: NodeId, right: NodeId) -> Option<Linear> {
        if self.graph[right].kind == Kind::Stack && self.graph[left].kind != Kind::Stack {
            let swapped = self.shifted(op, right, left)?;
            return Some(if op == Binary::Add { swapped } else { self.negated(swapped) });
        }
        let by = self.combination(right)?;
        Some(match self.linear[left].clone() {
            Some(Linear::Rows(ShiftedRows { scale: None, shift })) => Linear::Rows(ShiftedRows {
                scale: None,
                shift: self.algebra.combine(op, &shift, &by),
            }),
            _ => {
                let left = self.combination(left)?;
                Linear::Combination(self.algebra.combine(op, &left, &by))
            }
        })
    }

    fn scaled(&mut self, op: Binary, value: Linear, factor: NodeId) -> Option<Linear> {
        match (&value, self.graph[factor].kind) {
            (_, Kind::Scalar) | (Linear::Rows(_), Kind::PerRow) => {
                Some(self.times(op, value, self.new_nodes.of(factor)))
            }
            _ => None,
        }
    }

    fn negated(&mut self, value: Linear) -> Linear {
        let minus_one = self.algebra.to.constant(-1.0);
        self.times(Binary::Multiply, value, minus_one)
    }

    fn times(&mut self, op: Binary, value: Linear, factor: NodeId) -> Linear {
        match value {
            Linear::Combination(weights) => {
                Linear::Combination(self.algebra.scale(op, &weights, factor))
            }
            Linear::Rows(rows) => {
                let scale = self.algebra.scale_of(&rows);
                Linear::Rows(ShiftedRows {
                    scale: Some(self.algebra.apply(op, scale, factor)),
                    ..rows
                })
            }
        }
    }

    /// A norm or a product within rows, from the Gram matrix.
    fn product(&mut self, id: NodeId) -> Option<NodeId> {
        let graph = self.graph;
        let operands = graph.operands(id).collect_vec();
        match (&graph[id].op, &operands[..]) {
            (op, &[value]) if op.reduces_rows_by(names::NORM) => {
                Some(self.norm(self.linear[value].clone()?))
            }
            (op, &[rows, center]) if op.reduces_rows_by(names::NORM) => {
                let differences = self.shifted(Binary::Subtract, rows, center)?;
                Some(self.norm(differences))
            }
            (op, &[terms])
                if op.reduces_rows_by(names::SUM)
                    && graph[terms].op == Op::Binary(Binary::Multiply) =>
            {
                let (left, right) = graph.operands(terms).collect_tuple()?;
                self.dot(left, right)
            }
            (op, &[left, right]) if op.reduces_rows_by(names::SUM) => self.dot(left, right),
            _ => None,
        }
    }

    fn dot(&mut self, left: NodeId, right: NodeId) -> Option<NodeId> {
        let product = self.inner(self.linear[left].clone()?, self.linear[right].clone()?);
        Some(if left == right { self.not_negative(product) } else { product })
    }

    fn norm(&mut self, mut of: Linear) -> NodeId {
        // The scale is not squared, which could overflow where the norm does not.
        let scale = match &mut of {
            Linear::Rows(rows) => rows.scale.take(),
            Linear::Combination(_) => None,
        };
        let square = self.inner(of.clone(), of);
        let square = self.not_negative(square);
        let norm = self.algebra.to.add(Op::Unary(Unary::Sqrt), vec![square]);
        let Some(scale) = scale else { return norm };
        let size = self.algebra.to.add(Op::Unary(Unary::Abs), vec![scale]);
        self.algebra.apply(Binary::Multiply, norm, size)
    }

    fn not_negative(&mut self, square: NodeId) -> NodeId {
        let zero = self.algebra.to.constant(0.0);
        self.algebra.apply(Binary::Maximum, square, zero)
    }

    fn inner(&mut self, left: Linear, right: Linear) -> NodeId {
        let algebra = &mut self.algebra;
        match (left, right) {
            (Linear::Combination(left), Linear::Combination(right)) => {
                algebra.product(&left, &right)
            }
            (Linear::Rows(rows), Linear::Combination(weights))
            | (Linear::Combination(weights), Linear::Rows(rows)) => {
                algebra.products(&rows, &weights)
            }
            (Linear::Rows(left), Linear::Rows(right)) => {
                let mut products = algebra.unscaled_products(&left, &right);
                for scale in left.scale.into_iter().chain(right.scale) {
                    products = algebra.apply(Binary::Multiply, products, scale);
                }
                products
            }
        }
    }
}
