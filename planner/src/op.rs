//! What the nodes of a graph compute.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use serde_json::{Value, json};

use crate::{
    AlongLines, Binary, Dense, Fold, Known, Number, RowReduction, TermKind, Unary, reduction::names,
};

/// The body of a loop, or 0 for the whole program. An inner one has a greater number.
pub type Scope = usize;
/// One value that one loop carries.
pub type Slot = usize;

/// What a node computes. Pinned plans and saved loops store checksums of these names, as
/// `stored_spelling` gives them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// The program's input at this position.
    Input(usize),
    /// A scalar that is known before any data is read.
    Constant(Number),
    /// One such number for each tensor: in each of its columns, or as a scalar of that level.
    PerTensor(Vec<Number>),
    /// One such number for each row, and perhaps for each of its tensors.
    PerRow(Known),
    /// One such number for each place of a list.
    List {
        /// The position in the program of the parameter that is the list. A `range` has none.
        parameter: Option<usize>,
        /// Its numbers, or what was computed of them.
        numbers: Vec<Number>,
    },
    /// Its operand, repeated along the axes that it lacks.
    Spread,
    /// An element-wise operator.
    Unary(Unary),
    /// An element-wise operator.
    Binary(Binary),
    /// The second operand where the first is not 0, and the third elsewhere.
    Where,
    /// `(x - shift) * scale` in one kernel, for a stack, a `per_column` and a `per_row` or scalar.
    ShiftScale,
    /// A registered aggregator. The operands are the values, the weights, the group of each row,
    /// then the parameters. A parameter that is a list gives a result for each number, and so do
    /// weights with an extra axis.
    AcrossRows {
        /// Its name in the registry.
        uri: String,
        /// Whether there is an operand of weights.
        is_weighted: bool,
        /// Whether there is an operand of group numbers.
        is_grouped: bool,
        /// The names of the last operands.
        parameters: Vec<String>,
    },
    /// A reduction within each row, or within each of its tensors.
    WithinRows(RowReduction),
    /// Gives each column the number of its tensor, from a value that has one for each tensor.
    Expand,
    /// 1 in the columns of each tensor up to the place from 0 that is its operand, and 0 after it.
    UpTo,
    /// A result of the line that each value is in. It can be read only once it is stored.
    AlongLines(AlongLines),
    /// A reduction of the [`Extra`](crate::Extra) axis.
    AlongExtra(Fold),
    /// A registered aggregator, to which the places of the extra axis are rows. The operands are the values,
    /// the weights, then the parameters.
    AcrossExtra {
        /// Its name in the registry.
        uri: String,
        /// Whether there is an operand of weights.
        is_weighted: bool,
        /// The names of the last operands.
        parameters: Vec<String>,
    },
    /// The place from 0 of each value in the order along the extra axis. Ties go by the second
    /// operand, if there is one, and then by index.
    Rank,
    /// Turns the axis of rows into an extra one.
    Gather,
    /// Turns an extra axis into that of the rows. Of a matrix, that is the second side.
    Scatter,
    /// Turns the axis of columns into an extra one, which is the second side of a matrix if there is one already.
    GatherColumns,
    /// Turns such an axis back into the columns.
    ScatterColumns,
    /// The product of two matrices, as they lie in memory. The first has no columns, and the second no rows.
    Product,
    /// Linear algebra on scalars.
    Dense(Dense),
    /// The position along the node's one axis.
    Index,
    /// Uniform numbers between 0 and 1, a function of a seed, a round and the position.
    Random,
    /// Standard normal noise from a run's secret key. The number tells this call from all others, and
    /// the operands are the iterations of the loops around it.
    Gaussian(usize),
    /// What a slot holds before the first iteration.
    Enter(Slot),
    /// What a slot holds at the head of an iteration.
    Carried(Slot),
    /// What a slot holds at the end of an iteration.
    Next(Slot),
    /// What a slot holds after its loop, which is the operand.
    Exit(Slot),
    /// The number of iterations before this one.
    Iteration,
    /// Ends its loop after an iteration in which its operand is not 0.
    Until,
    /// Runs a body. The operands are the most iterations, and whether there are any.
    Repeat(Scope),
    /// Writes its operand to the program's output at this position.
    Output(usize),
    /// `require` or `warn`. The operands are the condition, then the numbers in the message.
    Check {
        /// Whether a false condition is an error. If not, a true one is a warning.
        is_required: bool,
        /// The text before, between and after the numbers.
        message: Vec<String>,
        /// Whether the first operand is, for each tensor, the first row to complain of. That is infinite if there is
        /// nothing to complain of, and -1 if the condition has no rows.
        names_place: bool,
    },
    /// Ends the run if its operand is not 0, since the graph's rewrite cannot take these values.
    Guard,
}

/// With only the axes along which the numbers vary.
impl From<Known> for Op {
    fn from(known: Known) -> Self {
        let is_even = known.by_rows().all(|row| row.iter().all_equal());
        let first = known.by_rows().next().expect("there is a row");
        let are_rows_equal = known.by_rows().all_equal();
        match (are_rows_equal, is_even) {
            (true, true) => Self::Constant(first[0]),
            (true, false) => Self::PerTensor(first.into()),
            (false, true) => Self::PerRow(Known::new(known.rows(), 1, |row, _| known.get(row, 0))),
            (false, false) => Self::PerRow(known),
        }
    }
}

impl Op {
    /// Whether it needs all of the rows, or all of the columns.
    pub fn is_aggregate(&self) -> bool {
        matches!(self, Self::AcrossRows { .. } | Self::WithinRows(_)) || self.is_gather()
    }

    /// Whether it is an aggregate that only copies its values.
    pub fn is_gather(&self) -> bool {
        matches!(self, Self::Gather | Self::GatherColumns)
    }

    /// Whether it is an element-wise operator, which [`apply`](Self::apply) computes.
    pub(crate) fn is_operator(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Where)
    }

    /// The result of such an operator, given the number of each operand by its position.
    pub(crate) fn apply(&self, operand: impl Fn(usize) -> f64) -> f64 {
        match self {
            Self::Unary(op) => op.apply(operand(0)),
            Self::Binary(op) => op.apply(operand(0), operand(1)),
            _ => operand(if operand(0) == 0.0 { 2 } else { 1 }),
        }
    }

    /// What it reduces within rows, if it does.
    pub fn reduction(&self) -> Option<&RowReduction> {
        if let Self::WithinRows(reduction) = self { Some(reduction) } else { None }
    }

    /// Whether it reduces whole rows, each by itself, with the reducer of this name.
    pub(crate) fn reduces_rows_by(&self, name: &str) -> bool {
        self.reduction().is_some_and(|it| it.name == name && !it.is_within_tensors())
    }

    /// Whether it has a result for each pair of a row and a partner.
    pub fn is_pairwise(&self) -> bool {
        self.reduction().is_some_and(|reduction| reduction.terms == TermKind::Pairs)
    }

    /// Whether it has a result for each tensor.
    pub fn is_within_tensors(&self) -> bool {
        self.reduction().is_some_and(RowReduction::is_within_tensors)
    }

    /// Whether a pass only stores what it is made from, so that no other work of that pass can use it.
    pub fn is_made_in_store(&self) -> bool {
        matches!(self, Self::AlongLines(_))
    }

    /// Whether it is one of the things that a run, or an iteration, is for.
    pub fn is_goal(&self) -> bool {
        matches!(
            self,
            Self::Output(_)
                | Self::Check { .. }
                | Self::Guard
                | Self::Next(_)
                | Self::Until
                | Self::Repeat(_)
        )
    }

    /// The slot that it belongs to.
    pub fn slot(&self) -> Option<Slot> {
        match *self {
            Self::Enter(slot) | Self::Carried(slot) | Self::Next(slot) | Self::Exit(slot) => {
                Some(slot)
            }
            _ => None,
        }
    }

    /// How the checksums of pinned plans and saved loops spell it. No release may change that.
    pub(crate) fn stored_spelling(&self) -> Value {
        match self {
            // The words of a check may change.
            Self::Check { is_required, .. } => {
                json!({ "check": { "is_required": is_required, "message": [] } })
            }
            // So may the numbers of a list, like those of any parameter.
            Self::List { parameter, .. } => json!({ "list": parameter }),
            Self::WithinRows(reduction) => {
                let name = match &*reduction.name {
                    "argmin" => "arg_min",
                    names::SQUARED_DISTANCE => "squared_distance",
                    name => name,
                };
                match reduction.terms {
                    TermKind::Pairs => json!({ "pairs": name }),
                    _ if reduction.is_within_tensors() => json!({ "within_tensor": name }),
                    _ => json!({ "within_row": name }),
                }
            }
            _ => json!(self),
        }
    }

    /// A registered aggregator without groups or parameters.
    pub(crate) fn across_rows(uri: &str, is_weighted: bool) -> Self {
        Self::AcrossRows { uri: uri.into(), is_weighted, is_grouped: false, parameters: Vec::new() }
    }

    /// For a check whose operands have these values, its message if it has one to give.
    pub fn complaint(&self, operands: &[f64]) -> Option<String> {
        let Self::Check { is_required, message, .. } = self else { return None };
        let numbers = operands[1..].iter().map(|&value| Number::from(value).to_string());
        // A condition that is NaN has not been shown to be harmless.
        let complains = operands[0].is_nan() || (operands[0] == 0.0) == *is_required;
        complains.then(|| message.iter().cloned().interleave(numbers).collect())
    }
}

/// The iterations that a count allows, or why it is none. Only a loop with a condition may be endless.
pub fn iteration_limit(count: f64, has_condition: bool) -> Result<u64, String> {
    match count {
        f64::INFINITY if has_condition => Ok(u64::MAX),
        0.0..=9_007_199_254_740_992.0 if count.fract() == 0.0 => Ok(count as u64),
        _ => Err(format!("must be a whole number from 0 to 2^53, not {}", Number::from(count))),
    }
}
