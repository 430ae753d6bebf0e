//! Finds the values of loops that are linear combinations of a stack's rows, carries their weights
//! in their place, and computes their norms and products from the products of the rows.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    Subject,
    algebra::{Algebra, Combination, Rows},
};
use crate::{Binary, Graph, Kind, Node, NodeId, Op, Slot, Unary, WithinRow, normalize::Normalizer};

pub(super) const DESCRIPTION: &str =
    "the Gram form, in which loops work on the products of the rows with each other";

/// The most vectors, such as a base, that a combination may have beside the rows.
const MOST_ANCHORS: usize = 4;
/// Past this, a graph is not rewritten.
const MOST_ATTEMPTS: usize = 16;

#[derive(Clone)]
enum Form {
    Combination(Combination),
    Rows(Rows),
}

/// What the attempts so far have found.
#[derive(Clone, Default, PartialEq)]
struct Findings {
    anchors: Vec<NodeId>,
    /// The slots whose values are not combinations.
    plain_slots: BTreeSet<Slot>,
}

struct Rewriter<'g> {
    graph: &'g Graph,
    stack: NodeId,
    algebra: Algebra,
    /// For each old node, its value in the new graph, and its form if it has one.
    values: Vec<NodeId>,
    forms: Vec<Option<Form>>,
}

/// The Gram form, if that takes any scan out of a loop. With more rows than columns, the products of the rows
/// would be larger than the stack.
pub(super) fn apply(written: &Graph, stack: Subject) -> Option<Graph> {
    let (scans, mut findings) = (scans_in_loops(written), Findings::default());
    if scans == 0 || !stack.is_of_floats || stack.rows > stack.columns {
        return None;
    }
    for _ in 0..MOST_ATTEMPTS {
        let (graph, later) = attempt(written, stack.node, stack.rows, &findings);
        if later == findings {
            return (scans_in_loops(&graph) < scans).then_some(graph);
        }
        findings = later;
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

fn copy(graph: &Graph, id: NodeId, values: &[NodeId], to: &mut Normalizer) -> NodeId {
    let Node { ref op, kind, extra, domain, scope, .. } = graph[id];
    let operands = graph.operands(id).map(|operand| values[operand]).collect();
    to.intern((op.clone(), operands, (kind, extra), domain, scope))
}

fn attempt(graph: &Graph, stack: NodeId, rows: u64, findings: &Findings) -> (Graph, Findings) {
    let (mut to, mut later) = (Normalizer::default(), findings.clone());
    // What needs no loop comes first, so that every anchor is there for every slot.
    let (mut values, mut needs_loop) = (vec![0; graph.ids().len()], Vec::new());
    for id in graph.ids() {
        let is_of_loop = graph[id].op.slot().is_some() || matches!(graph[id].op, Op::Repeat(_));
        needs_loop.push(
            is_of_loop || graph[id].scope != 0 || graph.operands(id).any(|it| needs_loop[it]),
        );
        if !needs_loop[id] {
            values[id] = copy(graph, id, &values, &mut to);
            graph[id].name.iter().for_each(|name| to.graph.name(values[id], name));
        }
    }
    let mut feeds_loop = vec![false; values.len()];
    for id in graph.ids().rev() {
        feeds_loop[id] |= graph[id].scope != 0 || graph[id].op.slot().is_some();
        let passes_on = feeds_loop[id] && (graph[id].kind.has_columns() || graph[id].scope != 0);
        graph.operands(id).for_each(|operand| feeds_loop[operand] |= passes_on);
    }
    let anchors = findings.anchors.iter().map(|&id| values[id]).collect_vec();
    let algebra = Algebra::new(to, values[stack], rows, &anchors);
    let mut rewriter = Rewriter { graph, stack, algebra, forms: vec![None; values.len()], values };
    for id in graph.ids() {
        let node = &graph[id];
        let is_vector = node.kind == Kind::PerColumn && node.extra.is_none();
        let slot = node.op.slot().filter(|slot| is_vector && !findings.plain_slots.contains(slot));
        if let Some(slot) = slot {
            later.plain_slots.extend(rewriter.slot(id, slot).is_none().then_some(slot));
            continue;
        }
        rewriter.forms[id] = match findings.anchors.iter().position(|&anchor| anchor == id) {
            Some(at) => Some(Form::Combination(rewriter.algebra.basis(&[1, 2 + at]))),
            None => feeds_loop[id].then(|| rewriter.form(id)).flatten(),
        };
        let is_anchor =
            is_vector && feeds_loop[id] && !needs_loop[id] && rewriter.forms[id].is_none();
        if is_anchor && later == *findings && later.anchors.len() < MOST_ANCHORS {
            // What follows is likely to change with this anchor.
            later.anchors.push(id);
            return (Graph::default(), later);
        }
        let product = (node.scope != 0).then(|| rewriter.product(id)).flatten();
        let Rewriter { algebra: Algebra { to, .. }, values, .. } = &mut rewriter;
        values[id] = match product {
            Some(product) => to.spread(product, (node.kind, None)),
            None => copy(graph, id, values, to),
        };
        if to.graph.constant(values[id]).is_none() {
            node.name.iter().for_each(|name| to.graph.name(values[id], name));
            node.place.iter().for_each(|place| to.graph.locate(values[id], place));
        }
    }
    for id in graph.ids().filter(|&id| matches!(graph[id].op, Op::Exit(_)) && graph[id].scope == 0)
    {
        if let Some(Form::Combination(weights)) = &rewriter.forms[id] {
            rewriter.algebra.guard(weights);
        }
    }
    (rewriter.algebra.to.finish(), later)
}

impl Rewriter<'_> {
    fn combination(&mut self, id: NodeId) -> Option<Combination> {
        match &self.forms[id] {
            Some(Form::Combination(weights)) => Some(weights.clone()),
            _ => (self.graph.constant(id) == Some(0.0)).then(|| self.algebra.basis(&[])),
        }
    }

    /// Replaces a node of a slot by one for each weight. Fails for a value that has no weights.
    fn slot(&mut self, id: NodeId, slot: Slot) -> Option<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let operand = graph.operands(id).next();
        let (make, given): (fn(Slot) -> Op, _) = match node.op {
            Op::Enter(_) => (Op::Enter, Some(self.combination(operand?)?)),
            Op::Next(_) => (Op::Next, Some(self.combination(operand?)?)),
            Op::Carried(_) => (Op::Carried, None),
            _ => (Op::Exit, None),
        };
        let first =
            graph.ids().filter_map(|id| graph[id].op.slot()).max()? + 1 + slot * (2 + MOST_ANCHORS);
        let mut weights = self.algebra.basis(&[]);
        for (at, weight) in weights.iter_mut().enumerate() {
            let operand =
                given.as_ref().map(|given| given[at]).or(operand.map(|it| self.values[it]));
            let (kind, of) = match at {
                0 => (Kind::PerRow, "rows".into()),
                1 => (Kind::Scalar, "median".into()),
                _ => (Kind::Scalar, format!("anchor{}", at - 1)),
            };
            let to = &mut self.algebra.to;
            *weight = to.shaped(
                make(first + at),
                operand.into_iter().collect(),
                (kind, None),
                node.scope,
            );
            node.name.iter().for_each(|name| to.graph.name(*weight, &format!("{name}.{of}")));
        }
        if given.is_none() {
            self.values[id] = self.algebra.written_out(&weights);
            node.name.iter().for_each(|name| self.algebra.to.graph.name(self.values[id], name));
            self.forms[id] = Some(Form::Combination(weights));
        }
        Some(())
    }

    fn form(&mut self, id: NodeId) -> Option<Form> {
        let (graph, operands) = (self.graph, self.graph.operands(id).collect_vec());
        match (&graph[id].op, &operands[..]) {
            _ if !graph[id].kind.has_columns() || graph[id].extra.is_some() => None,
            _ if id == self.stack => {
                Some(Form::Rows(Rows { scale: None, shift: self.algebra.basis(&[1]) }))
            }
            (&Op::Binary(op @ (Binary::Add | Binary::Subtract)), &[left, right]) => {
                self.shifted(op, left, right)
            }
            (Op::Binary(Binary::Multiply), &[factor, value])
                if !graph[factor].kind.has_columns() =>
            {
                self.scaled(Binary::Multiply, self.forms[value].clone()?, factor)
            }
            (&Op::Binary(op @ (Binary::Multiply | Binary::Divide)), &[value, factor]) => {
                self.scaled(op, self.forms[value].clone()?, factor)
            }
            (Op::ShiftScale, &[rows, shift, factor]) => {
                let shifted = self.shifted(Binary::Subtract, rows, shift)?;
                self.scaled(Binary::Multiply, shifted, factor)
            }
            (Op::Unary(Unary::Negate), &[value]) => Some(self.negated(self.forms[value].clone()?)),
            (Op::Where, &[condition, yes, no]) if graph[condition].kind == Kind::Scalar => {
                let pairs = self.combination(yes)?.into_iter().zip(self.combination(no)?);
                let choose = |(yes, no)| {
                    self.algebra.to.add(Op::Where, vec![self.values[condition], yes, no])
                };
                Some(Form::Combination(pairs.map(choose).collect()))
            }
            (op @ Op::AcrossRows { .. }, &[values, ..]) => {
                let Form::Rows(rows) = self.forms[values].clone()? else { return None };
                let weights = graph.weights(id).map(|weights| self.values[weights]);
                self.algebra.aggregate(op, &rows, weights).map(Form::Combination)
            }
            _ => None,
        }
    }

    fn shifted(&mut self, op: Binary, left: NodeId, right: NodeId) -> Option<Form> {
        if self.graph[right].kind == Kind::Stack && self.graph[left].kind != Kind::Stack {
            let swapped = self.shifted(op, right, left)?;
            return Some(if op == Binary::Add { swapped } else { self.negated(swapped) });
        }
        let by = self.combination(right)?;
        Some(match self.forms[left].clone() {
            Some(Form::Rows(Rows { scale: None, shift })) => {
                Form::Rows(Rows { scale: None, shift: self.algebra.combine(op, &shift, &by) })
            }
            _ => {
                let left = self.combination(left)?;
                Form::Combination(self.algebra.combine(op, &left, &by))
            }
        })
    }

    fn scaled(&mut self, op: Binary, form: Form, factor: NodeId) -> Option<Form> {
        match (&form, self.graph[factor].kind) {
            (_, Kind::Scalar) | (Form::Rows(_), Kind::PerRow) => {
                Some(self.times(op, form, self.values[factor]))
            }
            _ => None,
        }
    }

    fn negated(&mut self, form: Form) -> Form {
        let minus_one = self.algebra.to.constant(-1.0);
        self.times(Binary::Multiply, form, minus_one)
    }

    fn times(&mut self, op: Binary, form: Form, factor: NodeId) -> Form {
        match form {
            Form::Combination(weights) => {
                Form::Combination(self.algebra.scale(op, &weights, factor))
            }
            Form::Rows(rows) => {
                let scale = self.algebra.scale_of(&rows);
                Form::Rows(Rows { scale: Some(self.algebra.apply(op, scale, factor)), ..rows })
            }
        }
    }

    /// A norm or a product within rows, from the Gram matrix.
    fn product(&mut self, id: NodeId) -> Option<NodeId> {
        let (graph, mut operands) = (self.graph, self.graph.operands(id).collect_vec());
        let of = match (&graph[id].op, &operands[..]) {
            (Op::WithinRow(WithinRow::Norm), &[value]) => self.forms[value].clone()?,
            (Op::WithinRow(WithinRow::Norm), &[rows, center]) => {
                self.shifted(Binary::Subtract, rows, center)?
            }
            (Op::WithinRow(WithinRow::Sum), _) => {
                if let [terms] = operands[..]
                    && graph[terms].op == Op::Binary(Binary::Multiply)
                {
                    operands = graph.operands(terms).collect();
                }
                let (&left, &right) = operands.iter().collect_tuple()?;
                let product = self.inner(self.forms[left].clone()?, self.forms[right].clone()?);
                return Some(if left == right { self.not_negative(product) } else { product });
            }
            _ => return None,
        };
        // The scale is not squared, which could overflow where the norm does not.
        let (unscaled, scale) = match of {
            Form::Rows(rows) => (Form::Rows(Rows { scale: None, ..rows.clone() }), rows.scale),
            combination => (combination, None),
        };
        let square = self.inner(unscaled.clone(), unscaled);
        let square = self.not_negative(square);
        let norm = self.algebra.to.add(Op::Unary(Unary::Sqrt), vec![square]);
        let size = scale.map(|scale| self.algebra.to.add(Op::Unary(Unary::Abs), vec![scale]));
        Some(size.map_or(norm, |size| self.algebra.apply(Binary::Multiply, norm, size)))
    }

    fn not_negative(&mut self, square: NodeId) -> NodeId {
        let zero = self.algebra.to.constant(0.0);
        self.algebra.apply(Binary::Maximum, square, zero)
    }

    fn inner(&mut self, left: Form, right: Form) -> NodeId {
        let algebra = &mut self.algebra;
        match (left, right) {
            (Form::Combination(left), Form::Combination(right)) => algebra.product(&left, &right),
            (Form::Rows(rows), Form::Combination(weights))
            | (Form::Combination(weights), Form::Rows(rows)) => algebra.products(&rows, &weights),
            (Form::Rows(left), Form::Rows(right)) => {
                let products = algebra.unscaled_products(&left, &right);
                let scales = left.scale.into_iter().chain(right.scale);
                scales.fold(products, |product, scale| {
                    algebra.apply(Binary::Multiply, product, scale)
                })
            }
        }
    }
}
