//! Finds NaNs and infinities in inputs, mostly for free.
//!
//! A sum or a sort notices one by itself. So a round looks at an input only if some use of it could
//! hide one, and the culprit is searched for only once there is a suspicion.

use std::collections::BTreeSet;

use aggplan_planner::{Action, Binary, Instruction, Kind, NodeId, Op, Schedule, Unary, WithinRow};

use super::{Run, Stop};
use crate::{
    Diagnostic, Error, NonFinite, Result,
    error::{JobOption, diagnostic},
    tensors::Selection,
};

/// Few enough that the search fits beside any plan's own memory.
const VALUES_AT_ONCE: u64 = 1 << 13;

impl Run<'_> {
    pub(super) fn is_watching(&self) -> bool {
        self.prepared.job.non_finite != NonFinite::Keep && !self.unverified.is_empty()
    }

    /// For each of a schedule's reads and holds, whether its values in this band must be looked at.
    pub(super) fn unguarded_reads(&self, schedule: &Schedule, band: usize) -> Vec<bool> {
        if !self.is_watching() {
            return vec![false; schedule.reads.len() + schedule.holds.len()];
        }
        let graph = self.prepared.graph();
        let notices = |step: &Instruction| {
            matches!(step.action, Action::Aggregate { .. })
                && self.notices(step.node, band)
                && !self.prepared.rows.may_skip(graph, step.node)
        };
        let noticed =
            schedule.instructions().filter(|step| notices(step)).map(|it| it.operands[0].0);
        let (noticed, mut may_hide) = (BTreeSet::from_iter(noticed), BTreeSet::new());
        let stages = schedule.stages.iter().rev();
        for step in stages.flat_map(|stage| stage.on_vectors.iter().chain(&stage.on_tiles).rev()) {
            let passes_on = match (&step.action, &graph[step.node].op) {
                // A minimum may hide what a sum beside it notices, as long as nothing is made of it.
                (Action::Aggregate { .. }, Op::AcrossRows { .. })
                    if matches!(step.operands[..], [(only, _)] if noticed.contains(&only))
                        && step.result.is_none() =>
                {
                    true
                }
                (Action::Aggregate { .. }, _) => notices(step),
                (Action::Compute, op) => keeps_non_finite(op) && !may_hide.contains(&step.node),
                _ => false,
            };
            may_hide.extend(step.operands.iter().map(|&(id, _)| id).filter(|_| !passes_on));
        }
        let is_unguarded = |&id: &NodeId| {
            let is_exposed = may_hide.contains(&id) || graph[id].kind == Kind::PerRow;
            is_exposed && self.unverified.contains(&id)
        };
        schedule.reads.iter().chain(&schedule.holds).map(is_unguarded).collect()
    }

    fn notices(&self, id: NodeId, band: usize) -> bool {
        match self.prepared.types.description(id, band) {
            Some(description) => description.notices_non_finite,
            None => matches!(
                self.prepared.graph()[id].op,
                Op::WithinRow(WithinRow::Sum | WithinRow::Norm) | Op::Pairs(_)
            ),
        }
    }

    /// Decides what to do when an aggregate has seen something that is not finite near `place`.
    pub(super) fn suspect(
        &self,
        id: NodeId,
        band: usize,
        place: impl FnOnce() -> Diagnostic,
    ) -> Result<(), Stop> {
        let graph = self.prepared.graph();
        if self.prepared.job.non_finite == NonFinite::Keep || !self.notices(id, band) {
            return Ok(());
        }
        // Of an expression it may be meant, as `inf` is; of the inputs themselves it is an overflow.
        let mut values = graph.operands(id).filter(|&id| graph[id].kind != Kind::Scalar);
        let rows = &self.prepared.rows;
        // Rows without weight are not searched, so the value of one may well come from a NaN.
        let has_weightless = rows.weighed.len() < rows.of(graph[id].domain).len()
            || self.prepared.is_direct() && graph.common_weights().is_some();
        let may_be_excused = graph[id].kind.has_rows() && has_weightless;
        let overflow = !may_be_excused && values.all(|id| self.prepared.input(id).is_some());
        let overflow = overflow.then(|| {
            Error::Overflow(diagnostic!(format!("{} overflows f64", graph.label(id)), place()))
        });
        match overflow {
            _ if self.is_watching() => Err(Stop::Suspect(overflow)),
            overflow => overflow.map_or(Ok(()), |error| Err(error.into())),
        }
    }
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

/// Scans the inputs after an attempt has stopped. Returns the rows to go on with if any were
/// dropped, and nothing if the suspicion was false.
pub(super) fn investigate(run: &Run<'_>, stop: Stop) -> Result<Option<Selection>> {
    let otherwise = match stop {
        Stop::Unsound(_) => None,
        // A row that has yet to be dropped may be what overflowed, or what broke a requirement.
        Stop::Failed(error @ (Error::Invalid(_) | Error::Overflow(_)))
            if run.is_watching() && run.prepared.job.non_finite == NonFinite::Drop =>
        {
            Some(error)
        }
        Stop::Failed(error) => return Err(error),
        Stop::Suspect(otherwise) => otherwise,
    };
    let (prepared, graph) = (run.prepared, run.prepared.graph());
    let finite = prepared.rows.finite.without(|drop_row| {
        for (id, mut reader) in graph
            .ids()
            .filter(|&id| !prepared.is_screened(id))
            .filter_map(|id| Some((id, run.reader(id)?)))
        {
            if graph[id].kind.has_rows() {
                reader.selection = &prepared.rows.weighed;
            }
            let may_drop = prepared.job.non_finite == NonFinite::Drop && graph[id].kind.has_rows();
            for band in
                prepared.bands(id).into_iter().filter(|&band| reader.view.dtypes[band].is_float())
            {
                reader.scan(band, VALUES_AT_ONCE, |first_row, first_column, tile| {
                    run.session.go_on()?;
                    if tile.is_finite(run.level) {
                        return Ok(());
                    }
                    for row in 0..tile.rows() {
                        let Some(column) =
                            (0..tile.columns()).find(|&at| !tile.float(row, at).is_finite())
                        else {
                            continue;
                        };
                        let original = reader.selection.original(first_row + row as u64);
                        if may_drop {
                            drop_row(original);
                            continue;
                        }
                        let file = reader.view.row_name(original);
                        let value =
                            if tile.float(row, column).is_nan() { "a NaN" } else { "an infinity" };
                        let place = reader.view.layout.place(band, first_column + column as u64);
                        let advice = match graph[id].kind.has_rows() {
                            true => diagnostic!(
                                JobOption::NonFinite.set_to("drop"),
                                " leaves such rows out"
                            ),
                            false => format!("`{}` must be finite", graph.label(id)).into(),
                        };
                        let mut message =
                            diagnostic!(format!("{file}: there is {value}"), place, "; ", advice);
                        if let Op::Input(input) = graph[id].op {
                            message =
                                message.with_input(&prepared.job.program.inputs()[input].name);
                        }
                        if graph[id].kind.has_rows() {
                            message = message.with_row(original);
                        }
                        return Err(Error::NonFinite(message));
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    })?;
    if finite.len() == 0 {
        return Err(Error::invalid(diagnostic!(
            "every row holds a NaN or an infinity, so ",
            JobOption::NonFinite.set_to("drop"),
            " leaves none"
        )));
    }
    if finite.len() < prepared.rows.finite.len() {
        Ok(Some(finite))
    } else {
        otherwise.map_or(Ok(None), Err)
    }
}
