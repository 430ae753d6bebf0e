//! What a job's options, parameters and inputs are to its program.

use aggplan_aggregators::Level;
use aggplan_planner::{Binding, Bindings, Globs, Kind, NodeId, Op, language::Input};
use itertools::Itertools;

use super::{
    Prepared,
    inputs::{Carrying, Given},
    models::BASE,
    outputs, rows,
};
use crate::{
    DType, Error, Job, Mismatch, NonFinite, Param, Program, Result,
    error::{position, require},
    source::Content,
    tensors::{View, order},
};

impl Job<'_> {
    /// Finds the mistakes that no data could mend, if there are to be so many rows. It opens nothing.
    #[doc(hidden)]
    pub fn check(&self, rows: Option<u64>) -> Result<()> {
        /// Any number does, since nothing that depends on it is held against the job.
        const SOME_ROWS: u64 = 64;
        check_options(self)?;
        let given = self.program.inputs().iter().map(|input| self.inputs.get(&input.name));
        let mut bindings = Bindings {
            outputs: outputs::sinks(self)?.iter().map(|sinks| !sinks.is_empty()).collect(),
            rows: rows.unwrap_or(SOME_ROWS),
            columns: 1,
            tensors: vec![(String::new(), 1)],
            ..without_sizes(self, given.map(|source| source.map(|source| &source.content)))
        };
        bindings.inputs[self.program.first_stack()] = Binding::Data;
        for patterns in bindings.patterns.values() {
            Globs::new([patterns]).map_err(Error::invalid)?;
        }
        Ok(self.program.check(&bindings, rows.is_some())?)
    }
}

pub(super) fn without_sizes<'c, 'j: 'c>(
    job: &Job<'_>,
    contents: impl Iterator<Item = Option<&'c Content<'j>>>,
) -> Bindings {
    let given = job.program.parameters().iter().map(|it| job.parameters.get(&it.name));
    let binding = |content: Option<&Content<'_>>| match content {
        None => Binding::Absent,
        Some(Content::Number(number)) => Binding::Number(*number),
        Some(_) => Binding::Data,
    };
    Bindings {
        inputs: contents.map(binding).collect(),
        parameters: given.clone().map(|value| value.and_then(Param::number)).collect(),
        patterns: given
            .enumerate()
            .filter_map(|(at, value)| Some((at, value?.patterns()?.into())))
            .collect(),
        outputs: vec![false; job.program.outputs().len()],
        ..Bindings::default()
    }
}

/// Counts the clients that were left out among the faulty ones, of which that many fewer remain.
pub(super) fn discount_faulty(program: &Program, left_out: u64, bindings: &mut Bindings) {
    let Some(name) = program.robustness().and_then(|it| it.faulty.as_ref()) else { return };
    for (declared, value) in program.parameters().iter().zip(&mut bindings.parameters) {
        if declared.name == *name
            && let Some(faulty @ 0.0..) = value.or(declared.default)
        {
            *value = Some((faulty - left_out as f64).max(0.0));
        }
    }
}

/// The bindings that need no size, and the tensors that they have carried.
pub(super) fn parameters(
    job: &Job<'_>,
    contents: &[Option<Content<'_>>],
) -> Result<(Bindings, Carrying)> {
    let declared = job.program.inputs();
    let bindings = without_sizes(job, contents.iter().map(Option::as_ref));
    let (inputs, patterns): (Vec<_>, _) =
        job.program.carried_tensors(&bindings)?.into_iter().unzip();
    let input = declared
        .iter()
        .position(|input| input.integers.is_some())
        .or(inputs.first().copied())
        .unwrap_or(job.program.first_stack());
    Ok((
        bindings,
        Carrying { input, integers: job.integers.or(declared[input].integers), patterns },
    ))
}

/// A warning, if the result depends on the order of files that look out of order.
pub(super) fn disorder(
    prepared: &Prepared<'_>,
    contents: &[Option<Content<'_>>],
) -> Option<String> {
    let (job, graph, stack) = (prepared.job, prepared.graph(), prepared.stack());
    let depends = |id: NodeId| match &graph[id].op {
        Op::Index => graph[id].kind.has_rows(),
        Op::AcrossRows { .. } => prepared
            .bands(id)
            .into_iter()
            .any(|band| prepared.types.description(id, band).is_some_and(|it| it.depends_on_order)),
        &Op::Input(at) => {
            job.program.inputs()[at].kind == Kind::PerRow
                && matches!(contents[at], Some(Content::Tensors(_)))
        }
        _ => false,
    };
    let names = (stack.file_count() > 1 && graph.ids().any(depends))
        .then(|| stack.parts.iter().map(|part| &*part.name).collect_vec())?;
    let (one, next) = order::disorder(&names)?;
    Some(format!(
        "the order of the files matters here, and {one} comes before {next}; --sort orders them by their numbers"
    ))
}

pub(super) fn check_options(job: &Job<'_>) -> Result<()> {
    let inputs = job.program.inputs().iter().map(|input| &*input.name);
    let parameters = job.program.parameters().iter().map(|parameter| &*parameter.name);
    let is_folder = job.outputs.iter().any(|(_, sink)| sink.is_folder());
    let uses_base = is_folder
        || job.mismatch == Mismatch::Base
        || !job.include.is_empty()
        || !job.exclude.is_empty();
    require!(
        is_folder || job.shard_bytes.is_none(),
        "--shard-size needs a folder as an output, such as -o merged/"
    );
    for name in job.inputs.keys().filter(|name| !(uses_base && *name == BASE)) {
        require!(
            !parameters.clone().contains(&&**name),
            "`{name}` is a parameter, not an input; give it with -p"
        );
        position("input", name, inputs.clone())?;
    }
    for (name, value) in &job.parameters {
        require!(
            !inputs.clone().contains(&&**name),
            "`{name}` is an input, not a parameter; give it with -i"
        );
        let takes_patterns = job.program.parameters()
            [position("parameter", name, parameters.clone())?]
        .patterns
        .is_some();
        require!(
            value.patterns().is_some() == takes_patterns,
            "the parameter `{name}` takes {}",
            if takes_patterns { "patterns" } else { "a number" }
        );
        require!(!value.number().is_some_and(f64::is_nan), "the parameter `{name}` is NaN");
    }
    require!(job.save_every != Some(0), "--save-every must be 1 or more");
    require!(
        job.save_every.is_none() || job.resume_dir.is_some(),
        "--save-every needs --resume-dir"
    );
    require!(job.dtype.is_none_or(DType::is_float), "--dtype must be f16, bf16, f32 or f64");
    Ok(())
}

pub(super) fn input<'j>(
    job: &Job<'_>,
    input: &Input,
    given: Given<'j>,
    level: Level,
) -> Result<(Binding, Option<View<'j>>)> {
    let number = match given {
        Given::Absent => return Ok((Binding::Absent, None)),
        Given::Data(view) if input.kind != Kind::Scalar => return Ok((Binding::Data, Some(view))),
        Given::Number(number) => number,
        Given::Data(view) => rows::only_value(&view, level)?,
    };
    if !number.is_finite() && job.non_finite != NonFinite::Keep {
        return Err(Error::NonFinite(format!("the input `{}` is {number}", input.name).into())
            .with_input(&input.name));
    }
    Ok((Binding::Number(number), None))
}
