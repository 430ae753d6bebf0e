//! Shows a plan to people and to programs.

mod dot;
mod expression;
mod flow;
mod html;
mod json;
mod svg;
mod text;
mod why;

use crate::{Forms, Measured, Measurements, Part, Plan};
use why::RunnerUp;

/// The forms of an explanation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people. It is the same for the same job and machine profile, so it can be a snapshot.
    Text,
    /// One object.
    Json,
    /// The graph for Graphviz, with a box around each pass.
    Dot,
    /// One page that needs no other file, with the graph, the estimates and the rejected plans.
    Html,
}

impl Format {
    /// Each with its name.
    #[doc(hidden)]
    pub const NAMED: &[(&str, Self)] =
        &[("text", Self::Text), ("json", Self::Json), ("dot", Self::Dot), ("html", Self::Html)];
}

/// A plan, with what else there is to say of it.
struct Explanation<'p> {
    plan: &'p Plan,
    runners_up: Option<Vec<RunnerUp>>,
    measurements: Option<&'p Measurements>,
}

impl Explanation<'_> {
    /// The mean of a part's runs. In a run that was measured, a part that never ran has 0 of them.
    fn measured(&self, part: Part) -> Option<Measured> {
        Some(self.measurements?.get(&part).copied().unwrap_or_default().of_one_run())
    }
}

impl Plan {
    /// The object of [`Format::Json`].
    pub fn to_json(&self, measurements: Option<&Measurements>) -> serde_json::Value {
        json::object(&Explanation { plan: self, runners_up: None, measurements })
    }

    /// Explains this plan, with the `measurements` of a run of it. With the `choice` that the search made for
    /// its job, it also says why that won: the runners-up, which takes a few more searches, and what each
    /// validity check rejected.
    pub fn explain(
        &self,
        format: Format,
        choice: Option<(&Self, &Forms<'_>)>,
        measurements: Option<&Measurements>,
    ) -> String {
        let choice = choice.filter(|_| format != Format::Dot);
        let runners_up = choice.map(|(chosen, forms)| why::runners_up(chosen, forms));
        let explanation = Explanation { plan: self, runners_up, measurements };
        match format {
            Format::Text => explanation.to_string(),
            Format::Json => format!("{:#}\n", json::object(&explanation)),
            Format::Dot => dot::Dot(&explanation).to_string(),
            Format::Html => html::Page(&explanation).to_string(),
        }
    }
}

/// What a plan node is called: passes and steps are numbered apart.
fn title(plan: &Plan, id: usize) -> String {
    let is_pass = plan.nodes[id].schedule.scans_stack();
    let number =
        plan.nodes[..=id].iter().filter(|node| node.schedule.scans_stack() == is_pass).count();
    format!("{} {number}", if is_pass { "Pass" } else { "Step" })
}
