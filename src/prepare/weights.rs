//! Reads the little data that planning needs: scalars, and weights, whose zeros save reading rows.

use aggplan_aggregators::Level;

use crate::{
    Result,
    error::require,
    source::{OpenFiles, Reader, Selection, View},
};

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
pub(super) fn weighed_rows(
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
