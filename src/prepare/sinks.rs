//! Where each output of a job goes.

use crate::{
    Job, Result, Sink,
    error::position,
    sink::{check_distinct, check_spares_rows},
    state::is_fed_back,
};

/// The sinks of each of the program's outputs.
pub(super) fn of_outputs(job: &Job<'_>) -> Result<Vec<Vec<Sink>>> {
    let outputs = job.program.outputs();
    let default = if job.outputs.is_empty() { vec![Sink::memory()] } else { Vec::new() };
    let mut sinks = vec![default; outputs.len()];
    for (name, sink) in &job.outputs {
        let names = outputs.iter().map(|output| &*output.name);
        sinks[position("output", name, names)?].push(sink.clone());
    }
    let mut of_state = Vec::new();
    if let Some(state) = &job.state {
        for (output, sinks) in outputs.iter().zip(&mut sinks) {
            if is_fed_back(&job.program, &output.name) {
                sinks.push(Sink::file(state.file(&output.name)));
            }
        }
        of_state.extend(state.own_files());
    }
    let others = of_state.iter().chain(&job.report).map(|path| &**path);
    check_distinct(sinks.iter().flatten().filter_map(Sink::path).chain(others))?;
    Ok(sinks)
}

/// For each of the program's outputs, whether it has a sink.
pub(super) fn are_wanted(job: &Job<'_>) -> Result<Vec<bool>> {
    Ok(of_outputs(job)?.iter().map(|sinks| !sinks.is_empty()).collect())
}

/// Refuses to write over what looks like a row of the stack.
pub(super) fn check_overwriting(job: &Job<'_>) -> Result<()> {
    if job.is_forced {
        return Ok(());
    }
    let inputs = job.input_paths();
    let outputs = job.outputs.iter().filter_map(|(_, sink)| sink.path());
    outputs.chain(job.report.as_deref()).try_for_each(|path| check_spares_rows(path, &inputs))
}
