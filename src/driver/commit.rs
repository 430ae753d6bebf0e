//! The end of a run: the one step that replaces its files.

use std::time::Instant;

use aggplan_planner::{Measured, Part};

use super::copier::Copier;
use crate::{
    Job, Meter, Outputs, Report, Result,
    coordinator::Session,
    execute::{Run, Sinks},
    prepare::Form,
    sink::{Finished, Pending, PendingFile, Writer, commit},
    state::OpenRound,
};

/// Refuses an output that cannot be written, before any work is done for it.
pub(super) fn check_writable(form: &Form<'_>) -> Result<()> {
    for sink in form.outputs.values().flat_map(|output| &output.sinks) {
        sink.pending()?;
    }
    if let Some(path) = &form.routed.setup.job.report {
        PendingFile::create(path)?;
    }
    Ok(())
}

/// Refuses an output that is finished after the passes, if what is in its place may not be replaced.
pub(super) fn check_finished_outputs(session: &Session<'_>, form: &Form<'_>) -> Result<()> {
    let largest = form.finishings.values().map(|finishing| &finishing.largest);
    for output in largest.filter(|output| output.file_count() > 0) {
        Writer::open(output, &session.runtime.0.temp_dir)?;
    }
    Ok(())
}

/// Completes the outputs with the tensors that the job leaves out. Returns the bytes that it read.
pub(super) fn copy_left_out(session: &Session<'_>, form: &Form<'_>, run: &Run<'_>) -> Result<u64> {
    let setup = &form.routed.setup;
    let Some(view) = &setup.intake.models.copied else { return Ok(0) };
    let copier = Copier::new(session, setup.job);
    let mut bytes_read = 0;
    for writer in run.sinks.writers.values().filter(|writer| writer.output.has_copies) {
        // The copy has no share of the progress, and must not count in that of the part before.
        session.progress.complete();
        bytes_read += copier.write(&view.parts[0], writer)?;
    }
    Ok(bytes_read)
}

/// What is committed together with the outputs.
pub(super) struct PendingCommit<'e> {
    report_file: Option<PendingFile>,
    /// The next round of the job's state.
    round: Option<OpenRound<'e>>,
}

impl<'e> PendingCommit<'e> {
    pub fn open(job: &'e Job<'_>, form: &Form<'_>, sinks: &Sinks) -> Result<Self> {
        let report_file = job.report.as_deref().map(PendingFile::create).transpose()?;
        let of_outputs = sinks.writers.values().flat_map(Writer::temporaries);
        let temporaries = of_outputs.chain(report_file.iter().map(PendingFile::temporary));
        let columns = &form.routed.layout.columns;
        let round = job
            .state
            .as_ref()
            .map(|state| state.begin(&job.program, columns, temporaries))
            .transpose()?;
        Ok(Self { report_file, round })
    }

    /// Nothing is renamed until everything is written and synced. The report gets the totals since `start`.
    pub fn commit(
        self,
        session: &Session<'_>,
        sinks: Sinks,
        mut report: Report,
        start: Instant,
    ) -> Result<Outputs> {
        let mut pending = Vec::new();
        let mut outputs = Vec::new();
        for writer in sinks.writers.into_values() {
            let Finished { pending: written, in_memory } = writer.finish(session)?;
            pending.extend(written);
            outputs.extend(in_memory);
        }
        pending.iter().try_for_each(Pending::sync)?;

        report.round = self.round.as_ref().map(|round| round.number);
        add_totals(&mut report, start);
        if let Some(file) = self.report_file {
            file.write(0, report.to_json().as_bytes())?;
            file.sync()?;
            pending.push(Pending::File(file));
        }
        session.go_on()?;
        match self.round {
            Some(round) => round.commit(pending)?,
            None => commit(pending)?,
        }
        Ok(Outputs { outputs, report })
    }
}

fn add_totals(report: &mut Report, start: Instant) {
    let of_parts = report.measurements.values().map(|part| part.peak_bytes);
    report.peak_bytes = of_parts.fold(Meter::take_peak(), Option::max);
    report.seconds = start.elapsed().as_secs_f64();
    let whole = Measured {
        runs: 1,
        seconds: report.seconds,
        bytes_read: report.bytes_read,
        peak_bytes: report.peak_bytes,
    };
    report.measurements.insert(Part::Whole, whole);
}
