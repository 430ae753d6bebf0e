//! Turns each term of a program into a node.

use itertools::Itertools;

use super::{BindError, Binding, Bindings, Normalizer, Shape};
use crate::{
    Binary, Domain, Extra, Graph, Kind, NodeId, Number, Op, Slot, iteration_limit,
    language::{Integers, Program, Question, Term, What, uri},
};

const MOST_GROUPS: f64 = (1 << 30) as f64;
/// From here on, one f64 stands for several whole numbers.
const LEAST_INEXACT: f64 = (1u64 << 53) as f64;

/// A term's node, and the extra axis that the term has even if the node does not vary along it.
#[derive(Clone, Copy)]
pub(super) struct Value {
    node: NodeId,
    extra: Option<Extra>,
}

/// Something missing is an error only if a goal turns out to need it.
type Lazy<T = Value> = Result<T, BindError>;

pub(super) struct Binder<'b> {
    program: &'b Program,
    bindings: &'b Bindings,
    to: Normalizer,
    pub values: Vec<Lazy>,
    warnings: Vec<String>,
}

impl Program {
    /// The normalized graph for a job, and the warnings that need no data.
    #[doc(hidden)]
    pub fn bind(&self, bindings: &Bindings) -> Result<(Graph, Vec<String>), BindError> {
        let mut binder = Binder::new(self, bindings);
        for term in &self.terms {
            let value = if binder.reaches(term) { binder.term(term)? } else { Err(unset(term)) };
            if let Ok(Value { node, .. }) = value
                && binder.to.graph.constant(node).is_none()
            {
                term.name.iter().for_each(|name| binder.to.graph.name(node, name));
                term.place.iter().for_each(|place| binder.to.graph.locate(node, place));
            }
            binder.values.push(value);
        }
        Ok((binder.to.finish(), binder.warnings))
    }
}

pub(super) fn unset(term: &Term) -> BindError {
    BindError::Unset(term.name.clone().unwrap_or("a value".into()))
}

fn placed(term: &Term, what: &str) -> String {
    term.place.iter().map(String::as_str).chain([what]).join(": ")
}

fn plain(node: NodeId) -> Value {
    Value { node, extra: None }
}

impl<'b> Binder<'b> {
    pub fn new(program: &'b Program, bindings: &'b Bindings) -> Self {
        Self {
            program,
            bindings,
            to: Normalizer::default(),
            values: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Whether the branches and loops around a term run.
    pub fn reaches(&self, term: &Term) -> bool {
        term.guard.is_none_or(|guard| self.values[guard].is_ok())
    }

    /// The outer error is one that no job gets past, whatever it needs.
    pub fn term(&mut self, term: &Term) -> Result<Lazy, BindError> {
        let operands = term.operands.iter().map(|&id| self.values[id].clone()).collect_vec();
        let value = match (&term.what, &operands[..]) {
            (&What::Question(question), _) => {
                self.answer(question).map(|it| plain(self.to.constant(it)))
            }
            (&What::Guard { is_branch }, [condition]) => {
                match condition.as_ref().ok().and_then(|it| self.to.graph.constant(it.node)) {
                    Some(0.0) => Err(unset(term)),
                    None if is_branch => {
                        condition.clone()?;
                        return Err(BindError::NotConstant(placed(term, "the condition of `if`")));
                    }
                    _ => Ok(plain(self.to.constant(1.0))),
                }
            }
            (What::Matches(patterns), _) => {
                let globs = self.bindings.globs(self.program, patterns)?;
                Ok(plain(
                    self.to.add(
                        self.bindings.per_tensor(|name, _| globs.matches(name).into()),
                        vec![],
                    ),
                ))
            }
            (What::TensorSize, _) => {
                Ok(plain(self.to.add(self.bindings.per_tensor(|_, size| size as f64), vec![])))
            }
            (&What::Kth { is_per_tensor }, [values, k]) => values.clone().and_then(|values| {
                let Bindings { tensors, columns, .. } = self.bindings;
                let sizes = if is_per_tensor && tensors.len() > 1 {
                    tensors.iter().map(|it| it.1).collect()
                } else {
                    vec![*columns]
                };
                self.to.kth([values.node, k.clone()?.node], &sizes, placed(term, "`k`")).map(plain)
            }),
            (What::Choice, [guard, yes, no]) => if guard.is_ok() { yes } else { no }.clone(),
            (What::Head(None), [entry]) => entry.clone(),
            (&What::Head(Some(slot)), [entry]) => entry
                .clone()
                .map(|entry| self.of_slot(term, Op::Carried(slot), vec![], entry.extra)),
            (&What::Op(Op::Enter(slot)), [Ok(next), Ok(entry)])
                if entry.extra.is_none_or(|it| Some(it) == next.extra) =>
            {
                Ok(self.of_slot(term, Op::Enter(slot), vec![entry.node], next.extra))
            }
            (What::Op(Op::Enter(_)), _) => Err(unset(term)),
            (&What::Op(Op::Next(slot)), [value, head]) => {
                Ok(self.next(term, slot, value.clone()?, Some(head.clone()?))?)
            }
            (&What::Op(Op::Next(slot)), [value]) => {
                value.clone().and_then(|it| self.next(term, slot, it, None))
            }
            (What::Op(Op::Exit(_)), [guard, .., entry]) if guard.is_err() => entry.clone(),
            (&What::Op(Op::Exit(slot)), [_, repeat, next, _]) => {
                let repeat = repeat.clone()?.node;
                next.clone()
                    .map(|next| self.of_slot(term, Op::Exit(slot), vec![repeat], next.extra))
            }
            (What::Op(Op::Until), [condition]) => Ok(plain(self.to.shaped(
                Op::Until,
                vec![condition.clone()?.node],
                (Kind::Scalar, None),
                term.scope,
            ))),
            (&What::Op(Op::Repeat(body)), [count, is_entered]) => {
                Ok(self.repeat(term, body, [count.clone()?.node, is_entered.clone()?.node])?)
            }
            (&What::Op(Op::Output(output)), _) if !self.bindings.outputs[output] => {
                Err(unset(term))
            }
            (&What::Op(Op::Output(output)), [value]) => {
                Ok(self.output(term, output, value.clone()?))
            }
            (What::Op(op @ Op::Random), [_, seeds @ ..]) => {
                for seed in seeds.iter().flatten() {
                    self.check_seed(term, seed.node)?;
                }
                self.operation(term, op, &operands)
            }
            (What::Op(op @ Op::Check { .. }), _) => Ok(self.check(term, op, &operands)?),
            (What::Op(op), _) => self.operation(term, op, &operands),
            _ => Err(unset(term)),
        };
        let has_no_keys =
            self.bindings.groups == 0 && self.program.inputs.iter().any(|input| input.is_key);
        Ok(value.and_then(|value| {
            match term.extra.is_some() && value.extra.is_none() && !has_no_keys {
                true => {
                    Err(operands.into_iter().rev().find_map(Result::err).unwrap_or(unset(term)))
                }
                false => Ok(value),
            }
        }))
    }

    fn answer(&self, question: Question) -> Lazy<f64> {
        let (bindings, parameters) = (self.bindings, &self.program.parameters);
        Ok(match question {
            Question::Parameter(at) => (bindings.parameters[at].or(parameters[at].default))
                .ok_or_else(|| BindError::MissingParameter(parameters[at].name.clone()))?,
            Question::IsParameterGiven(at) => bindings.parameters[at].is_some().into(),
            Question::IsInputGiven(at) => (bindings.inputs[at] != Binding::Absent).into(),
            Question::Rows => bindings.rows as f64,
            Question::Size => bindings.columns as f64,
            Question::Groups => bindings.groups as f64,
        })
    }

    /// Refuses a seed or a round so large that its neighbors would give the same draws.
    fn check_seed(&self, term: &Term, seed: NodeId) -> Result<(), BindError> {
        let graph = &self.to.graph;
        let mut parts = vec![seed];
        if matches!(graph[seed].op, Op::Binary(Binary::Add | Binary::Subtract)) {
            parts.extend(graph.operands(seed));
        }
        let mut numbers = parts.into_iter().filter_map(|id| graph.constant(id));
        match numbers.find(|number| number.abs() >= LEAST_INEXACT) {
            None => Ok(()),
            Some(number) => Err(BindError::Requirement(placed(
                term,
                &format!(
                    "a seed must be under 2^53, not about {number:.3e}: larger ones are rounded, \
                     so that different seeds would give the same draws"
                ),
            ))),
        }
    }

    fn input(&mut self, at: usize, shape: Shape) -> Lazy<NodeId> {
        let input = &self.program.inputs[at];
        match (self.bindings.inputs[at], input.default) {
            (Binding::Data, _) => Ok(self.to.shaped(Op::Input(at), vec![], shape, 0)),
            (Binding::Number(number), _) | (_, Some(number)) => Ok(self.to.constant(number)),
            (Binding::Absent, None) => Err(BindError::MissingInput(input.name.clone())),
        }
    }

    /// The extra axis that a term makes, or else the one that its operands agree on.
    fn extra(
        &self,
        term: &Term,
        extras: impl Iterator<Item = Option<Extra>>,
    ) -> Lazy<Option<Extra>> {
        let refused = |what: String| BindError::Requirement(placed(term, &what));
        let Some(groups) = term.groups else {
            return extras.flatten().unique().at_most_one().map_err(|lengths| {
                let lengths = lengths.map(Extra::length).join(" and ");
                refused(format!("values with {lengths} groups cannot be combined"))
            });
        };
        match self.to.graph.constant(self.values[groups].clone()?.node) {
            Some(0.0)
                if matches!(self.program.terms[groups].what, What::Question(Question::Groups)) =>
            {
                Ok(None)
            }
            Some(count @ 1.0..=MOST_GROUPS) if count.fract() == 0.0 => {
                Ok(Some(Extra::Groups(count as u64)))
            }
            Some(count) => Err(refused(format!(
                "the number of groups must be whole and from 1 to 2^30, not {}",
                Number::from(count)
            ))),
            None => Err(BindError::NotConstant(placed(term, "the number of groups"))),
        }
    }

    fn operation(&mut self, term: &Term, op: &Op, operands: &[Lazy]) -> Lazy {
        let extra = self.extra(term, operands.iter().flatten().map(|value| value.extra))?;
        let node_of = |at: usize| operands[at].clone().map(|value| value.node);
        let first = operands.first().and_then(|it| self.to.graph.constant(it.as_ref().ok()?.node));
        let node = match (op, first.map(|value| value != 0.0)) {
            (&Op::Input(at), _) => self.input(at, (term.kind, extra))?,
            (Op::Spread, _) => node_of(0)?,
            (Op::Where, Some(holds)) => node_of(if holds { 1 } else { 2 })?,
            (Op::Binary(Binary::And), Some(false)) => self.to.constant(0.0),
            (Op::Binary(Binary::Or), Some(true)) => self.to.constant(1.0),
            (Op::Iteration, _) => {
                self.to.shaped(Op::Iteration, vec![], (Kind::Scalar, None), term.scope)
            }
            // The first operand is there for its axes alone.
            (Op::Index | Op::Random, _) => {
                let (nodes, extra) =
                    ((1..operands.len()).map(node_of).try_collect()?, term.extra.and(extra));
                return Ok(Value {
                    node: self.to.shaped(op.clone(), nodes, (term.kind, extra), 0),
                    extra,
                });
            }
            (Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Where, _) => {
                self.to.add(op.clone(), (0..operands.len()).map(node_of).try_collect()?)
            }
            _ => {
                let node = self.reduction(
                    term,
                    op,
                    &operands.iter().cloned().collect::<Lazy<Vec<_>>>()?,
                    extra,
                )?;
                return Ok(Value { node, extra: self.to.graph[node].extra });
            }
        };
        Ok(Value { node, extra })
    }

    /// An operation that must see every place of its first operand, even if all hold the same.
    fn reduction(
        &mut self,
        term: &Term,
        op: &Op,
        values: &[Value],
        extra: Option<Extra>,
    ) -> Lazy<NodeId> {
        let (mut nodes, rows) =
            (values.iter().map(|value| value.node).collect_vec(), self.bindings.rows);
        let shape = |at: usize| (self.program.terms[term.operands[at]].kind, values[at].extra);
        nodes[0] = self.to.spread(nodes[0], shape(0));
        match op {
            Op::Gather if term.kind == Kind::PerRow => {
                let pairs = self.to.gather(nodes[0], rows);
                return Ok(self.to.shaped(Op::Scatter, vec![pairs], (Kind::PerRow, extra), 0));
            }
            Op::Gather => return Ok(self.to.gather(nodes[0], rows)),
            Op::Scatter => return Ok(self.to.shaped(Op::Scatter, nodes, (Kind::PerRow, None), 0)),
            Op::Pairs(_) => nodes[1] = self.to.spread(nodes[1], shape(1)),
            Op::Rank => {
                nodes.iter_mut().for_each(|node| *node = self.to.spread(*node, (term.kind, extra)))
            }
            Op::AcrossRows { uri, is_weighted, is_grouped, parameters } => {
                if *is_weighted
                    && let (Op::Input(input), uri::WEIGHTED_MEAN | uri::EXACT_MEAN) =
                        (&self.to.graph[nodes[1]].op, &**uri)
                    && let Some(&scale) = self.bindings.weight_scales.get(input)
                {
                    let scale = self.to.constant(scale);
                    nodes[1] = self.to.add(Op::Binary(Binary::Multiply), vec![nodes[1], scale]);
                }
                let (of_rows, constants) =
                    nodes[1..].split_at_mut(values.len() - 1 - parameters.len());
                of_rows
                    .iter_mut()
                    .for_each(|node| *node = self.to.spread(*node, (Kind::PerRow, None)));
                if let Some(at) =
                    constants.iter().position(|&it| self.to.graph.constant(it).is_none())
                {
                    return Err(BindError::NotConstant(placed(
                        term,
                        &format!("`{}`", parameters[at]),
                    )));
                }
                if *is_grouped && extra.is_none() {
                    nodes.remove(1 + usize::from(*is_weighted));
                    let (uri, parameters) = (uri.clone(), parameters.clone());
                    return Ok(self.to.add(
                        Op::AcrossRows {
                            uri,
                            is_weighted: *is_weighted,
                            is_grouped: false,
                            parameters,
                        },
                        nodes,
                    ));
                } else if *is_grouped {
                    return Ok(self.to.shaped(op.clone(), nodes, (term.kind, extra), 0));
                }
            }
            _ => {}
        }
        Ok(self.to.add(op.clone(), nodes))
    }

    fn of_slot(
        &mut self,
        term: &Term,
        op: Op,
        operands: Vec<NodeId>,
        extra: Option<Extra>,
    ) -> Value {
        Value { node: self.to.shaped(op, operands, (term.kind, extra), term.scope), extra }
    }

    fn next(&mut self, term: &Term, slot: Slot, value: Value, head: Option<Value>) -> Lazy {
        let extra =
            self.extra(term, [value.extra, head.and_then(|head| head.extra)].into_iter())?;
        Ok(self.of_slot(term, Op::Next(slot), vec![value.node], extra))
    }

    fn repeat(&mut self, term: &Term, body: usize, limits: [NodeId; 2]) -> Lazy {
        if let Some(count) = self.to.graph.constant(limits[0]) {
            let name = self.program.terms[term.operands[0]].name.as_ref();
            let count_of = name.map_or("the count of a loop".into(), |name| format!("`{name}`"));
            iteration_limit(count, self.to.graph.until(body).is_some()).map_err(|reason| {
                BindError::Requirement(placed(term, &format!("{count_of} {reason}")))
            })?;
        }
        Ok(plain(self.to.shaped(Op::Repeat(body), limits.into(), (Kind::Scalar, None), term.scope)))
    }

    fn output(&mut self, term: &Term, output: usize, value: Value) -> Value {
        let mut nodes = vec![value.node];
        if let Some((input, rule)) = self.bindings.carried.filter(|_| term.kind.has_columns()) {
            let stack =
                self.to.intern((Op::Input(input), vec![], (Kind::Stack, None), Domain::Carried, 0));
            self.to.graph.name(stack, &self.program.inputs[input].name);
            let uri = match rule {
                Integers::Median => uri::MEDIAN,
                Integers::Last => uri::LAST,
                Integers::Max => uri::MAX,
            };
            nodes.push(match term.kind {
                Kind::Stack => stack,
                _ => self.to.add(Op::across_rows(uri, false), vec![stack]),
            });
        }
        for node in nodes {
            let whole = self.to.spread(node, (term.kind, value.extra));
            let node = self.to.add(Op::Output(output), vec![whole]);
            self.to.graph.name(node, &self.program.outputs[output].name);
        }
        value
    }

    fn check(&mut self, term: &Term, op: &Op, operands: &[Lazy]) -> Lazy {
        let (condition, graph) = (operands[0].clone()?, &self.to.graph);
        if graph.constant(condition.node).is_some_and(|value| op.complaint(&[value]).is_none()) {
            return Ok(condition);
        }
        let nodes: Vec<_> = operands.iter().map(|it| it.clone().map(|it| it.node)).try_collect()?;
        let values: Option<Vec<_>> = nodes.iter().map(|&id| graph.constant(id)).collect();
        match (values.and_then(|values| op.complaint(&values)), op) {
            (None, _) => _ = self.to.shaped(op.clone(), nodes, (Kind::Scalar, None), term.scope),
            (Some(message), Op::Check { is_required: false, .. }) => self.warnings.push(message),
            (Some(message), _) => return Err(BindError::Requirement(message)),
        }
        Ok(condition)
    }
}
