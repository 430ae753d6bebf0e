//! A plan as data, to walk or to keep.
//!
//! What these types serialize is the plan's snapshot: its decisions, without any estimate.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::{Constraint, Count, Exec, Kind, Sweep};
pub use crate::{Cost, Format, Location, Substitution};

/// A whole plan.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tree {
    /// The inputs that are data.
    pub inputs: Vec<Value>,
    /// The rewrite that it has, if any.
    pub rewrite: Option<Rewritten>,
    /// What it does, in order.
    pub operations: Vec<Operation>,
    /// Its time, its peak memory, and what it reads from files.
    #[serde(skip)]
    pub cost: Cost,
    /// How often it goes through the stack, with each iteration of a loop counted.
    #[serde(skip)]
    pub scans: f64,
    /// The bytes of all its temporary files together.
    #[serde(skip)]
    pub temp_disk_bytes: u64,
    /// The candidates that the validity checks rejected.
    #[serde(skip)]
    pub rejected: Vec<Rejected>,
    /// The best plan under each further constraint, if those were asked for.
    #[serde(skip)]
    pub runners_up: Vec<RunnerUp>,
}

/// Another form of the program.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rewritten {
    /// What it is, in a sentence.
    pub description: String,
    /// The variables that it carries in another form.
    pub substitutions: Vec<Substitution>,
}

/// One thing that a plan does.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Operation {
    /// What explain calls it, such as `Pass 1`.
    pub title: String,
    /// What it is, with its properties.
    #[serde(flatten)]
    pub kind: OperationKind,
    /// The stored values that it reads.
    pub reads: Vec<Value>,
    /// The aggregates and the named values that it computes.
    pub computes: Vec<Value>,
    /// The values that it stores for later. A loop keeps those that it carries.
    pub keeps: Vec<Value>,
    /// The outputs that it writes.
    pub writes: Vec<Value>,
    /// The operations inside it.
    pub body: Vec<Operation>,
    /// The estimates for one run of it, with its body.
    #[serde(skip)]
    pub cost: Cost,
}

/// The kinds of [`Operation`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
#[non_exhaustive]
pub enum OperationKind {
    /// Reads a table, keys or adapters once, and stores them as arrays.
    #[non_exhaustive]
    Staging {
        /// Where it stores them.
        location: Location,
        /// How many threads read.
        threads: usize,
    },
    /// Reads a table once, to count its rows and to number its keys.
    #[non_exhaustive]
    Survey {
        /// How many threads or tasks read.
        threads: usize,
    },
    /// A sweep over a stack.
    Pass(Sweeping),
    /// A sweep over vectors alone.
    Step(Sweeping),
    /// Repeats its body.
    #[non_exhaustive]
    Loop {
        /// How often, unless the data decide that.
        iterations: Option<u64>,
        /// The iterations that it is priced at.
        #[serde(skip)]
        priced_iterations: u64,
    },
    /// Runs its body on one pack of tensors after the other.
    #[non_exhaustive]
    ByTensors {
        /// The number of packs.
        packs: usize,
        /// How many run at once.
        at_once: usize,
    },
    /// Runs its body on the tensors that the same rows have.
    Class,
    /// Makes or moves a copy.
    #[non_exhaustive]
    Copy {
        /// How much of the value, from 0 to 1.
        share: f64,
    },
    /// Frees a copy.
    Release,
    /// Makes an adapter or a model of the results.
    Finishing,
}

/// The properties of a pass or a step.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sweeping {
    /// How blocks follow each other.
    pub sweep: Sweep,
    /// How they are encoded.
    pub format: Format,
    /// The rows of a block.
    pub block_rows: u64,
    /// The columns of a block.
    pub block_columns: u64,
    /// Where tasks run.
    pub exec: Exec,
    /// How many run at once.
    pub threads: usize,
    /// It runs once for each of so many slices of the groups.
    pub group_slices: u64,
    /// Whether its groups are partitioned.
    pub is_partitioned: bool,
    /// Whether a selection reads its rows in several rounds.
    pub selects_in_rounds: bool,
}

/// A value of the program.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Value {
    /// Its name, or else its expression.
    pub name: String,
    /// Its expression, after its name if it has one.
    pub definition: String,
    /// Which of the rows and the columns it has.
    pub kind: Kind,
    /// Its axes.
    pub axes: Axes,
    /// How it is stored, where it is read or kept.
    pub storage: Option<Storage>,
}

/// The axes of a value, which display as in `8 rows x 1,000 columns`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Axes(pub Vec<Axis>);

/// One axis of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Axis {
    /// What runs along it.
    pub name: AxisName,
    /// Its places.
    pub length: u64,
}

/// What runs along an [`Axis`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AxisName {
    /// The rows of the stack.
    Rows,
    /// Its columns.
    Columns,
    /// Its tensors.
    Tensors,
    /// Groups.
    Groups,
    /// The rows again, as the other side of a pair.
    Peers,
    /// The numbers of a list.
    List,
}

/// The properties of a stored value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Storage {
    /// How its values are encoded.
    pub format: Format,
    /// Where they are.
    pub location: Location,
    /// Its size.
    #[serde(skip)]
    pub bytes: u64,
}

/// The candidates of one sweep that one validity check rejected.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Rejected {
    /// The name of the check.
    pub check: String,
    /// How many there were.
    pub count: u64,
    /// The most promising of them.
    pub example: Sweeping,
    /// Why it is not valid.
    pub reason: String,
}

/// The best plan under one more constraint.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunnerUp {
    /// Given to the job, it reproduces that plan.
    pub constraint: Constraint,
    /// Nothing, if no valid plan is left.
    pub plan: Option<Tree>,
}

impl Tree {
    /// Every operation, each before those inside it.
    pub fn walk(&self) -> impl Iterator<Item = &Operation> {
        let mut pending = Vec::from_iter(self.operations.iter().rev());
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.body.iter().rev());
            Some(next)
        })
    }

    /// The same job, run by a plan for each class of tensors. Each has a title and a share of the columns.
    #[doc(hidden)]
    pub fn of_classes(self, classes: Vec<(String, f64, Option<Tree>)>) -> Self {
        let mut whole = Self { operations: Vec::new(), scans: 0.0, temp_disk_bytes: 0, ..self };
        for (title, share, plan) in classes {
            let mut class = Operation::new(title, OperationKind::Class, Cost::default());
            if let Some(plan) = plan {
                whole.scans += share * plan.scans;
                whole.temp_disk_bytes += plan.temp_disk_bytes;
                class.cost = plan.cost;
                class.body = plan.operations;
            }
            whole.operations.push(class);
        }
        whole
    }
}

impl Operation {
    pub(super) fn new(title: impl Into<String>, kind: OperationKind, cost: Cost) -> Self {
        Self {
            title: title.into(),
            kind,
            reads: Vec::new(),
            computes: Vec::new(),
            keeps: Vec::new(),
            writes: Vec::new(),
            body: Vec::new(),
            cost,
        }
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("scalar");
        }
        let words = self.0.iter().map(|axis| {
            Count(axis.length).of(match axis.name {
                AxisName::Rows => "row",
                AxisName::Columns => "column",
                AxisName::Tensors => "tensor",
                AxisName::Groups => "group",
                AxisName::Peers => "peer",
                AxisName::List => "list item",
            })
        });
        write!(f, "{}", words.format(" x "))
    }
}
