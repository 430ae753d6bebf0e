//! Writes graph nodes back as the language would spell them.

use itertools::Itertools;

use crate::{
    Binary, Graph, NodeId, Op, PlanNode, TermKind, Unary,
    language::uri,
    operators::{COMPARISON, NEGATION, NOT},
    reduction::names,
};

/// Operations in one expression, past which the rest is left out.
const MOST_OPERATIONS: usize = 16;
/// The precedence of a name, a number or a call, which never needs parentheses.
const ATOM: u8 = u8::MAX;

impl Graph {
    /// A node's name, or else its expression.
    pub fn label(&self, id: NodeId) -> String {
        Speller { graph: self, operations_left: MOST_OPERATIONS }.operand(id, 0)
    }

    /// A node's label, after its file and line if it has them.
    pub fn placed_label(&self, id: NodeId) -> String {
        match &self[id].place {
            Some(place) => format!("{place}: {}", self.label(id)),
            None => self.label(id),
        }
    }

    /// A node's expression, after its name if it has one.
    pub(super) fn definition(&self, id: NodeId) -> String {
        let text = Speller { graph: self, operations_left: MOST_OPERATIONS }.expression(id).text;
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

/// An expression, and how tightly its outermost operator binds.
struct Spelling {
    text: String,
    precedence: u8,
}

fn atom(text: impl Into<String>) -> Spelling {
    Spelling { text: text.into(), precedence: ATOM }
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
        let Spelling { text, precedence } = self.expression(id);
        if precedence < least { format!("({text})") } else { text }
    }

    fn expression(&mut self, id: NodeId) -> Spelling {
        let node = &self.graph[id];
        let operands = self.graph.operands(id).collect_vec();
        if !operands.is_empty() {
            if self.operations_left == 0 {
                return atom("...");
            }
            self.operations_left -= 1;
        }
        match (&node.op, &operands[..]) {
            (Op::Constant(number), _) => {
                let precedence = if number.get() < 0.0 { NEGATION } else { ATOM };
                Spelling { text: number.to_string(), precedence }
            }
            (
                Op::Spread
                | Op::ScatterColumns
                | Op::Output(_)
                | Op::Enter(_)
                | Op::Next(_)
                | Op::Until,
                &[value],
            ) => match &self.graph[value].name {
                Some(name) => atom(name),
                None => self.expression(value),
            },
            (Op::Unary(Unary::Negate), &[x]) => self.prefixed("-", x, NEGATION),
            (Op::Unary(Unary::Not), &[x]) => self.prefixed("not ", x, NOT),
            (Op::Unary(op), _) => self.call(op.name(), &operands, &[]),
            (&Op::Binary(op), &[left, right]) => self.binary(op, left, right),
            (Op::Where, _) => self.call("where", &operands, &[]),
            (Op::ShiftScale, &[x, shift, scale]) => {
                let difference = self.binary(Binary::Subtract, x, shift).text;
                let text = format!("({difference}) * {}", self.operand(scale, NEGATION));
                Spelling { text, precedence: NEGATION - 1 }
            }
            (op, [_, _]) if op.reduces_rows_by(names::SUM) => self.call("dot", &operands, &[]),
            (Op::WithinRows(reduction), _) => match reduction.terms {
                TermKind::Fused(op) => {
                    let terms = self.binary(op, operands[0], operands[1]).text;
                    atom(format!("{}({terms})", reduction.function()))
                }
                _ => self.call(&reduction.function(), &operands, &[]),
            },
            (Op::AlongExtra(op), _) => self.call(op.name(), &operands, &[]),
            (Op::Rank, _) => self.call("row_rank", &operands, &["then"][..operands.len() - 1]),
            (Op::Gather | Op::Scatter, _) => self.call("transpose", &operands, &[]),
            (Op::GatherColumns, _) => self.call("whole", &operands, &[]),
            (Op::Product, _) => self.call("product", &operands, &[]),
            (Op::Dense(function), _) => self.call(function.name(), &operands, &[]),
            (Op::AcrossExtra { uri, is_weighted, parameters }, _) => self.aggregate(
                uri,
                is_weighted.then_some("weights").into_iter().collect(),
                parameters,
                &operands,
            ),
            (Op::Random, _) => self.call("random", &operands, &["seed", "round"]),
            (Op::Gaussian(_), _) => self.call("gaussian", &operands, &[]),
            (Op::PerTensor(_), _) => atom("per tensor"),
            (Op::List { numbers, .. }, _) => atom(format!("list of {}", numbers.len())),
            (Op::PerRow(_), _) => atom("per row"),
            (Op::UpTo, &[place]) => atom(format!("(place <= {})", self.operand(place, 0))),
            (Op::AlongLines(along), &[x]) => {
                atom(format!("{}({}, {})", along.function.name(), self.operand(x, 0), along.axis))
            }
            (Op::Expand, &[each]) => atom(self.operand(each, 0)),
            (Op::Index, _) => atom("index"),
            (Op::Iteration, _) => atom("iteration"),
            (Op::Repeat(_), _) => atom(format!("repeat {}", self.operand(operands[0], 0))),
            (Op::AcrossRows { uri, is_weighted, is_grouped, parameters }, _) => {
                let mut names = Vec::new();
                if *is_weighted {
                    names.push("weights");
                }
                if *is_grouped {
                    names.push("by");
                }
                self.aggregate(uri, names, parameters, &operands)
            }
            (Op::Check { is_required, .. }, _) => {
                self.call(if *is_required { "require" } else { "warn" }, &operands[..1], &[])
            }
            (Op::Guard, _) => self.call("give_up_rewrite_if", &operands, &[]),
            _ => atom(node.name.clone().unwrap_or_default()),
        }
    }

    /// `names` are those of the operands between the values and the parameters.
    fn aggregate<'n>(
        &mut self,
        uri: &str,
        mut names: Vec<&'n str>,
        parameters: &'n [String],
        operands: &[NodeId],
    ) -> Spelling {
        names.extend(parameters.iter().map(String::as_str));
        match (uri, uri.strip_prefix(uri::PREFIX)) {
            (uri::WEIGHTED_MEAN | uri::WEIGHTED_MEANS, _) => self.call("mean", operands, &names),
            (uri::WEIGHTED_SUMS, _) => self.call("sum", operands, &names),
            (_, Some(name)) => self.call(name, operands, &names),
            (_, None) => atom(format!("aggregate({uri:?}, {})", self.arguments(operands, &names))),
        }
    }

    fn prefixed(&mut self, operator: &str, operand: NodeId, precedence: u8) -> Spelling {
        Spelling { text: format!("{operator}{}", self.operand(operand, precedence)), precedence }
    }

    fn binary(&mut self, op: Binary, left: NodeId, right: NodeId) -> Spelling {
        let Some(precedence) = op.precedence() else {
            return self.call(op.name(), &[left, right], &[]);
        };
        let binds_left = op != Binary::Power && precedence != COMPARISON;
        let left = self.operand(left, if binds_left { precedence } else { precedence + 1 });
        let right = self.operand(right, precedence + 1);
        Spelling { text: format!("{left} {} {right}", op.name()), precedence }
    }

    fn call(&mut self, function: &str, operands: &[NodeId], names: &[&str]) -> Spelling {
        atom(format!("{function}({})", self.arguments(operands, names)))
    }

    /// The operands with commas between them. The last ones get `names`.
    fn arguments(&mut self, operands: &[NodeId], names: &[&str]) -> String {
        let (unnamed, named) = operands.split_at(operands.len() - names.len());
        let mut arguments = Vec::new();
        for &id in unnamed {
            arguments.push(self.operand(id, 0));
        }
        for (name, &id) in names.iter().zip(named) {
            arguments.push(format!("{name} = {}", self.operand(id, 0)));
        }
        arguments.join(", ")
    }
}
