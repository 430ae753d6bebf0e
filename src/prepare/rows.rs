//! Which rows take part. Weights are read while planning, because a row of weight 0 need not be.

use aggplan_aggregators::Level;
use aggplan_planner::{Domain, Graph, Kind, Op};
use itertools::Itertools;

use super::first_stack;
use crate::{
    Job, Result,
    error::require,
    source::{OpenFiles, Reader, Selection, View},
};

/// The rows that take part.
pub(crate) struct Rows {
    /// All but those that were dropped for a NaN or an infinity.
    pub finite: Selection,
    computed: Selection,
    carried: Selection,
}

impl Rows {
    pub fn of(&self, domain: Domain) -> &Selection {
        match domain {
            Domain::Computed => &self.computed,
            Domain::Carried => &self.carried,
        }
    }

    pub(super) fn heap_bytes(&self) -> u64 {
        [&self.finite, &self.computed, &self.carried].map(Selection::heap_bytes).iter().sum()
    }

    /// Checks every input that is used as weights, and leaves out the rows that cannot matter.
    pub(super) fn weighed(
        job: &Job<'_>,
        graph: &Graph,
        views: &[Option<View<'_>>],
        finite: Selection,
        level: Level,
    ) -> Result<Self> {
        let mut rows = Self { computed: finite.clone(), carried: finite.clone(), finite };
        let has_output = |kind| {
            graph.ids().any(|id| matches!(graph[id].op, Op::Output(_)) && graph[id].kind == kind)
        };
        for weights in graph.ids().filter_map(|id| graph.weights(id)).unique() {
            let Op::Input(input) = graph[weights].op else { continue };
            let (name, view) =
                (&job.program.inputs()[input].name, views[input].as_ref().expect("it is bound"));
            let weighed = weighed_rows(name, view, first_stack(job, views), &rows.finite, level)?;
            if graph.common_weights() == Some(input) && !has_output(Kind::Stack) {
                if !has_output(Kind::PerRow) {
                    rows.computed = weighed.clone();
                }
                rows.carried = weighed;
            }
        }
        Ok(rows)
    }
}

/// Calls `visit` with the original row and the value of each selected row of a one-column view.
pub(super) fn for_each_value(
    view: &View<'_>,
    selection: &Selection,
    level: Level,
    mut visit: impl FnMut(u64, f64) -> Result<()>,
) -> Result<()> {
    let files = OpenFiles::new(view.parts.len());
    Reader { view, files: &files, selection, level }.scan(0, 4096, |row, _, tile| {
        (0..tile.rows())
            .try_for_each(|at| visit(selection.original(row + at as u64), tile.float(at, 0)))
    })
}

/// Checks the weights of the selected rows, and returns the rows whose weight is not 0.
fn weighed_rows(
    name: &str,
    weights: &View<'_>,
    stack: &View<'_>,
    selection: &Selection,
    level: Level,
) -> Result<Selection> {
    if weights.is_described() {
        return Ok(selection.clone());
    }
    let source = &weights.parts[0].name;
    let weighed = selection.without(|leave_out| {
        for_each_value(weights, selection, level, |row, weight| {
            require!(
                weight.is_finite() && weight >= 0.0,
                "weights must be finite and not negative, but `{name}` ({source}) gives {weight} to {}",
                stack.row_name(row)
            );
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
    Ok(weighed)
}
