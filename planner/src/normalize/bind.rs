//! Turns each term of a program into a node. Loops, reductions, tensors and checks have files of their own.

use itertools::Itertools;

use super::{
    BindError, Binding, Bindings, Shape,
    binder::{Binder, BoundTerm, Lazy, placed, plain, unset},
    normalizer::NodeKey,
};
use crate::{
    Binary, Domain, Graph, Kind, NodeId, Number, Op,
    language::{ExtraAxis, Input, Integers, Program, Question, Term, What, uri},
};

/// The input of [`Integers::Base`].
const BASE: &str = "base";
/// From here on, one f64 stands for several whole numbers.
const LEAST_INEXACT: f64 = (1u64 << 53) as f64;
/// The graph holds each number of a list.
const LONGEST_RANGE: f64 = (1 << 16) as f64;

impl Program {
    /// The normalized graph for a job, and the warnings that need no data.
    #[doc(hidden)]
    pub fn bind(&self, bindings: &Bindings) -> Result<(Graph, Vec<String>), BindError> {
        let mut binder = Binder::new(self, bindings);
        for term in &self.terms {
            let value = if binder.reaches(term) { binder.term(term)? } else { Err(unset(term)) };
            if let Ok(BoundTerm { node, .. }) = value {
                binder.to.annotate(node, term.name.as_deref(), term.place.as_deref());
            }
            binder.values.push(value);
        }
        Ok((binder.to.finish(), binder.warnings))
    }
}

impl Binder<'_> {
    /// Binds a term that is reached. The outer error is one that no job gets past, whatever it needs.
    pub(super) fn term(&mut self, term: &Term) -> Result<Lazy, BindError> {
        let operands = term.operands.iter().map(|&id| self.values[id].clone()).collect_vec();
        let value = match (&term.what, &operands[..]) {
            (What::Op(op), _) => self.operation(term, op, &operands)?,
            (What::Question(Question::Parameter(at)), _)
                if self.bindings.varying.contains_key(at) =>
            {
                Ok(plain(self.to.add(self.bindings.varying[at].clone().into(), vec![])))
            }
            (&What::Question(Question::Parameter(parameter)), _)
                if self.bindings.lists.contains_key(&parameter) =>
            {
                Ok(self.list(parameter))
            }
            (&What::Question(question), _) => {
                self.answer(question).map(|it| plain(self.to.constant(it)))
            }
            (&What::Guard { is_branch }, [condition]) => self.guard(term, is_branch, condition)?,
            (What::Choice, [Ok(_), yes, _]) => yes.clone(),
            (What::Choice, [Err(_), _, no]) => no.clone(),
            (What::Head(None), [entry]) => entry.clone(),
            (&What::Head(Some(slot)), [entry]) => self.head(term, slot, entry),
            (What::Matches(patterns), _) => Ok(self.matches(patterns)?),
            (What::Range, [length]) => self.range(term, length),
            (&What::Matrix(function), _) => self.matrix_function(term, function, &operands),
            (What::TensorSize, _) => Ok(self.tensor_size()),
            (&What::Kth { is_per_tensor }, [values, k]) => self.kth(term, is_per_tensor, values, k),
            (What::Top, [values, k]) => self.top(term, values, k),
            (What::LineSize, [axis]) => self.line_size(term, axis),
            (&What::AlongLines(function), [values, axis]) => {
                self.along_lines(term, function, values, axis)
            }
            (&What::WithinTensors(reducer), [values]) => self.within_tensors(term, reducer, values),
            _ => Err(unset(term)),
        };
        let has_no_keys =
            self.bindings.groups == 0 && self.program.inputs.iter().any(|input| input.is_key);
        if let Ok(bound) = &value
            // A list may be given as one number.
            && term.extra.is_some_and(|axis| axis != ExtraAxis::List)
            && bound.extra.is_none()
            && !has_no_keys
        {
            // The length of its extra axis was to come from an operand that has no value.
            let cause = operands.into_iter().rev().find_map(Result::err);
            return Ok(Err(cause.unwrap_or_else(|| unset(term))));
        }
        Ok(value)
    }

    /// Whether the head of a variable serves only to make its next value.
    fn has_one_reader(&self, head: usize, next_value: usize) -> bool {
        let mut readers =
            self.program.terms.iter().enumerate().filter(|it| it.1.operands.contains(&head));
        readers.all(|(id, term)| {
            id == next_value
                || matches!(term.what, What::Op(Op::Next(_))) && term.operands[0] == next_value
        })
    }

    /// Like [`term`](Self::term), for one that is an operation of the graph.
    fn operation(&mut self, term: &Term, op: &Op, operands: &[Lazy]) -> Result<Lazy, BindError> {
        Ok(match (op, operands) {
            (&Op::Enter(slot), _) => self.enter(term, slot, operands),
            (Op::Next(_), [Err(cause), _])
                if self.has_one_reader(term.operands[1], term.operands[0]) =>
            {
                Err(cause.clone())
            }
            // The body reads the variable, so it must have a value.
            (&Op::Next(slot), [value, head]) => Ok(self.next(term, slot, value, Some(head))?),
            (&Op::Next(slot), [value]) => self.next(term, slot, value, None),
            // The guard does not hold, so the loop never runs.
            (Op::Exit(_), [Err(_), .., entry]) => entry.clone(),
            (&Op::Exit(slot), [_, repeat, next, _]) => {
                self.exit(term, slot, repeat.clone()?.node, next)
            }
            (Op::Until, [condition]) => Ok(self.until(term, condition.clone()?.node)),
            (&Op::Repeat(body), [count, is_entered]) => {
                Ok(self.repeat(term, body, count, is_entered)?)
            }
            (&Op::Output(output), _) if !self.bindings.outputs[output] => Err(unset(term)),
            (&Op::Output(output), [value]) => Ok(self.output(term, output, value.clone()?)?),
            (Op::Check { .. }, _) => Ok(self.check(term, op, operands)?),
            (Op::Random, [_, seeds @ ..]) => {
                for seed in seeds.iter().flatten() {
                    self.check_seed(term, seed.node)?;
                }
                self.computed(term, op, operands)
            }
            _ => self.computed(term, op, operands),
        })
    }

    fn list(&mut self, parameter: usize) -> BoundTerm {
        let numbers = self.bindings.lists[&parameter].iter().map(|&it| it.into()).collect();
        let node = self.to.add(Op::List { parameter: Some(parameter), numbers }, vec![]);
        BoundTerm { node, extra: self.to.graph[node].extra }
    }

    fn range(&mut self, term: &Term, length: &Lazy) -> Lazy {
        let Some(length) = self.to.graph.constant(length.clone()?.node) else {
            return Err(BindError::NotConstant(placed(term, "the length of a range")));
        };
        if !(1.0..=LONGEST_RANGE).contains(&length) || length.fract() != 0.0 {
            let length = Number::from(length);
            let problem =
                format!("the length of a range must be whole and from 1 to 2^16, not {length}");
            return Err(BindError::Requirement(placed(term, &problem)));
        }
        let numbers = (0..length as u32).map(|place| f64::from(place).into()).collect();
        let node = self.to.add(Op::List { parameter: None, numbers }, vec![]);
        Ok(BoundTerm { node, extra: self.to.graph[node].extra })
    }

    fn answer(&self, question: Question) -> Lazy<f64> {
        let bindings = self.bindings;
        let parameters = &self.program.parameters;
        Ok(match question {
            Question::Parameter(at) => (bindings.parameters[at].or(parameters[at].default))
                .ok_or_else(|| BindError::MissingParameter(parameters[at].name.clone()))?,
            Question::IsParameterGiven(at) => bindings.parameters[at].is_some().into(),
            Question::IsInputGiven(at) => (bindings.inputs[at] != Binding::Absent).into(),
            Question::Rows => bindings.rows as f64,
            Question::Size => bindings.whole_columns.unwrap_or(bindings.columns) as f64,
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
        let Some(number) = numbers.find(|number| number.abs() >= LEAST_INEXACT) else {
            return Ok(());
        };
        let message = format!(
            "a seed must be under 2^53, not about {number:.3e}: larger ones are rounded, \
             so that different seeds would give the same draws"
        );
        Err(BindError::Requirement(placed(term, &message)))
    }

    fn input(&mut self, at: usize, shape: Shape) -> Lazy<NodeId> {
        let input = &self.program.inputs[at];
        match (self.bindings.inputs[at], input.default) {
            (Binding::Data, _) => Ok(self.to.shaped(Op::Input(at), vec![], shape, 0)),
            (Binding::Number(number), _) | (_, Some(number)) => Ok(self.to.constant(number)),
            (Binding::Absent, None) => Err(BindError::MissingInput(input.name.clone())),
        }
    }

    /// A value that is computed from its operands. A constant condition needs only the operand that it picks.
    fn computed(&mut self, term: &Term, op: &Op, operands: &[Lazy]) -> Lazy {
        let extra = self.extra(term, operands.iter().flatten().map(|value| value.extra))?;
        let node_of = |at: usize| operands[at].clone().map(|value| value.node);
        let first = operands.first().and_then(|first| self.constant(first));
        let first_holds = first.map(|value| value != 0.0);
        let node = match (op, first_holds) {
            (&Op::Input(at), _) => self.input(at, Shape { kind: term.kind, extra })?,
            (Op::Spread, _) => node_of(0)?,
            (Op::Where, Some(holds)) => node_of(if holds { 1 } else { 2 })?,
            (Op::Binary(Binary::And), Some(false)) => self.to.constant(0.0),
            (Op::Binary(Binary::Or), Some(true)) => self.to.constant(1.0),
            (Op::Iteration, _) => self.to.shaped(Op::Iteration, vec![], Shape::SCALAR, term.scope),
            (Op::Index | Op::Random, _) => {
                // The first operand is there for its axes alone.
                let nodes = (1..operands.len()).map(node_of).try_collect()?;
                let extra = if term.extra.is_some() { extra } else { None };
                let node = self.to.shaped(op.clone(), nodes, Shape { kind: term.kind, extra }, 0);
                return Ok(BoundTerm { node, extra });
            }
            (Op::Gaussian(_), _) => {
                let iterations = self.iterations_around(term)?;
                let extra = if term.extra.is_some() { extra } else { None };
                let shape = Shape { kind: term.kind, extra };
                let node = self.to.shaped(op.clone(), iterations, shape, 0);
                return Ok(BoundTerm { node, extra });
            }
            (Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Where, _) => {
                self.to.add(op.clone(), (0..operands.len()).map(node_of).try_collect()?)
            }
            _ => {
                let values: Vec<_> = operands.iter().cloned().try_collect()?;
                let node = self.reduction(term, op, &values, extra)?;
                return Ok(BoundTerm { node, extra: self.to.graph[node].extra });
            }
        };
        Ok(BoundTerm { node, extra })
    }

    /// Adds the output of the computed tensors, and one of the carried tensors if there are any.
    fn output(&mut self, term: &Term, output: usize, value: BoundTerm) -> Lazy {
        let name = &self.program.outputs[output].name;
        // What is fed back must have the axes of its input.
        let is_fed_back = self.program.inputs.iter().any(|input| input.name == *name);
        if self.is_for_each_tensor() && !is_fed_back && !self.bindings.tensors.is_empty() {
            let each = self.spread_over_tensors(value.node, term.kind);
            let node = self.to.add(Op::Output(output), vec![each]);
            self.to.graph.name(node, name);
            return Ok(value);
        }
        let mut nodes = vec![value.node];
        if term.kind.has_columns()
            && let Some((input, rule)) = self.bindings.carried
        {
            nodes.push(self.carried_result(input, rule, term.kind)?);
        }
        for node in nodes {
            let whole = self.to.spread(node, Shape { kind: term.kind, extra: value.extra });
            let node = self.to.add(Op::Output(output), vec![whole]);
            self.to.graph.name(node, name);
        }
        Ok(value)
    }

    /// What an output of this kind holds for the carried tensors of an input.
    fn carried_result(&mut self, input: usize, rule: Integers, kind: Kind) -> Lazy<NodeId> {
        let uri = match rule {
            _ if kind == Kind::Stack => return Ok(self.carried_input(input, Shape::STACK)),
            Integers::Base => return self.carried_base(),
            Integers::Median => uri::MEDIAN,
            Integers::Last => uri::LAST,
            Integers::Max => uri::MAX,
        };
        let stack = self.carried_input(input, Shape::STACK);
        Ok(self.to.add(Op::across_rows(uri, false), vec![stack]))
    }

    fn carried_base(&mut self) -> Lazy<NodeId> {
        let missing = || BindError::MissingInput(BASE.into());
        let mut inputs = self.program.inputs.iter();
        let is_base = |it: &Input| it.name == BASE && it.kind == Kind::PerColumn && !it.has_groups;
        let at = inputs.position(is_base).ok_or_else(missing)?;
        match (self.bindings.inputs[at], self.program.inputs[at].default) {
            (Binding::Data, _) => Ok(self.carried_input(at, Shape::PER_COLUMN)),
            (Binding::Number(number), _) | (_, Some(number)) => {
                Ok(self.carried(Op::Constant(number.into()), Shape::SCALAR))
            }
            (Binding::Absent, None) => Err(missing()),
        }
    }

    fn carried_input(&mut self, input: usize, shape: Shape) -> NodeId {
        let node = self.carried(Op::Input(input), shape);
        self.to.graph.name(node, &self.program.inputs[input].name);
        node
    }

    /// Adds a node of the carried tensors that has no operands.
    fn carried(&mut self, op: Op, shape: Shape) -> NodeId {
        let domain = Domain::Carried;
        self.to.intern(NodeKey { op, operands: vec![], shape, domain, level: None, scope: 0 })
    }
}
