use crate::{Kind, Op};

/// A checked program, before it has inputs or parameters.
#[derive(Debug, Clone)]
pub struct Program {
    pub(crate) inputs: Vec<Input>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) outputs: Vec<Output>,
    /// Operands come before what they feed.
    pub(crate) terms: Vec<Term>,
}

/// Data that a program takes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// Its name.
    pub name: String,
    /// Its axes.
    pub kind: Kind,
    /// The number that stands in every place when it is not given.
    pub default: Option<f64>,
    /// Whether the integer tensors of checkpoints stay out of the computation.
    pub carries_integers: bool,
}

/// A number that is fixed before planning.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its value when it is not given.
    pub default: Option<f64>,
}

/// A result of a program.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// Its name.
    pub name: String,
    /// Its axes.
    pub kind: Kind,
    /// The name of the dtype that it asks for.
    pub dtype: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Term {
    /// An operation, or something that only a job can answer.
    pub what: Result<Op, Question>,
    pub operands: Vec<usize>,
    pub kind: Kind,
    pub name: Option<String>,
    pub place: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Question {
    Parameter(usize),
    IsParameterGiven(usize),
    IsInputGiven(usize),
    Rows,
    Size,
}

impl Program {
    /// The most bytes of text in a program.
    pub const MAX_BYTES: usize = 1 << 20;
    /// The deepest nesting of an expression.
    pub const MAX_NESTING: usize = 100;
    /// The most operations in a program, counting each number and declaration.
    pub const MAX_OPERATIONS: usize = 10_000;
    /// The most aggregates in a program.
    pub const MAX_AGGREGATES: usize = 500;

    /// Its inputs, as declared.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Its parameters, as declared.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Its outputs, as declared.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }
}
