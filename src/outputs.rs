use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    Element, Result, Tensor,
    error::{invalid, position},
};

/// What a run returns: the outputs that went to memory, and a report.
#[derive(Debug, Clone)]
pub struct Outputs {
    pub(crate) outputs: Vec<Output>,
    pub(crate) report: Report,
}

impl Outputs {
    /// The output of this name.
    pub fn get(&self, name: &str) -> Result<&Output> {
        Ok(&self.outputs[position("output in memory", name, self.iter().map(Output::name))?])
    }

    /// The values of an output that is one tensor of type `T`.
    pub fn values<T: Element>(&self, name: &str) -> Result<&[T]> {
        match self.get(name)?.tensors() {
            [tensor] => Ok(tensor.values()?),
            tensors => Err(invalid!("the output `{name}` has {} tensors, not one", tensors.len())),
        }
    }

    /// Each output, in the program's order.
    pub fn iter(&self) -> impl Iterator<Item = &Output> + Clone {
        self.outputs.iter()
    }

    /// The outputs and the report, without a copy.
    pub fn into_parts(self) -> (Vec<Output>, Report) {
        (self.outputs, self.report)
    }

    /// What happened.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// One output in memory. It has the tensors of a checkpoint, or else one tensor without a name.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    pub(crate) name: String,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) shapes: Vec<Vec<usize>>,
    pub(crate) columns: Arc<[String]>,
    pub(crate) keys: GroupKeys,
    pub(crate) list: Option<Arc<List>>,
}

/// A parameter that is a list, for each number of which an output has a row.
#[derive(Debug, PartialEq)]
pub(crate) struct List {
    /// Its title in a table.
    pub name: String,
    pub numbers: Vec<f64>,
    /// If the output has groups, each of them has all those rows.
    pub groups: Option<u64>,
}

/// The keys of an output's groups, by their columns.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GroupKeys {
    pub texts: Vec<Tensor>,
    /// The groups whose key is null, in order.
    pub nulls: Vec<Vec<usize>>,
}

impl Output {
    /// Its name in the program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its tensors, in the order of the first input.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Its tensors, without a copy.
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        Ok(&self.tensors[position("tensor", name, self.tensors.iter().map(Tensor::name))?])
    }

    /// The names of its columns, if it has those of a table.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// If it has a row for each different key: for each column of keys, a tensor of strings.
    /// A null is empty there, and [`key_values`](Self::key_values) tells it from the empty text.
    pub fn keys(&self) -> &[Tensor] {
        &self.keys.texts
    }

    /// The key of each group in one column of [`keys`](Self::keys), or nothing where it is null.
    /// Panics if there is no such column.
    pub fn key_values(&self, column: usize) -> impl Iterator<Item = Option<&[u8]>> {
        let nulls = &self.keys.nulls[column];
        let texts = self.keys.texts[column].elements().enumerate();
        texts.map(|(group, text)| nulls.binary_search(&group).is_err().then_some(text))
    }

    /// If it has a row for each number of a parameter that is a list, that parameter's name and numbers.
    /// With groups too, its axes are the groups, the list and the columns.
    pub fn list(&self) -> Option<(&str, &[f64])> {
        self.list.as_ref().map(|list| (&*list.name, &*list.numbers))
    }

    /// The whole shape of each tensor, even of one that [`Sink::head`](crate::Sink::head) cut.
    pub fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.shapes.iter().map(Vec::as_slice)
    }
}

impl IntoIterator for Outputs {
    type Item = Output;
    type IntoIter = std::vec::IntoIter<Output>;

    fn into_iter(self) -> Self::IntoIter {
        self.outputs.into_iter()
    }
}

/// What happened in a run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The time that it took.
    pub seconds: f64,
    /// The bytes of tensors and tables that it read, temporary files included.
    pub bytes_read: u64,
    /// The most bytes that it had allocated at once, if a [`Meter`](crate::Meter) counted them.
    pub peak_bytes: Option<u64>,
    /// The iterations of the loops that are in no other loop, with those that were resumed from.
    pub iterations: u64,
    /// How many of those were done by an earlier run.
    pub resumed_from: u64,
    /// With a [`StateFolder`](crate::StateFolder), the number of this round, from 1.
    pub round: Option<u64>,
    /// The rows left out by [`NonFinite::Drop`](crate::NonFinite::Drop) or
    /// [`Missing::Drop`](crate::Missing::Drop), by file name and line. Only the first 10,000 are named.
    pub dropped: Vec<String>,
    /// The number of rows that were left out.
    pub dropped_count: u64,
    /// If an adapter was cut to a [rank](crate::Job::rank), the norm of what it lacks over the norm of the
    /// whole change. Of several adapters, it is the largest.
    pub lost: Option<f64>,
    /// What the user should know, the plan's warnings included.
    pub warnings: Vec<String>,
    /// What was chosen for the user while the data was read, such as leaving out a row of totals.
    pub notices: Vec<String>,
    /// The plan that ran. Dropping rows makes a new one, and so can values that a rewrite or the
    /// sparse format cannot take.
    pub(crate) plan: Arc<aggplan_planner::Plan>,
    pub(crate) measurements: aggplan_planner::Measurements,
    /// If rows lacked tensors, these ran in place of the plan.
    pub(crate) classes: Vec<ClassSummary>,
}

/// Some tensors that the same rows have, and how they are combined.
#[derive(Debug, Clone)]
pub(crate) struct ClassSummary {
    pub tensors: Vec<String>,
    pub rows: u64,
    /// Nothing, if no row has them.
    pub plan: Option<Arc<aggplan_planner::Plan>>,
    pub measurements: aggplan_planner::Measurements,
}

impl ClassSummary {
    /// Several of them, where JSON would have one plan. Each plan is the JSON of its class.
    pub fn to_json<'c>(all: impl Iterator<Item = (&'c Self, Option<Value>)>) -> Value {
        let one = |(class, plan): (&Self, _)| json!({ "tensors": class.tensors, "rows": class.rows, "plan": plan });
        json!({ "classes": Vec::from_iter(all.map(one)) })
    }
}

impl Report {
    /// This report and the plan that ran, as a JSON object.
    pub fn to_json(&self) -> String {
        let plans = self.classes.iter().map(|it| (it, it.plan.as_ref().map(|it| it.to_json(None))));
        let plan = match self.classes.is_empty() {
            true => self.plan.to_json(None),
            false => ClassSummary::to_json(plans),
        };
        let object = json!({
            "plan": plan,
            "seconds": self.seconds,
            "bytes_read": self.bytes_read,
            "iterations": self.iterations,
            "resumed_from": self.resumed_from,
            "round": self.round,
            "dropped": self.dropped,
            "dropped_count": self.dropped_count,
            "lost": self.lost,
            "warnings": self.warnings,
            "notices": self.notices,
        });
        format!("{object:#}\n")
    }
}
