//! Which rows take part. Weights are read while planning, because a row of weight 0 need not be.

use std::collections::BTreeMap;

use aggplan_aggregators::{Buffer, Level};
use aggplan_planner::{Domain, Graph, Kind, NodeId, Op};
use itertools::Itertools;

use crate::{
    Job, NonFinite, Result,
    error::{invalid, require},
    storage::OpenFiles,
    tensors::{Block, Reader, Selection, View},
};

/// The rows that take part.
#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ActiveRows {
    /// All but those that were dropped for a NaN or an infinity.
    pub finite: Selection,
    /// Those of them that can affect an aggregate across rows.
    pub weighed: Selection,
    /// Whether the computed columns of rows without weight are read all the same, for an output that has rows.
    reads_all_computed: bool,
    /// The same for their carried columns, for an output that is a stack.
    reads_all_carried: bool,
    /// The inputs of weights that were read.
    weights: Vec<usize>,
    /// The one of them that weighs every aggregate, if one does.
    common_weights: Option<usize>,
    /// The inputs of weights that give 0 to no row that is read.
    positive_weights: Vec<usize>,
    /// For weights so far from 1 that their products could leave the range of f64, a power of two
    /// that brings them near it.
    pub(super) weight_scales: BTreeMap<usize, f64>,
}

impl ActiveRows {
    /// The rows before any weights are read. Those of a table that is not yet counted never are.
    pub(super) fn unweighed(graph: &Graph, finite: Selection, is_estimate: bool) -> Self {
        let has_output = |kind| {
            graph.ids().any(|id| matches!(graph[id].op, Op::Output(_)) && graph[id].kind == kind)
        };
        let mut weights = Vec::new();
        if !is_estimate {
            for node in graph.ids().filter_map(|id| graph.weights(id)).unique() {
                if let Op::Input(input) = graph[node].op {
                    weights.push(input);
                }
            }
        }
        Self {
            weighed: finite.clone(),
            finite,
            reads_all_computed: has_output(Kind::Stack) || has_output(Kind::PerRow),
            reads_all_carried: has_output(Kind::Stack),
            weights,
            common_weights: graph.common_weights(),
            positive_weights: Vec::new(),
            weight_scales: BTreeMap::new(),
        }
    }

    /// Whether the weights, as they are now, lead to the same rows and scales.
    pub(super) fn still_hold(
        &self,
        job: &Job<'_>,
        views: &[Option<View<'_>>],
        level: Level,
    ) -> Result<bool> {
        Ok(self.weights.is_empty() || self.weigh(job, views, level)? == *self)
    }

    /// Checks every input that is used as weights, and leaves out the rows that cannot matter.
    pub(super) fn weigh(
        &self,
        job: &Job<'_>,
        views: &[Option<View<'_>>],
        level: Level,
    ) -> Result<Self> {
        let mut rows = Self {
            finite: self.finite.clone(),
            weighed: self.finite.clone(),
            weights: self.weights.clone(),
            positive_weights: Vec::new(),
            weight_scales: BTreeMap::new(),
            ..*self
        };
        let stack = views[job.program.first_stack()].as_ref().expect("the first stack is data");
        for &input in &self.weights {
            let name = &job.program.inputs()[input].name;
            let view = views[input].as_ref().expect("it is bound");
            let (weighed, largest) = weighed_rows(name, view, stack, &rows.finite, level)?;
            let count = weighed.len();
            if self.common_weights == Some(input) {
                rows.weighed = weighed;
            }
            if count == rows.of(Domain::Computed).len() {
                rows.positive_weights.push(input);
            }
            if !(1e-20..1e20).contains(&largest) {
                let exponent = (-largest.log2() as i32).clamp(-1000, 1000);
                rows.weight_scales.insert(input, 2f64.powi(exponent));
            }
        }
        Ok(rows)
    }

    /// Whether a row that weighs nothing is read all the same.
    pub fn reads_weightless(&self) -> bool {
        self.reads_all_computed
    }

    /// The rows that a sweep of this domain reads.
    pub fn of(&self, domain: Domain) -> &Selection {
        let reads_all = match domain {
            Domain::Computed => self.reads_all_computed,
            Domain::Carried => self.reads_all_carried,
        };
        if reads_all { &self.finite } else { &self.weighed }
    }

    /// Whether an aggregate may pass over a row that is read, because its weight is 0.
    pub fn may_skip(&self, graph: &Graph, id: NodeId) -> bool {
        let Some(weights) = graph.weights(id) else { return false };
        !matches!(graph[weights].op, Op::Input(input) if self.positive_weights.contains(&input))
    }

    /// A run that may drop rows has room for that from the start, so it is never refused halfway.
    pub(super) fn heap_bytes(&self, job: &Job<'_>) -> u64 {
        let has_zeros = self.weighed.len() < self.finite.len();
        let may_have_gaps = job.non_finite == NonFinite::Drop || self.finite.left_out_count() > 0;
        let selections = u64::from(may_have_gaps) + u64::from(has_zeros);
        selections * self.finite.bytes_with_gaps()
    }
}

/// The number in one row of a view of one column.
pub(super) fn value_in_row(view: &View<'_>, row: u64, level: Level) -> Result<f64> {
    let files = &OpenFiles::new(view.file_count());
    let reader = Reader { view, files, selection: &Selection::all(row + 1), level };
    let mut block = Block::default();
    reader.fetch(0, row..row + 1, 0..1, &mut block, &mut Buffer::default())?;
    Ok(block.tile()?.float(0, 0))
}

/// Calls `visit` with the original row and the value of each selected row of a one-column view.
fn for_each_value(
    view: &View<'_>,
    selection: &Selection,
    level: Level,
    mut visit: impl FnMut(u64, f64) -> Result<()>,
) -> Result<()> {
    let files = OpenFiles::new(view.file_count());
    Reader { view, files: &files, selection, level }.scan(0, 4096, |row, _, tile| {
        (0..tile.rows())
            .try_for_each(|at| visit(selection.original(row + at as u64), tile.float(at, 0)))
    })
}

/// Checks the weights of the selected rows, and returns the rows whose weight is not 0, and the
/// largest weight.
fn weighed_rows(
    name: &str,
    weights: &View<'_>,
    stack: &View<'_>,
    selection: &Selection,
    level: Level,
) -> Result<(Selection, f64)> {
    if weights.is_described() {
        return Ok((selection.clone(), 1.0));
    }
    let source = &weights.parts[0].name;
    let mut largest = 0.0;
    let weighed = selection.without(|leave_out| {
        for_each_value(weights, selection, level, |row, weight| {
            if !(weight.is_finite() && weight >= 0.0) {
                let problem = invalid!(
                    "weights must be finite and not negative, but `{name}` ({source}) gives {weight} to {}",
                    stack.row_name(row)
                );
                return Err(problem.with_input(name).amended(|it| stack.about_row(row, it)));
            }
            largest = weight.max(largest);
            if weight == 0.0 {
                leave_out(row);
            }
            Ok(())
        })
    })?;
    let remaining = if selection.left_out_count() > 0 { " that remain" } else { "" };
    require!(
        weighed.len() > 0,
        "weights must not all be zero, but `{name}` ({source}) gives 0 to all rows{remaining}"
    );
    Ok((weighed, largest))
}
