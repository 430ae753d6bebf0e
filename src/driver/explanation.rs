//! What a plan says of itself.

use std::fmt;

use aggplan_planner::{Count, Measurements, Plan, tree::Tree};
use itertools::Itertools;

use super::planning::{Chosen, PlannedClass};
use crate::{ExplainFormat, Report, outputs::ClassSummary};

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

impl Explanation<'_> {
    /// The plan as data, with the runners-up if it is to say [`why`](Self::why).
    pub fn tree(&self) -> Tree {
        let shown = self.run.map_or(&self.chosen.plan, |run| &run.plan);
        let classes = self.classes();
        if classes.is_empty() {
            return shown.tree(self.says_why.then(|| self.chosen.problems()).as_ref());
        }
        let columns = |plan: &Plan| plan.statistics.computed.columns() as f64;
        let of_class = |class: &ClassSummary| {
            let plan = class.plan.as_deref();
            let share = plan.map_or(0.0, columns) / columns(shown).max(1.0);
            (title(class), share, plan.map(|plan| plan.tree(None)))
        };
        shown.tree(None).of_classes(classes.iter().map(of_class).collect())
    }

    fn classes(&self) -> Vec<ClassSummary> {
        match self.run {
            Some(run) => run.classes.clone(),
            None => self.chosen.classes.iter().map(PlannedClass::summary).collect(),
        }
    }

    /// One plan, with the `chosen` one's runners-up if they are wanted.
    fn of_plan(
        &self,
        plan: &Plan,
        chosen: Option<&Chosen<'_>>,
        measurements: Option<&Measurements>,
    ) -> String {
        let says_why = self.says_why || self.format == ExplainFormat::Html;
        match chosen {
            Some(chosen) if says_why => {
                plan.explain(self.format, Some((&chosen.plan, &chosen.problems())), measurements)
            }
            _ => plan.explain(self.format, None, measurements),
        }
    }

    /// The plan of each class. A page has room only for the first, which is the widest.
    fn of_classes(&self, classes: &[ClassSummary]) -> String {
        let mut plans = classes.iter().map(|class| {
            let mut planned = self.chosen.classes.iter();
            let planned = planned.find(|it| it.class.tensors == class.tensors);
            let chosen = planned.and_then(|it| it.chosen.as_ref());
            let measurements = self.run.map(|_| &class.measurements);
            (class, class.plan.as_ref().map(|plan| self.of_plan(plan, chosen, measurements)))
        });
        match self.format {
            ExplainFormat::Json => {
                let parsed = |text: String| serde_json::from_str(&text).ok();
                let plans = plans.map(|(class, plan)| (class, plan.and_then(parsed)));
                format!("{:#}\n", ClassSummary::to_json(plans))
            }
            ExplainFormat::Html => plans.find_map(|(_, plan)| plan).unwrap_or_default(),
            ExplainFormat::Dot => plans.filter_map(|(_, plan)| plan).collect(),
            _ => plans.map(|(class, plan)| titled(class, plan)).join("\n"),
        }
    }
}

fn title(class: &ClassSummary) -> String {
    let more = match class.tensors.len() - 1 {
        0 => String::new(),
        count => format!(" and {}", Count(count as u64).of("more tensor")),
    };
    format!("{:?}{more}, in {}", class.tensors[0], Count(class.rows).of("row"))
}

fn titled(class: &ClassSummary, plan: Option<String>) -> String {
    let plan = plan.unwrap_or_else(|| "Plan: a copy of the base, and of the state\n".into());
    format!("{}\n{plan}", title(class))
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.format {
            ExplainFormat::Snapshot => return self.tree().fmt(f),
            ExplainFormat::SnapshotJson => return f.write_str(&self.tree().to_json()),
            _ => {}
        }
        let classes = self.classes();
        if !classes.is_empty() {
            return f.write_str(&self.of_classes(&classes));
        }
        let shown = self.run.map_or(&self.chosen.plan, |run| &run.plan);
        f.write_str(&self.of_plan(shown, Some(self.chosen), self.run.map(|it| &it.measurements)))
    }
}
