//! Refuses the saved state of another job.

use std::path::Path;

use serde_json::Value as Json;

use crate::{
    Error, Result,
    error::{JobOption, diagnostic},
};

pub(super) fn check(path: &Path, saved: &Json, job: &Json) -> Result<()> {
    let Some(difference) = difference(saved, job) else { return Ok(()) };
    Err(Error::invalid(diagnostic!(
        format!("{}: the saved state is for {difference}; ", path.display()),
        "remove it or choose another ",
        JobOption::ResumeDir
    )))
}

/// How the job of a saved state differs from this one.
pub(crate) fn difference(saved: &Json, job: &Json) -> Option<String> {
    let changed = |group: &str| {
        let entries = job[group].as_object()?;
        entries.keys().find(|&name| saved[group][name] != entries[name])
    };
    if saved["program"] != job["program"] {
        return Some("another program".into());
    }
    if let Some(name) = changed("parameters") {
        let was = saved["parameters"][name].as_str().unwrap_or("not given");
        return Some(format!("other parameters: `{name}` was {was}"));
    }
    changed("inputs").map(|name| format!("other inputs: `{name}` has changed"))
}
