//! What a run tells of itself.

use std::time::Instant;

use aggplan_planner::Count;
use itertools::Itertools;

use super::planning::Chosen;
use crate::{
    Job, Missing, NonFinite, Report,
    execute::{Completed, Run, Stopwatch},
    prepare::{Form, Routed},
    runtime::lock,
    table::{Dropped, MOST_NAMED_ROWS},
};

/// A warning names no more of the rows that were dropped.
const MOST_ROWS_IN_A_WARNING: usize = 10;

/// What a job has taken, beside its last attempt.
pub(super) struct Spent {
    pub start: Instant,
    pub bytes_read: u64,
    /// Of the stagings.
    pub stopwatch: Stopwatch,
    /// About this run alone, so that no saved loop repeats them.
    pub warnings: Vec<String>,
}

impl Spent {
    /// The report of a job whose last attempt has done its work in so many iterations. Its time, its
    /// memory and its round are those until now, and the commit brings them up to date.
    pub fn report(
        &self,
        chosen: &Chosen<'_>,
        run: &Run<'_>,
        completed: Completed,
        iterations: u64,
    ) -> Report {
        let form = chosen.form();
        let dropped = all_dropped(&form.routed, &lock(&run.observations.dropped));
        let mut findings = lock(&run.observations.findings).clone();
        if let Some(census) = form.routed.route.survey.as_ref().and_then(|it| it.census.as_ref()) {
            findings.merge(census.counts.findings.clone());
        }
        let mut warnings = [
            &form.warnings[..],
            &self.warnings,
            &findings.warnings,
            &lock(&run.observations.warnings),
        ]
        .concat();
        if dropped.count > 0 {
            warnings.push(warning_of_dropped(form.routed.setup.job, &dropped));
        }
        warnings.extend(warnings_of_values(form, run));
        let mut measurements = self.stopwatch.measurements.clone();
        measurements.extend(completed.measurements);
        Report {
            seconds: self.start.elapsed().as_secs_f64(),
            peak_bytes: None,
            measurements,
            round: None,
            bytes_read: self.bytes_read + run.bytes_read(),
            iterations: completed.resumed_from + completed.iterations_of_packs + iterations,
            resumed_from: completed.resumed_from,
            dropped: dropped.names,
            dropped_count: dropped.count,
            lost: None,
            warnings,
            notices: findings.notices,
            plan: chosen.plan.clone(),
            classes: Vec::new(),
        }
    }
}

struct DroppedRows {
    /// Those of the first ones.
    names: Vec<String>,
    count: u64,
}

/// The rows that the table's reading dropped, and then those that a scan dropped.
fn all_dropped(routed: &Routed<'_>, by_reading: &Dropped) -> DroppedRows {
    let finite = &routed.rows.finite;
    let staged = routed.route.rows.as_ref().map(|staged| &staged.kept);
    let by_scan =
        finite.left_out().filter(|&row| !staged.is_some_and(|kept| kept.is_left_out(row)));
    let names =
        by_reading.names.iter().cloned().chain(by_scan.map(|row| routed.stack().row_name(row)));
    // A reading may also name rows that never came, such as a client's that a server left out.
    let mut count = by_reading.count;
    if !routed.is_direct() {
        count += finite.left_out_count() - staged.map_or(0, |kept| kept.left_out_count());
    }
    DroppedRows { names: names.take(MOST_NAMED_ROWS).collect(), count }
}

fn warning_of_dropped(job: &Job<'_>, dropped: &DroppedRows) -> String {
    let cause = match (job.missing, job.non_finite) {
        (Missing::Drop, NonFinite::Drop) => "a missing value, a NaN or an infinity",
        (Missing::Drop, _) => "a missing value",
        (_, NonFinite::Drop) => "a NaN or an infinity",
        _ => "an update that could not be used",
    };
    let names = dropped.names.iter().take(MOST_ROWS_IN_A_WARNING).join(", ");
    let more = if dropped.count > MOST_ROWS_IN_A_WARNING as u64 { ", ..." } else { "" };
    format!("dropped {} with {cause}: {names}{more}", Count(dropped.count).of("row"))
}

/// What the program and the values of one run have warned of.
pub(super) fn warnings_of_run(form: &Form<'_>, run: &Run<'_>) -> Vec<String> {
    let of_program = lock(&run.observations.warnings).clone();
    [of_program, warnings_of_values(form, run)].concat()
}

fn warnings_of_values(form: &Form<'_>, run: &Run<'_>) -> Vec<String> {
    let seen = lock(&run.observations.of_values);
    let mut warnings = Vec::new();
    for (position, at) in &seen.odd_outputs {
        let output = &form.outputs[position];
        let place = output.layout.place(at.band, at.column);
        warnings.push(format!("the output `{}` holds a NaN or an infinity{place}", output.name));
    }
    if let Some(id) = seen.rounds_integers {
        let label = form.graph().label(id);
        warnings.push(format!(
            "`{label}` takes integers past 2^53 as f64, so results may not be exact"
        ));
    }
    warnings
}
