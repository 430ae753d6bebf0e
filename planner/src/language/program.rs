//! A program as the builder leaves it: its declarations, and a list of terms.

use serde::Serialize;
use serde_json::json;

use crate::{Kind, LineFunction, Number, Op, Scope, Slot, stored::checksum};

/// A checked program, before it has inputs or parameters.
#[derive(Debug, Clone)]
pub struct Program {
    pub(crate) name: String,
    pub(crate) robustness: Option<Robustness>,
    /// The identities of the earlier programs that it corrects.
    pub(crate) corrects: Vec<u32>,
    /// The earlier programs to which it adds optional inputs, the earliest first.
    pub(crate) extends: Vec<Predecessor>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) outputs: Vec<Output>,
    /// Operands come before what they feed.
    pub(crate) terms: Vec<Term>,
    pub(crate) loops: usize,
}

/// An earlier program that had only the first of a program's inputs. A job that gives no other
/// input has the same graph with both.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Predecessor {
    /// Its [identity](Program::identity).
    pub identity: u32,
    /// The number of its inputs.
    pub inputs: usize,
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
    /// If the integer tensors of checkpoints stay out of the computation, what results hold for them.
    pub integers: Option<Integers>,
    /// Whether it is a `per_column` value with a row for each group.
    pub has_groups: bool,
    /// Whether it is the keys of `by =`, which a job turns into group numbers.
    pub is_key: bool,
}

/// What a result holds for the integer tensors that are carried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Integers {
    /// Their median.
    #[default]
    Median,
    /// Those of the last row.
    Last,
    /// Their greatest value.
    Max,
    /// Those of the input `base`, so that nothing of a row is in them.
    Base,
}

/// A number, or patterns for the names of tensors, that is fixed before planning.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its value when it is not given.
    pub default: Option<f64>,
    /// The axes along which it may vary. Along the columns, it has a number for each tensor.
    pub kind: Kind,
    /// Whether it may be a list of any length, for each number of which an aggregate has a result.
    pub is_list: bool,
    /// If it is patterns, those that it has when it is not given.
    pub patterns: Option<String>,
}

/// A program's declaration that it is a rule for hostile clients.
///
/// A server gives the clients of such a rule equal weights, since a hostile one can claim any.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Robustness {
    /// The parameter that counts the bad clients, if there is one.
    pub faulty: Option<String>,
    /// The parameter that must be given for the declaration to hold, if there is one.
    pub needs: Option<String>,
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
    /// Whether that is only the least, so that wider inputs give a wider result.
    pub may_be_wider: bool,
}

/// Patterns for the names of tensors, such as `*.bias,*norm*`: fixed ones, or a parameter.
#[derive(Debug, Clone, Serialize)]
pub struct Patterns(pub(crate) PatternSource);

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PatternSource {
    Fixed(String),
    Parameter(usize),
}

/// One value or statement of a program. A job binds it to a node of the graph.
#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub what: What,
    pub operands: Vec<usize>,
    pub kind: Kind,
    pub extra: Option<ExtraAxis>,
    /// If it makes an axis of groups, the term with their number.
    pub groups: Option<usize>,
    /// The loop in whose text it stands.
    pub scope: Scope,
    /// The [`What::Guard`] without which it has no value.
    pub guard: Option<usize>,
    pub name: Option<String>,
    pub place: Option<String>,
}

/// An [`Extra`](crate::Extra) before a job gives it a length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ExtraAxis {
    Groups,
    Peers,
    Columns,
    List,
    GroupsAndList,
    GroupPairs,
}

impl ExtraAxis {
    /// Whether it is one axis, and not two.
    pub fn is_single(self) -> bool {
        !matches!(self, Self::GroupsAndList | Self::GroupPairs)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Groups => "groups",
            Self::Peers => "peers",
            Self::Columns => "paired columns",
            Self::GroupPairs => "pairs of groups",
            Self::List => "a list",
            Self::GroupsAndList => "groups and a list",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum What {
    /// `Next` also has its slot's head as an operand, if there is one. `Enter` has the `Next` and
    /// the value before the loop, and `Exit` has the loop's guard, the loop and those two.
    Op(Op),
    /// Something that only a job can answer.
    Question(Question),
    /// Holds unless its operand is the constant 0. That of a branch must be a constant.
    Guard { is_branch: bool },
    /// The second operand if the first, a guard, holds, and otherwise the third.
    Choice,
    /// A variable as a loop's body finds it. Without a slot the body does not change it.
    Head(Option<Slot>),
    /// 1 in the tensors whose names match, and 0 elsewhere.
    Matches(Patterns),
    /// Keeps the tensors whose names match out of the computation on this input.
    Carry(usize, Patterns),
    /// Forbids aggregates to skip the missing values of this input.
    Complete(usize),
    /// The list of as many whole numbers from 0 as its operand says.
    Range,
    /// The number of values in each tensor.
    TensorSize,
    /// The value of its first operand whose rank from 1 is the second.
    Kth { is_per_tensor: bool },
    /// 1 at the greatest values in each tensor of its first operand, of which the second is the number.
    Top,
    /// The length of each tensor along the axis that is its operand.
    LineSize,
    /// A result of each line of its first operand, along the axis that is the second.
    AlongLines(LineFunction),
    /// The result of the reducer of this name, within each tensor of its operand.
    WithinTensors(&'static str),
    /// A function of matrices, which may be several nodes.
    Matrix(MatrixFunction),
    /// What a variable has before it is set.
    Unset,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MatrixFunction {
    /// Of values, and weights with an extra axis.
    WeightedSums {
        averages: bool,
    },
    /// A stack as a `per_row` value with paired columns.
    PairedColumns,
    /// The sums over the columns of the products of two values with groups.
    InnerProducts,
    /// Of a `per_row` and a `per_column` value, over the extra axis of both.
    Product,
    /// A matrix with pairs, times values along one of its sides.
    Apply,
    Transpose,
    /// Moves a vector between the rows and the columns.
    Move,
    Identity,
    Solve,
    Eigenvectors,
    Eigenvalues,
    Orthonormalize,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Question {
    Parameter(usize),
    IsParameterGiven(usize),
    IsInputGiven(usize),
    Rows,
    Size,
    /// The number of different keys.
    Groups,
}

impl Program {
    /// The most bytes of text in a program.
    pub const MAX_BYTES: usize = 1 << 20;
    /// The deepest nesting of expressions, blocks and calls.
    pub const MAX_NESTING: usize = 100;
    /// The deepest nesting of loops.
    pub const MAX_LOOP_DEPTH: usize = 16;
    /// The most loops in a program.
    pub const MAX_LOOPS: usize = 200;
    /// The most operations in a program, counting each number, declaration and call of a function.
    pub const MAX_OPERATIONS: usize = 10_000;
    /// The most aggregates in a program.
    pub const MAX_AGGREGATES: usize = 500;

    /// The term that a variable held before the loops around it, or else the term itself.
    pub(super) fn outside_loops<'p>(&'p self, mut term: &'p Term) -> &'p Term {
        while let What::Head(_) = term.what {
            term = &self.terms[term.operands[0]];
        }
        term
    }

    /// A checksum of what it computes and how, whatever its comments, spacing, messages and names of variables.
    /// Saved loops store it, so no release may change it.
    #[doc(hidden)]
    pub fn identity(&self) -> u32 {
        let terms = self.terms.iter().map(|it| {
            let what = match &it.what {
                What::Op(op) => json!({ "op": op.stored_spelling() }),
                what => json!(what),
            };
            json!([what, it.operands, it.groups, it.guard])
        });
        let inputs = self
            .inputs
            .iter()
            .map(|it| json!([it.name, it.kind, it.default.map(Number::from), it.integers]));
        let parameters = self.parameters.iter().map(|it| json!(it.name));
        checksum(&terms.chain(inputs).chain(parameters).collect())
    }

    /// Marks it as the correction of earlier programs, by their [identities](Self::identity).
    #[doc(hidden)]
    pub fn correcting(self, identities: &[u32]) -> Self {
        Self { corrects: identities.into(), ..self }
    }

    /// Marks it as earlier programs with more optional inputs. The earliest comes first.
    #[doc(hidden)]
    pub fn extending(self, predecessors: &[Predecessor]) -> Self {
        Self { extends: predecessors.into(), ..self }
    }

    /// The identity that saved loops and rounds store: that of the earliest program which has all
    /// the inputs that a job gives.
    #[doc(hidden)]
    pub fn saved_identity(&self, is_given: impl Fn(&Input) -> bool) -> u32 {
        let suffices =
            |earlier: &&Predecessor| !self.inputs[earlier.inputs..].iter().any(&is_given);
        self.extends.iter().find(suffices).map_or_else(|| self.identity(), |it| it.identity)
    }

    /// Whether something that was stored for the program of this identity is outdated by this one.
    /// Without an identity, it may be so for any program that was ever corrected.
    #[doc(hidden)]
    pub fn outdates(&self, identity: Option<u32>) -> bool {
        match identity {
            Some(identity) => identity != self.identity() && self.corrects.contains(&identity),
            None => !self.corrects.is_empty(),
        }
    }

    /// The name that [`parse_named`](Self::parse_named) gave it, or else `program`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its declaration that it is a rule for hostile clients, if it makes one.
    pub fn robustness(&self) -> Option<&Robustness> {
        self.robustness.as_ref()
    }

    /// The position among its [`inputs`](Self::inputs) of the first stack, which every program has.
    pub fn first_stack(&self) -> usize {
        self.inputs.iter().position(|it| it.kind == Kind::Stack).expect("a program has a stack")
    }

    /// Whether it asks for the number of rows.
    #[doc(hidden)]
    pub fn counts_rows(&self) -> bool {
        let asks = |term: &Term| matches!(term.what, What::Question(Question::Rows));
        self.terms.iter().any(asks) || self.pairs_rows_with_columns()
    }

    /// Whether it has `as_rows` or `as_columns`.
    #[doc(hidden)]
    pub fn pairs_rows_with_columns(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.what, What::Matrix(MatrixFunction::Move)))
    }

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
