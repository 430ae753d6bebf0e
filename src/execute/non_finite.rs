//! Finds NaNs and infinities in inputs, mostly for free.
//!
//! A sum or a sort notices one by itself. So a round looks at an input only if some use of it could
//! hide one, and the culprit is searched for only once there is a suspicion.

use std::collections::BTreeSet;

use aggplan_aggregators::Tile;
use aggplan_planner::{Action, Binary, Instruction, Kind, NodeId, Op, Schedule, Unary};

use super::{
    run::{Environment, Run},
    stop::Stop,
};
use crate::{
    Diagnostic, Error, NonFinite, Result,
    error::{JobOption, diagnostic},
    tensors::{Reader, Selection},
};

/// Few enough that the search fits beside any plan's own memory.
const VALUES_AT_ONCE: u64 = 1 << 13;

/// For each of a schedule's reads and holds, whether its values in this band must be looked at.
pub(super) fn unguarded_reads(run: &Run<'_>, schedule: &Schedule, band: usize) -> Vec<bool> {
    let may_hide =
        if run.is_watching() { hiding(&run.env, schedule, band) } else { BTreeSet::new() };
    let is_unguarded = |id: &NodeId| {
        let is_exposed = may_hide.contains(id) || run.env.graph[*id].kind == Kind::PerRow;
        is_exposed && run.values.unverified.contains(id)
    };
    schedule.reads.iter().chain(&schedule.holds).map(is_unguarded).collect()
}

/// The values in which some use by a schedule could hide a NaN or an infinity.
fn hiding(env: &Environment<'_>, schedule: &Schedule, band: usize) -> BTreeSet<NodeId> {
    let Environment { graph, structure, .. } = *env;
    let notices = |instruction: &Instruction| {
        instruction.is_aggregate()
            && structure.types.notices_non_finite(instruction.node, band)
            && !structure.rows.may_skip(graph, instruction.node)
    };
    let noticing = schedule.instructions().filter(|instruction| notices(instruction));
    let noticed: BTreeSet<_> = noticing.map(|instruction| instruction.operands[0].node).collect();
    let mut may_hide = BTreeSet::new();
    let stages = schedule.stages.iter().rev();
    for instruction in stages.flat_map(|stage| stage.on_vectors.iter().chain(&stage.on_tiles).rev())
    {
        let op = &graph[instruction.node].op;
        // A minimum may hide what a sum beside it notices, as long as nothing is made of it.
        let is_beside_noticing = matches!(op, Op::AcrossRows { .. })
            && instruction.result.is_none()
            && matches!(instruction.operands[..], [only] if noticed.contains(&only.node));
        let passes_on = match instruction.action {
            Action::Aggregate { .. } => is_beside_noticing || notices(instruction),
            Action::Compute => keeps_non_finite(op) && !may_hide.contains(&instruction.node),
            Action::Write | Action::Keep => false,
        };
        if !passes_on {
            may_hide.extend(instruction.operands.iter().map(|operand| operand.node));
        }
    }
    may_hide
}

/// Whether a result is finite only if every operand is.
fn keeps_non_finite(op: &Op) -> bool {
    matches!(
        op,
        Op::Spread
            | Op::ShiftScale
            | Op::Unary(Unary::Negate | Unary::Abs)
            | Op::Binary(Binary::Add | Binary::Subtract | Binary::Multiply)
    )
}

/// Decides what to do when an aggregate has seen something that is not finite near `place`.
pub(super) fn suspect(
    run: &Run<'_>,
    id: NodeId,
    band: usize,
    place: impl FnOnce() -> Diagnostic,
) -> Result<(), Stop> {
    let env = &run.env;
    let Environment { graph, structure, .. } = *env;
    if structure.non_finite == NonFinite::Keep || !structure.types.notices_non_finite(id, band) {
        return Ok(());
    }
    // Of an expression it may be meant, as `inf` is; of the inputs themselves it is an overflow.
    let mut values = graph.operands(id).filter(|&operand| graph[operand].kind != Kind::Scalar);
    let is_of_inputs = values.all(|operand| env.input(operand).is_some());
    // Rows without weight are not searched, so the value of one may well come from a NaN.
    let has_weightless = structure.rows.weighed.len() < env.rows(graph[id].domain)
        || env.data.table.is_some() && graph.common_weights().is_some();
    let may_be_excused = graph[id].kind.has_rows() && has_weightless;
    let overflow = (is_of_inputs && !may_be_excused).then(|| {
        Error::Overflow(diagnostic!(format!("{} overflows f64", graph.label(id)), place()))
    });
    match overflow {
        _ if run.is_watching() => Err(Stop::Suspect(overflow)),
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

/// Scans the inputs. A NaN or an infinity is an error, unless its row may be dropped. Returns the rows that are left.
pub(crate) fn finite_rows(run: &Run<'_>) -> Result<Selection> {
    let env = &run.env;
    let rows = &env.structure.rows;
    let finite = rows.finite.without(|drop_row| {
        for id in env.graph.ids().filter(|&id| env.is_unscreened(id)) {
            let mut reader = run.values.reader(env, id);
            if env.graph[id].kind.has_rows() {
                reader.selection = &rows.weighed;
            }
            for band in
                env.bands(id).into_iter().filter(|&band| reader.view.dtypes[band].is_float())
            {
                scan_band(env, id, reader, band, drop_row)?;
            }
        }
        Ok(())
    })?;
    if finite.len() == 0 {
        let drop = JobOption::NonFinite.set_to("drop");
        return Err(Error::invalid(diagnostic!(
            "every row holds a NaN or an infinity, so ",
            drop,
            " leaves none"
        )));
    }
    Ok(finite)
}

fn scan_band(
    env: &Environment<'_>,
    id: NodeId,
    reader: Reader<'_>,
    band: usize,
    drop_row: &mut dyn FnMut(u64),
) -> Result<()> {
    let has_rows = env.graph[id].kind.has_rows();
    let may_drop = has_rows && env.structure.non_finite == NonFinite::Drop;
    reader.scan(band, VALUES_AT_ONCE, |first_row, first_column, tile| {
        env.session.go_on()?;
        if tile.is_finite(env.level()) {
            return Ok(());
        }
        for row in 0..tile.rows() {
            let Some(column) = first_odd_column(tile, row) else { continue };
            let original = reader.selection.original(first_row + row as u64);
            if may_drop {
                drop_row(original);
                continue;
            }
            let file = reader.view.row_name(original);
            let value = if tile.float(row, column).is_nan() { "a NaN" } else { "an infinity" };
            let place = reader.view.layout.place(band, first_column + column as u64);
            let found = diagnostic!(format!("{file}: there is {value}"), place, "; ");
            let message = match has_rows {
                true => {
                    let drop = JobOption::NonFinite.set_to("drop");
                    let stack = env.view(env.structure.stack_input);
                    stack.about_row(original, diagnostic!(found, drop, " leaves such rows out"))
                }
                false => diagnostic!(found, format!("`{}` must be finite", env.graph.label(id))),
            };
            let input = env.input(id).expect("only inputs are scanned");
            return Err(Error::NonFinite(message.with_input(&env.structure.inputs[input].name)));
        }
        Ok(())
    })
}

fn first_odd_column(tile: &Tile<'_>, row: usize) -> Option<usize> {
    (0..tile.columns()).find(|&column| !tile.float(row, column).is_finite())
}
