//! What a plan says of itself.

use std::fmt;

use super::planning::Chosen;
use crate::{ExplainFormat, Report};

/// What a [`Plan`](crate::Plan) says of itself, once it is displayed.
///
/// ```
/// use aggplan::{ExplainFormat, Job, Runtime, Source};
///
/// let job = Job::recipe("mean")?.input("X", Source::rows(&[[1.0, 2.0], [3.0, 4.0]]));
/// let plan = Runtime::builder().build()?.optimize(&job)?;
/// let json = plan.explanation().format(ExplainFormat::Json).why(true).to_string();
/// assert!(json.contains("runners_up"));
/// # Ok::<(), aggplan::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Explanation<'p> {
    chosen: &'p Chosen<'p>,
    format: ExplainFormat,
    says_why: bool,
    run: Option<&'p Report>,
}

impl<'p> Explanation<'p> {
    pub(super) fn new(chosen: &'p Chosen<'p>) -> Self {
        Self { chosen, format: ExplainFormat::Text, says_why: false, run: None }
    }

    /// Its format. The default is text.
    pub fn format(self, format: ExplainFormat) -> Self {
        Self { format, ..self }
    }

    /// Whether to add the runners-up, and what each validity check rejected. HTML always has them.
    pub fn why(self, says_why: bool) -> Self {
        Self { says_why, ..self }
    }

    /// Shows the plan that a run of this one ended with, and beside each estimate what was measured. Memory is
    /// among that if the run had a [`Meter`](crate::Meter).
    pub fn measured(self, report: &'p Report) -> Self {
        Self { run: Some(report), ..self }
    }
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chosen, format, says_why, run } = *self;
        let forms = (says_why || format == ExplainFormat::Html).then(|| chosen.problems());
        let choice = forms.as_ref().map(|forms| (&*chosen.plan, forms));
        let shown = run.map_or(&chosen.plan, |run| &run.plan);
        f.write_str(&shown.explain(format, choice, run.map(|it| &it.measurements)))
    }
}
