//! The end of a run: its report, and the one step that replaces its files.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use aggplan_planner::{Count, Measured, Measurements, Part};
use itertools::Itertools;

use super::{Run, stopwatch::Stopwatch};
use crate::{
    Meter, Missing, NonFinite, Outputs, Plan, Report, Result,
    runtime::lock,
    sink::{Finished, Pending, PendingFile, commit},
    state::OpenRound,
    table::MOST_NAMED_ROWS,
};

/// What the attempts at a job have taken.
pub(super) struct Spent {
    pub start: Instant,
    pub bytes_read: u64,
    pub iterations: u64,
    /// Of the stagings.
    pub stopwatch: Stopwatch,
    /// About this run alone, so that no saved loop repeats them.
    pub warnings: Vec<String>,
}

/// What is committed together with the outputs.
pub(super) struct Ending<'e> {
    pub report_file: Option<PendingFile>,
    pub round: Option<OpenRound<'e>>,
}

impl Run<'_> {
    /// Nothing is renamed until everything is written and synced.
    pub(super) fn commit(
        self,
        plan: &Plan<'_>,
        ending: Ending<'_>,
        spent: &Spent,
    ) -> Result<Outputs> {
        self.copy_left_out()?;
        self.files.iter().try_for_each(|(files, _)| files.verify())?;
        let mut report = Report {
            round: ending.round.as_ref().map(|round| round.number),
            ..self.report(plan, spent)
        };
        let (mut pending, mut outputs) = (Vec::new(), Vec::new());
        for writer in self.writers.into_values() {
            let Finished { pending: written, in_memory } = writer.finish(self.session)?;
            pending.extend(written);
            outputs.extend(in_memory);
        }
        pending.iter().try_for_each(Pending::sync)?;
        let parts = report.measurements.values().map(|part| part.peak_bytes);
        report.peak_bytes = parts.fold(Meter::take_peak(), Option::max);
        report.seconds = spent.start.elapsed().as_secs_f64();
        let Report { seconds, bytes_read, peak_bytes, .. } = report;
        report
            .measurements
            .insert(Part::Whole, Measured { runs: 1, seconds, bytes_read, peak_bytes });
        if let Some(file) = ending.report_file {
            file.write(0, report.to_json().as_bytes())?;
            file.sync()?;
            pending.push(Pending::File(file));
        }
        self.session.go_on()?;
        match ending.round {
            Some(round) => round.commit(pending)?,
            None => commit(pending)?,
        }
        Ok(Outputs { outputs, report })
    }

    fn report(&self, plan: &Plan<'_>, spent: &Spent) -> Report {
        let (prepared, finite) = (self.prepared, &self.prepared.rows.finite);
        let (early, staged) =
            (lock(&self.dropped).clone(), prepared.route.rows.as_ref().map(|staged| &staged.kept));
        let later =
            finite.left_out().filter(|&row| !staged.is_some_and(|kept| kept.is_left_out(row)));
        let dropped = early
            .names
            .into_iter()
            .chain(later.map(|row| prepared.stack().row_name(row)))
            .take(MOST_NAMED_ROWS)
            .collect_vec();
        // A reading may also name rows that never came, such as a client's that a server left out.
        let left_out_early = staged.map_or(0, |kept| kept.left_out_count());
        let left_out_later =
            if prepared.is_direct() { 0 } else { finite.left_out_count() - left_out_early };
        let dropped_count = early.count + left_out_later;
        let findings = lock(&self.findings).clone();
        let mut warnings =
            [&prepared.warnings[..], &spent.warnings, &findings.warnings, &self.warnings].concat();
        if let count @ 1.. = dropped_count {
            let cause = match (prepared.job.missing, prepared.job.non_finite) {
                (Missing::Drop, NonFinite::Drop) => "a missing value, a NaN or an infinity",
                (Missing::Drop, _) => "a missing value",
                (_, NonFinite::Drop) => "a NaN or an infinity",
                _ => "an update that could not be used",
            };
            let (names, more) =
                (dropped.iter().take(10).join(", "), if count > 10 { ", ..." } else { "" });
            warnings
                .push(format!("dropped {} with {cause}: {names}{more}", Count(count).of("row")));
        }
        for (position, &(band, column)) in lock(&self.odd_results).iter() {
            let output = &prepared.outputs[position];
            let place = output.layout.place(band, column);
            warnings
                .push(format!("the output `{}` holds a NaN or an infinity{place}", output.name));
        }
        if let id @ ..usize::MAX = self.rounds_integers.load(Relaxed) {
            let label = prepared.graph().label(id);
            warnings.push(format!(
                "`{label}` takes integers past 2^53 as f64, so results may not be exact"
            ));
        }
        let to_resume = self.saver.map_or(0, |saver| saver.bytes_read.load(Relaxed));
        let measurements = spent.stopwatch.measurements.iter().chain(&self.stopwatch.measurements);
        Report {
            seconds: 0.0,
            peak_bytes: None,
            measurements: measurements
                .map(|(&part, &measured)| (part, measured))
                .collect::<Measurements>(),
            round: None,
            bytes_read: spent.bytes_read + to_resume + self.bytes_read(),
            iterations: self.resumed_from + spent.iterations,
            resumed_from: self.resumed_from,
            dropped,
            dropped_count,
            warnings,
            notices: findings.notices,
            plan: plan.chosen.clone(),
        }
    }
}
