//! Runs a job whose rows lack tensors. Each class is run by its own plan, and then copied into the outputs.

use std::time::Instant;

use aggplan_planner::Measured;

use super::{copier::Copier, planning::Chosen, report::warnings_of_run};
use crate::{
    coordinator::Session,
    execute::{BEFORE_COMMIT, Completed, Environment, Observations, Run, Sinks, Stop, run_plan},
    outputs::ClassSummary,
    sink::Writer,
    tensors::{Backing, Part},
};

/// Fills the outputs of the `whole` run. Returns what became of each class, and adds what it reads to `bytes_read`.
pub(super) fn run(
    session: &Session<'_>,
    chosen: &Chosen<'_>,
    whole: &Run<'_>,
    bytes_read: &mut u64,
) -> Result<(Completed, Vec<ClassSummary>), Stop> {
    let routed = &chosen.form().routed;
    let copier = Copier::new(session, routed.setup.job);
    let mut all = Completed::default();
    let mut seconds_left = chosen.plan.cost.seconds;
    let mut summaries = Vec::new();
    for planned in chosen.classes.iter() {
        let Some(own) = &planned.chosen else {
            for writer in whole.sinks.writers.values() {
                let part = routed.unchanged(&writer.output.name, &planned.class)?;
                *bytes_read +=
                    Copier { unchecked: Some(&part.name), ..copier }.write(&part, writer)?;
            }
            summaries.push(planned.summary());
            continue;
        };
        let form = own.form();
        let writers = Writer::open_all(&form.outputs, &session.runtime.0.temp_dir)?;
        let sinks = Sinks::new(writers, None);
        let mut run = Run::new(Environment::of(session, form), sinks, Observations::default());
        if whole.is_watching() {
            run.watch_inputs();
        }
        let seconds = own.plan.cost.seconds;
        let goal = session.progress.allot(seconds / seconds_left, BEFORE_COMMIT);
        seconds_left -= seconds;
        let start = Instant::now();
        let Completed { mut measurements, iterations_of_packs, .. } =
            run_plan(&mut run, &own.plan, None, goal)?;
        let of_all = Measured {
            runs: 1,
            seconds: start.elapsed().as_secs_f64(),
            bytes_read: run.bytes_read(),
            peak_bytes: measurements.values().filter_map(|part| part.peak_bytes).max(),
        };
        measurements.insert(aggplan_planner::Part::Whole, of_all);
        run.verify_files()?;
        run.free_values();
        *bytes_read += run.bytes_read();
        for warning in form.warnings.iter().cloned().chain(warnings_of_run(form, &run)) {
            if !chosen.form().warnings.contains(&warning) {
                whole.observations.warn(warning);
            }
        }
        for (position, interim) in &mut run.sinks_mut().writers {
            let backing = Backing::spooled(&interim.take_interim()?, 0);
            let part = Part::new(String::new(), backing, interim.output.entries().into());
            *bytes_read += copier.write(&part, &whole.sinks.writers[position])?;
        }
        all.iterations_of_packs = all.iterations_of_packs.max(iterations_of_packs);
        summaries.push(ClassSummary { measurements, ..planned.summary() });
    }
    Ok((all, summaries))
}
