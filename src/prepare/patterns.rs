//! Finds patterns that match no tensor, which are most likely misspelt.

use aggplan_planner::{Globs, suggestion};

use crate::{Error, Job, Result, error::invalid};

/// Refuses such a pattern among the parameters that were given, and returns a warning for each in the
/// program's text. A parameter's default is meant for any model, so it never objects.
pub(super) fn check(job: &Job<'_>, names: &[&str]) -> Result<Vec<String>> {
    for parameter in job.program.parameters() {
        let given = job.parameters.get(&parameter.name).and_then(|value| value.patterns());
        let Some(given) = given else { continue };
        let name = &parameter.name;
        let globs = globs(given).map_err(|error| error.with_parameter(name))?;
        if let Some(problem) = idle(&globs, names) {
            return Err(invalid!("the parameter `{name}`: {problem}").with_parameter(name));
        }
    }

    let mut warnings = Vec::new();
    for literal in job.program.literal_patterns(&job.bindings_without_sizes(job.contents())) {
        if let Some(problem) = idle(&globs(literal)?, names) {
            warnings.push(format!("the program's pattern {problem}"));
        }
    }
    Ok(warnings)
}

fn globs(text: &str) -> Result<Globs> {
    Globs::new([text]).map_err(Error::invalid)
}

/// Says which pattern matches none of these names, if one does not.
pub(super) fn idle(globs: &Globs, names: &[&str]) -> Option<String> {
    let names = names.iter().copied();
    let pattern = globs.idle(names.clone())?;
    let example = suggestion(pattern, names.clone())
        .or(names.clone().find(|name| name.contains(pattern)))
        .or(names.clone().find(|name| !name.is_empty()));
    Some(match example {
        Some(name) => format!(
            "{pattern:?} matches no tensor; a pattern matches a whole name, such as {name:?}"
        ),
        None => format!("{pattern:?} matches no tensor, since the rows have no named tensors"),
    })
}
