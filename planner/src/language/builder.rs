//! Declarations, and the one place where axes are checked.

use std::cell::{Cell, RefCell};

use itertools::Itertools;

use super::{
    Axes, Dynamic, Expr, ExtraAxis, Input, Operand, Output, Parameter, PerColumn, PerRow, Program,
    ProgramError, Question, Scalar, Stack, Term, What,
    error::abridged,
    flow_state::{FlowState, Position},
};
use crate::{Kind, Op};

const FLOAT_DTYPES: [&str; 4] = ["f16", "bf16", "f32", "f64"];
const DTYPES: [&str; 13] =
    ["f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"];

/// Builds a [`Program`] from [`Expr`]s. The first mistake is returned by [`build`](Self::build).
#[derive(Debug)]
pub struct ProgramBuilder {
    program: RefCell<Program>,
    mistake: RefCell<Option<ProgramError>>,
    pub(super) aggregates: Cell<usize>,
    pub(super) flow: RefCell<FlowState>,
}

impl Default for ProgramBuilder {
    fn default() -> Self {
        let program = RefCell::new(Program {
            name: "program".into(),
            robustness: None,
            corrects: Vec::new(),
            extends: Vec::new(),
            inputs: Vec::new(),
            parameters: Vec::new(),
            outputs: Vec::new(),
            terms: Vec::new(),
            loops: 0,
        });
        Self {
            program,
            mistake: RefCell::new(None),
            aggregates: Cell::new(0),
            flow: RefCell::default(),
        }
    }
}

impl ProgramBuilder {
    /// Starts an empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an input of rows by columns.
    pub fn stack(&self, name: &str) -> Expr<'_, Stack> {
        self.input(name, Kind::Stack).cast()
    }

    /// Declares an input with a number for each row.
    pub fn per_row(&self, name: &str) -> Expr<'_, PerRow> {
        self.input(name, Kind::PerRow).cast()
    }

    /// Declares an input shaped like one row.
    pub fn per_column(&self, name: &str) -> Expr<'_, PerColumn> {
        self.input(name, Kind::PerColumn).cast()
    }

    /// Declares an input of any kind.
    pub fn input(&self, name: &str, kind: Kind) -> Expr<'_, Dynamic> {
        self.declare(name);
        let position = self.program.borrow().inputs.len();
        let input = Input {
            name: name.into(),
            kind,
            default: None,
            integers: None,
            has_groups: false,
            is_key: false,
        };
        self.program.borrow_mut().inputs.push(input);
        self.operation(Op::Input(position), &[], kind).named(name)
    }

    /// Declares a parameter. Unless it gets a default, it must be given wherever it is needed.
    pub fn param(&self, name: &str) -> Expr<'_, Scalar> {
        self.varying_param(name, Kind::Scalar).cast()
    }

    /// Declares a parameter that may have a number for each row if `kind` has rows, and for each tensor if it has columns.
    pub fn varying_param(&self, name: &str, kind: Kind) -> Expr<'_, Dynamic> {
        self.declare(name);
        let position = self.program.borrow().parameters.len();
        self.program.borrow_mut().parameters.push(Parameter {
            name: name.into(),
            default: None,
            kind,
            is_list: false,
            patterns: None,
        });
        self.term(What::Question(Question::Parameter(position)), &[], kind).named(name)
    }

    /// A number.
    pub fn constant(&self, value: f64) -> Expr<'_, Scalar> {
        self.operation(Op::Constant(value.into()), &[], Kind::Scalar).cast()
    }

    /// Declares an output.
    pub fn output<'b>(&'b self, name: &str, value: impl Operand<'b>) {
        self.declare_output(name, None, value.into_expr(self).dynamic());
    }

    /// Declares an output that is written in a dtype, such as `"f32"`.
    pub fn output_as<'b>(&'b self, name: &str, dtype: &str, value: impl Operand<'b>) {
        if !DTYPES.contains(&dtype) {
            let mistake = ProgramError::new(format!("`{}` is not a dtype", abridged(dtype)));
            self.refuse(mistake.help(format!("use one of {}", DTYPES.join(", "))));
        }
        self.declare_output(name, Some(dtype.into()), value.into_expr(self).dynamic());
    }

    /// Declares an output of floats that is written in this dtype, or in a wider one if the inputs have that.
    pub fn output_at_least<'b>(&'b self, name: &str, dtype: &str, value: impl Operand<'b>) {
        if !FLOAT_DTYPES.contains(&dtype) {
            let message = format!("`{}` is not a dtype of floats", abridged(dtype));
            self.refuse(ProgramError::new(message));
        }
        self.output_as(name, dtype, value);
        if let Some(output) = self.program.borrow_mut().outputs.last_mut() {
            output.may_be_wider = true;
        }
    }

    /// Fails the job with `message` unless a condition holds everywhere. `{name}` in the message stands
    /// for the variable of that name, or else the value that was last given it.
    pub fn require<K: Axes>(&self, condition: Expr<'_, K>, message: &str) {
        self.check(true, condition.dynamic(), message, &|name| self.last_named(name));
    }

    /// Like [`require`](Self::require), but only warns, and does so if the condition holds.
    pub fn warn<K: Axes>(&self, condition: Expr<'_, K>, message: &str) {
        self.check(false, condition.dynamic(), message, &|name| self.last_named(name));
    }

    /// The program, or its first mistake.
    pub fn build(&self) -> Result<Program, ProgramError> {
        self.mistake()?;
        let program = self.program.borrow();
        if !program.inputs.iter().any(|input| input.kind == Kind::Stack) {
            let mistake = ProgramError::new("the program has no stack to work on");
            return Err(mistake.help("declare one with `input X: stack`"));
        }
        if program.outputs.is_empty() {
            let mistake = ProgramError::new("the program has no output");
            return Err(mistake.help("add one with `output result = ...`"));
        }
        Ok(program.clone())
    }

    /// Fails with the first mistake so far, if there is one.
    pub(super) fn mistake(&self) -> Result<(), ProgramError> {
        match &*self.mistake.borrow() {
            Some(mistake) => Err(mistake.clone()),
            None => Ok(()),
        }
    }

    /// Records a mistake, unless there is an earlier one. Building goes on.
    pub(super) fn refuse(&self, mistake: ProgramError) {
        self.mistake.borrow_mut().get_or_insert(mistake);
    }

    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Program) -> T) -> T {
        change(&mut self.program.borrow_mut())
    }

    pub(super) fn operation(
        &self,
        op: Op,
        operands: &[Expr<'_, Dynamic>],
        kind: Kind,
    ) -> Expr<'_, Dynamic> {
        self.term(What::Op(op), operands, kind)
    }

    /// Adds a term where the program now stands.
    pub(super) fn term(
        &self,
        what: What,
        operands: &[Expr<'_, Dynamic>],
        kind: Kind,
    ) -> Expr<'_, Dynamic> {
        if operands.iter().any(|operand| !std::ptr::eq(operand.builder, self)) {
            self.refuse(ProgramError::new("an expression belongs to another builder"));
        }
        let is_visible = |operand: &Expr<'_, Dynamic>| {
            let scope = operand.builder.edit(|program| program.terms[operand.id].scope);
            self.flow.borrow().is_open(scope)
        };
        if !operands.iter().all(is_visible) {
            let mistake = ProgramError::new("a value that was made in a loop is used after it");
            self.refuse(mistake.help("set a variable to it, and get that after the loop"));
        }
        let position = self.flow.borrow().position();
        self.term_at(position, what, operands.iter().map(|operand| operand.id).collect(), kind)
    }

    pub(super) fn term_at(
        &self,
        position: Position,
        what: What,
        operands: Vec<usize>,
        kind: Kind,
    ) -> Expr<'_, Dynamic> {
        let is_aggregate = matches!(&what, What::Op(op) if op.is_aggregate())
            || matches!(
                what,
                What::Kth { .. }
                    | What::Top
                    | What::WithinTensors(_)
                    | What::AlongLines(_)
                    | What::Matrix(_)
            );
        if is_aggregate {
            self.aggregates.update(|count| count + 1);
        }
        let id = self.program.borrow().terms.len();
        self.need_at_most(id + 1, Program::MAX_OPERATIONS, "operations");
        self.need_at_most(self.aggregates.get(), Program::MAX_AGGREGATES, "aggregates");
        self.need_at_most(self.program.borrow().loops, Program::MAX_LOOPS, "loops");
        self.program.borrow_mut().terms.push(Term {
            what,
            operands,
            kind,
            extra: None,
            groups: None,
            scope: position.scope,
            guard: position.guard,
            name: None,
            place: None,
        });
        Expr::new(self, id, kind)
    }

    fn need_at_most(&self, count: usize, limit: usize, noun: &str) {
        if count > limit {
            self.refuse(ProgramError::new(format!("a program has a limit of {limit} {noun}")));
        }
    }

    pub(super) fn element_wise(&self, op: Op, operands: &[Expr<'_, Dynamic>]) -> Expr<'_, Dynamic> {
        let (kind, extra) = self.joined(operands);
        self.operation(op, operands, kind).with_extra(extra)
    }

    /// The axes of all the operands together.
    pub(super) fn joined(&self, operands: &[Expr<'_, Dynamic>]) -> (Kind, Option<ExtraAxis>) {
        let kind = operands.iter().fold(Kind::Scalar, |kind, operand| kind.join(operand.kind()));
        let axes = operands.iter().filter_map(|operand| operand.extra()).unique();
        match axes.sorted().collect_vec()[..] {
            [] => {}
            [ExtraAxis::Groups | ExtraAxis::Peers] if kind == Kind::Stack => {
                let mistake = ProgramError::new(
                    "a value with rows and columns cannot have groups or peers too",
                );
                self.refuse(mistake.help("use `dot(X, H)`, `sqdist(X, H)`, `sum(X, weights = W)`, `product(W, H)` or `by =`"));
            }
            [axis] if kind == Kind::Stack => self.refuse(ProgramError::new(format!(
                "a value with rows and columns cannot have {} too",
                axis.words()
            ))),
            [ExtraAxis::GroupPairs] if kind != Kind::Scalar => self.refuse(
                ProgramError::new(format!("a {kind} value cannot have pairs of groups"))
                    .help("use `product(pairs, value)`"),
            ),
            [axis] => return (kind, Some(axis)),
            [one, other, ..] => self.refuse(ProgramError::new(format!(
                "a value with {} and one with {} cannot be combined",
                one.words(),
                other.words()
            ))),
        }
        (kind, None)
    }

    /// Refuses a value that lacks the rows which `function` needs.
    pub(super) fn need_rows(&self, function: &str, kind: Kind) {
        if !kind.has_rows() {
            let mistake = format!("`{function}` works across rows, and a {kind} value has none");
            self.refuse(ProgramError::new(mistake).help(match function {
                "sum" | "min" | "max" if kind.has_columns() => format!("use `row_{function}`"),
                "mean" if kind.has_columns() => "use `row_sum(v) / size(v)`".into(),
                _ => "give it a stack or a per_row value".into(),
            }));
        }
    }

    /// Refuses a value that lacks the columns which `function` needs.
    pub(super) fn need_columns(&self, function: &str, kind: Kind) {
        if !kind.has_columns() {
            let mistake =
                format!("`{function}` works within a row, and a {kind} value has no columns");
            self.refuse(ProgramError::new(mistake).help(match function {
                "row_sum" | "row_min" | "row_max" if kind.has_rows() => {
                    format!("use `{}`", &function[4..])
                }
                "row_norm" if kind.has_rows() => "use `sqrt(sum(v * v))`".into(),
                "dot" if kind.has_rows() => "use `sum(a * b)`".into(),
                _ => "give it a stack or a per_column value".into(),
            }));
        }
    }

    pub(super) fn need_weights(&self, weights: Expr<'_, Dynamic>) {
        if weights.kind().has_columns() || weights.extra().is_some() {
            let mistake = ProgramError::new(format!("weights cannot be {}", weights.described()));
            self.refuse(mistake.help(if weights.extra().is_some() {
                "only `sum` and `mean` of a stack take several weights for each row"
            } else {
                "give one weight for each row, or write `sum(X * w) / sum(w)`"
            }));
        }
    }

    pub(super) fn need_scalar(&self, what: &str, value: Expr<'_, Dynamic>) {
        if value.kind() != Kind::Scalar || value.extra().is_some() {
            let reducer = if value.kind().has_rows() { "min" } else { "row_min" };
            let mistake =
                ProgramError::new(format!("{what} must be a scalar, not {}", value.described()));
            self.refuse(mistake.help(format!("reduce it first, as with `{reducer}`")));
        }
    }

    pub(super) fn need_no_extra(&self, what: &str, value: Expr<'_, Dynamic>) {
        if let Some(axis) = value.extra() {
            let mistake = ProgramError::new(format!("{what} cannot be {}", value.described()));
            let axis = if axis == ExtraAxis::List { "list" } else { "groups or peers" };
            self.refuse(mistake.help(format!("reduce its {axis} first, as with `min`")));
        }
    }

    fn need_top_level(&self, name: &str) {
        if self.flow.borrow().position() != Position::TOP_LEVEL {
            let mistake = format!("`{}` is declared in a loop or a branch", abridged(name));
            self.refuse(
                ProgramError::new(mistake)
                    .help("inputs, parameters and outputs stand outside all braces"),
            );
        }
    }

    /// Adds a `require` or a `warn`. `find` gives the value of each `{name}` in its text.
    pub(super) fn check<'b>(
        &'b self,
        is_required: bool,
        condition: Expr<'b, Dynamic>,
        mut text: &str,
        find: &dyn Fn(&str) -> Option<Expr<'b, Dynamic>>,
    ) {
        self.need_no_extra("the condition", condition);
        let mut operands = vec![condition];
        let mut message = Vec::new();
        while let Some((before, rest)) = text.split_once('{')
            && let Some((name, after)) = rest.split_once('}')
        {
            let quoted = format!("`{{{}}}` in the message", abridged(name));
            let Some(value) = find(name) else {
                return self.refuse(ProgramError::new(format!("{quoted} names no value")));
            };
            self.need_no_extra(&quoted, value);
            operands.push(value);
            message.push(before.into());
            text = after;
        }
        message.push(text.into());
        self.operation(
            Op::Check { is_required, message, names_place: false },
            &operands,
            Kind::Scalar,
        );
    }

    fn last_named(&self, name: &str) -> Option<Expr<'_, Dynamic>> {
        self.variable_named(name).or_else(|| {
            let terms = &self.program.borrow().terms;
            let id = terms.iter().rposition(|term| term.name.as_deref() == Some(name))?;
            Some(Expr::new(self, id, terms[id].kind))
        })
    }

    fn declare(&self, name: &str) {
        self.need_top_level(name);
        let program = self.program.borrow();
        let is_input = program.inputs.iter().any(|input| input.name == name);
        let is_parameter = program.parameters.iter().any(|parameter| parameter.name == name);
        if is_input || is_parameter {
            self.refuse(ProgramError::new(format!("`{}` is declared twice", abridged(name))));
        }
    }

    fn declare_output(&self, name: &str, dtype: Option<String>, value: Expr<'_, Dynamic>) {
        self.need_top_level(name);
        let position = self.program.borrow().outputs.len();
        if self.program.borrow().outputs.iter().any(|output| output.name == name) {
            self.refuse(ProgramError::new(format!("there are two outputs `{}`", abridged(name))));
        }
        let kind = value.kind();
        self.program.borrow_mut().outputs.push(Output {
            name: name.into(),
            kind,
            dtype,
            may_be_wider: false,
        });
        self.operation(Op::Output(position), &[value], kind);
    }
}
