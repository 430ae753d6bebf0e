//! Writes graph nodes back as the language would spell them.

use itertools::Itertools;

use crate::{
    Binary, Graph, NodeId, Op, PlanNode, Unary, WithinRow,
    language::uri,
    operators::{COMPARISON, NEGATION, NOT},
};

/// Operations in one expression, past which the rest is left out.
const MOST_OPERATIONS: usize = 16;
const ATOM: u8 = u8::MAX;

impl Graph {
    /// A node's name, or else its expression.
    pub fn label(&self, id: NodeId) -> String {
        Speller { graph: self, operations_left: MOST_OPERATIONS }.operand(id, 0)
    }

    /// A node's label, after its file and line if it has them.
    pub fn placed_label(&self, id: NodeId) -> String {
        self[id].place.iter().cloned().chain([self.label(id)]).join(": ")
    }

    /// A node's expression, after its name if it has one.
    pub(super) fn definition(&self, id: NodeId) -> String {
        let (text, _) = Speller { graph: self, operations_left: MOST_OPERATIONS }.expression(id);
        match &self[id].name {
            Some(name) if matches!(self[id].op, Op::Next(_)) => format!("next {name} = {text}"),
            Some(name) if *name != text => format!("{name} = {text}"),
            _ => text,
        }
    }
}

impl PlanNode {
    /// The aggregates and the named values that it computes. Others appear inside these.
    pub(super) fn shown(&self, graph: &Graph) -> impl Iterator<Item = NodeId> {
        let is_shown = |&id: &NodeId| graph[id].op.is_aggregate() || graph[id].name.is_some();
        self.computes.iter().copied().filter(is_shown)
    }

    pub(super) fn definitions(&self, graph: &Graph) -> Vec<String> {
        self.shown(graph).map(|id| graph.definition(id)).collect()
    }
}

struct Speller<'g> {
    graph: &'g Graph,
    operations_left: usize,
}

impl Speller<'_> {
    /// In parentheses if it binds less tightly than `least`.
    fn operand(&mut self, id: NodeId, least: u8) -> String {
        if let Some(name) = &self.graph[id].name {
            return name.clone();
        }
        let (text, precedence) = self.expression(id);
        if precedence < least { format!("({text})") } else { text }
    }

    fn expression(&mut self, id: NodeId) -> (String, u8) {
        let (node, operands) = (&self.graph[id], self.graph.operands(id).collect_vec());
        if self.operations_left == 0 && !operands.is_empty() {
            return ("...".into(), ATOM);
        }
        self.operations_left -= usize::from(!operands.is_empty());
        match (&node.op, &operands[..]) {
            (Op::Constant(number), _) => {
                (number.to_string(), if number.get() < 0.0 { NEGATION } else { ATOM })
            }
            (Op::Spread | Op::Output(_) | Op::Enter(_) | Op::Next(_) | Op::Until, &[value])
                if self.graph[value].name.is_none() =>
            {
                self.expression(value)
            }
            (Op::Spread | Op::Output(_) | Op::Enter(_) | Op::Next(_) | Op::Until, &[value]) => {
                (self.operand(value, 0), ATOM)
            }
            (Op::Unary(Unary::Negate), &[x]) => {
                (format!("-{}", self.operand(x, NEGATION)), NEGATION)
            }
            (Op::Unary(Unary::Not), &[x]) => (format!("not {}", self.operand(x, NOT)), NOT),
            (Op::Unary(op), _) => self.call(op.name(), &operands, &[]),
            (&Op::Binary(op), &[left, right]) => self.binary(op, left, right),
            (Op::Where, _) => self.call("where", &operands, &[]),
            (Op::ShiftScale, &[x, shift, scale]) => {
                let (difference, _) = self.binary(Binary::Subtract, x, shift);
                (format!("({difference}) * {}", self.operand(scale, NEGATION)), NEGATION - 1)
            }
            (Op::WithinRow(WithinRow::Sum), [_, _]) => self.call("dot", &operands, &[]),
            (Op::WithinRow(op), &[x, center]) => {
                (format!("{}({})", op.name(), self.binary(Binary::Subtract, x, center).0), ATOM)
            }
            (Op::WithinRow(op), _) => self.call(op.name(), &operands, &[]),
            (Op::AlongExtra(op), _) => self.call(op.name(), &operands, &[]),
            (Op::Pairs(op), _) => self.call(op.name(), &operands, &[]),
            (Op::Rank, _) => self.call("row_rank", &operands, &["then"][..operands.len() - 1]),
            (Op::Gather | Op::Scatter, _) => self.call("transpose", &operands, &[]),
            (Op::Random, _) => self.call("random", &operands, &["seed", "round"]),
            (Op::PerTensor(_), _) => ("per tensor".into(), ATOM),
            (Op::Kth { ranks, .. }, &[x]) => match ranks[..] {
                [rank] => (format!("row_kth({}, {})", self.operand(x, 0), rank + 1), ATOM),
                _ => (format!("tensor_kth({}, ...)", self.operand(x, 0)), ATOM),
            },
            (Op::Expand, &[each]) => (self.operand(each, 0), ATOM),
            (Op::Index, _) => ("index".into(), ATOM),
            (Op::Iteration, _) => ("iteration".into(), ATOM),
            (Op::Repeat(_), _) => (format!("repeat {}", self.operand(operands[0], 0)), ATOM),
            (Op::AcrossRows { uri, is_weighted, is_grouped, parameters }, _) => {
                let names =
                    is_weighted.then_some("weights").into_iter().chain(is_grouped.then_some("by"));
                let names = names.chain(parameters.iter().map(String::as_str)).collect_vec();
                match uri.strip_prefix(uri::PREFIX) {
                    _ if uri == uri::WEIGHTED_MEAN && *is_weighted => {
                        self.call("mean", &operands, &names)
                    }
                    Some(name) => self.call(name, &operands, &names),
                    None => {
                        let (arguments, _) = self.call("", &operands, &names);
                        (format!("aggregate({uri:?}, {}", &arguments[1..]), ATOM)
                    }
                }
            }
            (Op::Check { is_required, .. }, _) => {
                self.call(if *is_required { "require" } else { "warn" }, &operands[..1], &[])
            }
            (Op::Guard, _) => self.call("give_up_rewrite_if", &operands, &[]),
            _ => (node.name.clone().unwrap_or_default(), ATOM),
        }
    }

    fn binary(&mut self, op: Binary, left: NodeId, right: NodeId) -> (String, u8) {
        let Some(precedence) = op.precedence() else {
            return self.call(op.name(), &[left, right], &[]);
        };
        let binds_left = op != Binary::Power && precedence != COMPARISON;
        let left = self.operand(left, precedence + u8::from(!binds_left));
        (format!("{left} {} {}", op.name(), self.operand(right, precedence + 1)), precedence)
    }

    /// The last operands get `names`.
    fn call(&mut self, function: &str, operands: &[NodeId], names: &[&str]) -> (String, u8) {
        let unnamed = operands.len() - names.len();
        let mut arguments =
            operands.iter().enumerate().map(|(at, &id)| match at.checked_sub(unnamed) {
                None => self.operand(id, 0),
                Some(at) => format!("{} = {}", names[at], self.operand(id, 0)),
            });
        (format!("{function}({})", arguments.join(", ")), ATOM)
    }
}
