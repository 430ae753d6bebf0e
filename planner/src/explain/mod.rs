//! Shows a plan to people and to programs.

mod dot;
mod expression;
mod json;
mod text;
mod why;

use crate::{Forms, Plan};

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
}

impl Plan {
    /// The object of [`Format::Json`].
    pub fn to_json(&self) -> serde_json::Value {
        json::object(self, None)
    }

    /// Explains this plan. With the `forms` that it was chosen from, text and JSON also say why it won:
    /// the runners-up, which takes a few more searches, and what each validity check rejected.
    pub fn explain(&self, format: Format, forms: Option<&Forms<'_>>) -> String {
        let runners_up = || forms.map(|forms| why::runners_up(self, forms));
        match format {
            Format::Text => text::Text { plan: self, runners_up: runners_up() }.to_string(),
            Format::Json => format!("{:#}\n", json::object(self, runners_up())),
            Format::Dot => dot::Dot(self).to_string(),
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
