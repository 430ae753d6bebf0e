//! What a job's options, parameters and inputs are to its program.

use std::collections::BTreeMap;

use aggplan_aggregators::Level;
use aggplan_planner::{Binding, Bindings, Count, Globs, Kind, Known, TensorShape, language::Input};

use super::{
    inputs::{Carrying, Given},
    models::BASE,
    partial, rows, sinks,
};
use crate::{
    Adapters, DType, Diagnostic, Error, Job, Mismatch, NonFinite, Param, Program, Rank, Result,
    error::{JobOption, diagnostic, invalid, position, require},
    param::Value,
    source::Content,
    tensors::{Selection, View},
};

impl Job<'_> {
    /// Finds the mistakes that no data could mend, if there are to be so many rows. It opens nothing.
    #[doc(hidden)]
    pub fn check(&self, rows: Option<u64>) -> Result<()> {
        /// Any number does, since nothing that depends on it is held against the job.
        const SOME_ROWS: u64 = 64;
        check_options(self)?;

        let mut bindings = Bindings {
            outputs: sinks::are_wanted(self)?,
            rows: rows.unwrap_or(SOME_ROWS),
            columns: 1,
            tensors: vec![TensorShape { name: String::new(), shape: vec![1] }],
            ..self.bindings_without_sizes(self.contents())
        };
        bindings.inputs[self.program.first_stack()] = Binding::Data;
        for patterns in bindings.patterns.values() {
            Globs::new([patterns]).map_err(Error::invalid)?;
        }
        self.program.check(&bindings, rows.is_some())?;
        if self.mismatch == Mismatch::Skip {
            // With one tensor, a row and a tensor would be the same.
            bindings.tensors.push(bindings.tensors[0].clone());
            bindings.columns = 2;
            bindings.waives_requirements = true;
            if let Ok((graph, _)) = self.program.bind(&bindings) {
                partial::check_program(&graph, bindings.tensors.len())?;
            }
        }
        Ok(())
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
    let bindings = job.bindings_without_sizes(contents.iter().map(Option::as_ref));
    let (inputs, patterns): (Vec<_>, _) =
        job.program.carried_tensors(&bindings)?.into_iter().unzip();
    let input = declared
        .iter()
        .position(|input| input.integers.is_some())
        .or(inputs.first().copied())
        .unwrap_or(job.program.first_stack());
    let integers = job.integers.or(declared[input].integers);
    Ok((bindings, Carrying { input, integers, patterns }))
}

pub(super) fn check_options(job: &Job<'_>) -> Result<()> {
    let has_folder = job.outputs.iter().any(|(_, sink)| sink.is_folder());
    if job.shard_bytes.is_some() && !has_folder {
        return Err(Error::invalid(diagnostic!(
            JobOption::ShardSize,
            " needs a folder as an output, such as ",
            JobOption::Output.set_to("merged/")
        )));
    }
    // These take from `base` what they do not compute, whether the program has that input or not.
    let uses_base = has_folder
        || job.mismatch != Mismatch::Error
        || job.tokenizer.is_some()
        || job.rank.is_some()
        || job.inputs.contains_key(BASE) && job.has_adapters()
        || !job.include.is_empty()
        || !job.exclude.is_empty();
    for name in job.inputs.keys().filter(|name| !(uses_base && *name == BASE)) {
        check_input(&job.program, name).map_err(|error| error.with_input(name))?;
    }
    for (name, value) in &job.parameters {
        check_parameter(&job.program, name, value).map_err(|error| error.with_parameter(name))?;
    }
    let problem = if job.save_every == Some(0) {
        diagnostic!(JobOption::SaveEvery, " must be 1 or more")
    } else if job.save_every.is_some() && job.resume_dir.is_none() {
        diagnostic!(JobOption::SaveEvery, " needs ", JobOption::ResumeDir)
    } else if job.rank == Some(Rank::Of(0)) {
        diagnostic!(JobOption::Rank, " must be 1 or more")
    } else if job.rank.is_some() && job.adapters == Some(Adapters::Factors) {
        diagnostic!(JobOption::Rank, " cannot be used with ", JobOption::Adapters.set_to("factors"))
    } else if job.mismatch == Mismatch::Skip
        && let Some(other) = excluded_by_skip(job)
    {
        diagnostic!(JobOption::Mismatch.set_to("skip"), " cannot be used with ", other)
    } else if !job.dtype.is_none_or(DType::is_float) {
        diagnostic!(JobOption::Dtype, " must be f16, bf16, f32 or f64")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem))
}

/// What a job has that goes by one plan, or by tensors that every row has.
fn excluded_by_skip(job: &Job<'_>) -> Option<Diagnostic> {
    if job.resume_dir.is_some() {
        Some(JobOption::ResumeDir.into())
    } else if job.keep_from.is_some() {
        Some(JobOption::KeepFrom.into())
    } else if job.pinned.is_some() {
        Some("a pinned plan".into())
    } else if job.has_adapters() || job.rank.is_some() {
        Some("adapters, in which a missing module is a change of 0".into())
    } else {
        None
    }
}

fn check_input(program: &Program, name: &str) -> Result<()> {
    if program.parameters().iter().any(|parameter| parameter.name == name) {
        let problem = format!("`{name}` is a parameter, not an input; give it with ");
        return Err(Error::invalid(diagnostic!(problem, JobOption::Param)).with_parameter(name));
    }
    position("input", name, program.inputs().iter().map(|input| &*input.name))?;
    Ok(())
}

fn check_parameter(program: &Program, name: &str, value: &Param) -> Result<()> {
    if program.inputs().iter().any(|input| input.name == name) {
        let problem = format!("`{name}` is an input, not a parameter; give it with ");
        return Err(Error::invalid(diagnostic!(problem, JobOption::Input)).with_input(name));
    }
    let names = program.parameters().iter().map(|parameter| &*parameter.name);
    let declared = &program.parameters()[position("parameter", name, names)?];
    let takes_patterns = declared.patterns.is_some();
    require!(
        value.patterns().is_some() == takes_patterns,
        "the parameter `{name}` takes {}",
        if takes_patterns { "patterns" } else { "a number" }
    );
    require!(!value.numbers().any(f64::is_nan), "the parameter `{name}` is NaN");
    require!(
        declared.kind.has_rows() || declared.is_list || value.list().is_none(),
        "the parameter `{name}` takes one number, and no list"
    );
    require!(value.list() != Some(&[]), "the parameter `{name}` is an empty list");
    Ok(())
}

/// The parameters that have a number for each row or tensor, for the rows that are `selected` of so many.
/// The number of rows is not known before a table is read.
pub(super) fn varying(
    job: &Job<'_>,
    tensors: &[TensorShape],
    rows: Option<u64>,
    selected: &Selection,
) -> Result<BTreeMap<usize, Known>> {
    let mut varying = BTreeMap::new();
    for (position, declared) in job.program.parameters().iter().enumerate() {
        let name = &declared.name;
        let lists: Vec<&Vec<f64>> = match job.parameters.get(name).map(|it| &it.0) {
            Some(Value::List(list)) if !declared.is_list => {
                let problem = match rows {
                    None => Some(invalid!("`{name}` cannot be a list for a table")),
                    Some(rows) if rows == list.len() as u64 => None,
                    Some(rows) => Some(invalid!(
                        "the parameter `{name}` has {}, for {}",
                        Count(list.len() as u64).of("number"),
                        Count(rows).of("row")
                    )),
                };
                if let Some(problem) = problem {
                    return Err(problem.with_parameter(name));
                }
                vec![list]
            }
            Some(Value::PerTensor(by_name)) if !tensors.is_empty() => {
                let of_tensor = |tensor: &TensorShape| {
                    let missing = || invalid!("`{name}` has no number for {:?}", tensor.name);
                    by_name.get(&tensor.name).ok_or_else(missing)
                };
                tensors.iter().map(of_tensor).collect::<Result<_>>()?
            }
            _ => continue,
        };
        let has_rows = lists.iter().any(|list| list.len() > 1);
        let number = |row: usize, tensor: usize| match &lists[tensor][..] {
            &[one] => one,
            list => list[selected.original(row as u64) as usize],
        };
        let rows = if has_rows { selected.len() as usize } else { 1 };
        varying.insert(position, Known::new(rows, lists.len(), number));
    }
    Ok(varying)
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
        Given::Data(view) => rows::value_in_row(&view, 0, level)?,
    };
    if !number.is_finite() && job.non_finite != NonFinite::Keep {
        return Err(Error::NonFinite(format!("the input `{}` is {number}", input.name).into())
            .with_input(&input.name));
    }
    Ok((Binding::Number(number), None))
}
