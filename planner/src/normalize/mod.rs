//! Binds a program to a job's parameters, and normalizes it into a [`Graph`].
//!
//! What happens here always pays, so it is not costed: rules, common subexpressions, dead code.

mod constants;
mod fusion;
mod identities;
mod uniform_weights;

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::{
    Binary, Domain, Graph, Kind, Node, NodeId, Op,
    language::{Program, Question, Term, uri},
};

/// A rule looks at a node that is about to be added, and may give a simpler one in its place.
type Rule = fn(&Graph, &Op, &[NodeId]) -> Option<Simpler>;

const RULES: [Rule; 4] = [constants::fold, identities::remove, uniform_weights::drop, fusion::fuse];

enum Simpler {
    Existing(NodeId),
    New(Op, Vec<NodeId>),
}

/// How a job supplies an input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Binding {
    /// It does not.
    Absent,
    /// As one number for every place.
    Number(f64),
    /// As data.
    Data,
}

/// What a job tells a program. Inputs, parameters and outputs are in the order of declaration.
#[derive(Debug, Clone, Default)]
pub struct Bindings {
    /// How each input is supplied.
    pub inputs: Vec<Binding>,
    /// Each parameter that is given.
    pub parameters: Vec<Option<f64>>,
    /// Whether each output is wanted.
    pub outputs: Vec<bool>,
    /// The number of rows.
    pub rows: u64,
    /// The number of computed columns.
    pub columns: u64,
    /// The input whose integer tensors are carried, if it has any.
    pub carried: Option<usize>,
    /// For an input, a power of two that brings it near 1 wherever it is the weights of a mean.
    pub weight_scales: BTreeMap<usize, f64>,
}

/// Why a program cannot run with a job's inputs and parameters.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// An input without a default is needed.
    #[error("the input `{0}` is missing")]
    MissingInput(String),
    /// A parameter without a default is needed.
    #[error("the parameter `{0}` is missing")]
    MissingParameter(String),
    /// An aggregator's parameter, given with its place, depends on the data.
    #[error("{0} must be known before any data is read: a number, or made from parameters")]
    NotConstant(String),
    /// A `require` fails.
    #[error("{0}")]
    Requirement(String),
}

impl Program {
    /// The normalized graph for a job, and the warnings that need no data.
    pub fn bind(&self, bindings: &Bindings) -> Result<(Graph, Vec<String>), BindError> {
        let mut normalizer = Normalizer::default();
        let mut warnings = Vec::new();
        // Something missing is an error only if a goal turns out to need it.
        let mut nodes: Vec<Result<NodeId, BindError>> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let operands =
                term.operands.iter().map(|&operand| nodes[operand].clone()).collect_vec();
            let node = match &term.what {
                Err(question) => self.answer(*question, bindings).map(|n| normalizer.constant(n)),
                Ok(Op::Input(input)) => self.input(*input, bindings, &mut normalizer),
                Ok(Op::Output(output)) if !bindings.outputs[*output] => {
                    Ok(normalizer.constant(0.0))
                }
                Ok(Op::Output(output)) => {
                    let name = &self.outputs[*output].name;
                    let node = normalizer.output(*output, name, term.kind, operands[0].clone()?);
                    if let Some(stack) = bindings.carried.filter(|_| term.kind.has_columns()) {
                        let carried =
                            normalizer.carried(stack, &self.inputs[stack].name, term.kind);
                        normalizer.output(*output, name, term.kind, carried);
                    }
                    Ok(node)
                }
                Ok(op @ Op::Check { .. }) => Ok(normalizer.check(op, operands, &mut warnings)?),
                Ok(op) => self.operation(term, op, operands, bindings, &mut normalizer),
            };
            if let (Ok(node), Some(name)) = (&node, &term.name)
                && normalizer.graph.constant(*node).is_none()
            {
                normalizer.graph.name(*node, name);
            }
            nodes.push(node);
        }
        Ok((normalizer.graph.without_dead_code(), warnings))
    }

    fn answer(&self, question: Question, bindings: &Bindings) -> Result<f64, BindError> {
        Ok(match question {
            Question::Parameter(at) => (bindings.parameters[at].or(self.parameters[at].default))
                .ok_or_else(|| BindError::MissingParameter(self.parameters[at].name.clone()))?,
            Question::IsParameterGiven(at) => bindings.parameters[at].is_some().into(),
            Question::IsInputGiven(at) => (bindings.inputs[at] != Binding::Absent).into(),
            Question::Rows => bindings.rows as f64,
            Question::Size => bindings.columns as f64,
        })
    }

    fn input(
        &self,
        at: usize,
        bindings: &Bindings,
        to: &mut Normalizer,
    ) -> Result<NodeId, BindError> {
        let input = &self.inputs[at];
        match (bindings.inputs[at], input.default) {
            (Binding::Data, _) => {
                Ok(to.intern(Op::Input(at), vec![], input.kind, Domain::Computed))
            }
            (Binding::Number(number), _) | (_, Some(number)) => Ok(to.constant(number)),
            (Binding::Absent, None) => Err(BindError::MissingInput(input.name.clone())),
        }
    }

    fn operation(
        &self,
        term: &Term,
        op: &Op,
        operands: Vec<Result<NodeId, BindError>>,
        bindings: &Bindings,
        to: &mut Normalizer,
    ) -> Result<NodeId, BindError> {
        let first = operands.first().and_then(|first| to.graph.constant(*first.as_ref().ok()?));
        match (op, first.map(|value| value != 0.0)) {
            (Op::Spread, _) => return operands[0].clone(),
            (Op::Where, Some(holds)) => return operands[if holds { 1 } else { 2 }].clone(),
            (Op::Binary(Binary::And), Some(false)) => return Ok(to.constant(0.0)),
            (Op::Binary(Binary::Or), Some(true)) => return Ok(to.constant(1.0)),
            _ => {}
        }
        let mut operands: Vec<NodeId> = operands.into_iter().try_collect()?;
        if op.is_aggregate() {
            operands[0] = to.spread(operands[0], self.terms[term.operands[0]].kind);
        }
        if let Op::AcrossRows { uri, is_weighted, parameters } = op {
            if *is_weighted {
                if let (Op::Input(input), uri::WEIGHTED_MEAN) = (&to.graph[operands[1]].op, &**uri)
                    && let Some(&scale) = bindings.weight_scales.get(input)
                {
                    let scale = to.constant(scale);
                    operands[1] = to.add(Op::Binary(Binary::Multiply), vec![operands[1], scale]);
                }
                operands[1] = to.spread(operands[1], Kind::PerRow);
            }
            let values = &operands[operands.len() - parameters.len()..];
            if let Some(at) = values.iter().position(|&value| to.graph.constant(value).is_none()) {
                let place = term.place.as_ref().map_or(String::new(), |place| format!("{place}: "));
                return Err(BindError::NotConstant(format!("{place}`{}`", parameters[at])));
            }
        }
        let node = to.add(op.clone(), operands);
        term.place.iter().for_each(|place| to.graph.locate(node, place));
        Ok(node)
    }
}

/// A value here has only the axes along which it varies, and is spread where more are needed.
#[derive(Default)]
struct Normalizer {
    graph: Graph,
    known: HashMap<(Op, Vec<NodeId>, Kind, Domain), NodeId>,
}

impl Normalizer {
    fn add(&mut self, mut op: Op, mut operands: Vec<NodeId>) -> NodeId {
        while let Some(simpler) = RULES.iter().find_map(|rule| rule(&self.graph, &op, &operands)) {
            match simpler {
                Simpler::Existing(node) => return node,
                Simpler::New(new_op, new_operands) => (op, operands) = (new_op, new_operands),
            }
        }
        let all = operands.iter().fold(Kind::Scalar, |kind, &id| kind.join(self.graph[id].kind));
        let kind = match op {
            Op::AcrossRows { .. } => Kind::with_axes(false, all.has_columns()),
            Op::WithinRow(_) => Kind::with_axes(all.has_rows(), false),
            _ => all,
        };
        let domain = operands.first().map_or(Domain::Computed, |&first| self.graph[first].domain);
        self.intern(op, operands, kind, domain)
    }

    fn intern(&mut self, op: Op, operands: Vec<NodeId>, kind: Kind, domain: Domain) -> NodeId {
        let graph = &mut self.graph;
        *self.known.entry((op, operands, kind, domain)).or_insert_with_key(|(op, operands, ..)| {
            graph.add(Node { op: op.clone(), kind, domain, name: None, place: None }, operands)
        })
    }

    fn constant(&mut self, value: f64) -> NodeId {
        self.add(Op::Constant(value.into()), vec![])
    }

    fn spread(&mut self, node: NodeId, kind: Kind) -> NodeId {
        if self.graph[node].kind == kind {
            return node;
        }
        self.intern(Op::Spread, vec![node], kind, Domain::Computed)
    }

    fn output(&mut self, output: usize, name: &str, kind: Kind, value: NodeId) -> NodeId {
        let value = self.spread(value, kind);
        let node = self.add(Op::Output(output), vec![value]);
        self.graph.name(node, name);
        node
    }

    /// What an output of this kind holds for the carried tensors.
    fn carried(&mut self, input: usize, name: &str, kind: Kind) -> NodeId {
        let stack = self.intern(Op::Input(input), vec![], Kind::Stack, Domain::Carried);
        self.graph.name(stack, name);
        if kind == Kind::Stack {
            return stack;
        }
        let median =
            Op::AcrossRows { uri: uri::MEDIAN.into(), is_weighted: false, parameters: vec![] };
        self.add(median, vec![stack])
    }

    fn check(
        &mut self,
        op: &Op,
        operands: Vec<Result<NodeId, BindError>>,
        warnings: &mut Vec<String>,
    ) -> Result<NodeId, BindError> {
        let condition = operands[0].clone()?;
        if self.graph.constant(condition).is_some_and(|value| op.complaint(&[value]).is_none()) {
            return Ok(condition);
        }
        let operands: Vec<NodeId> = operands.into_iter().try_collect()?;
        let values: Option<Vec<_>> = operands.iter().map(|&id| self.graph.constant(id)).collect();
        match (values.and_then(|values| op.complaint(&values)), op) {
            (None, _) => return Ok(self.add(op.clone(), operands)),
            (Some(message), Op::Check { is_required: false, .. }) => warnings.push(message),
            (Some(message), _) => return Err(BindError::Requirement(message)),
        }
        Ok(condition)
    }
}
