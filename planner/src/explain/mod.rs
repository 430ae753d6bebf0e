//! Shows a plan to people and to programs.

mod diagram;
mod dot;
mod escaped;
mod explanation;
mod expression;
mod html;
mod json;
mod outline;
mod snapshot;
mod svg;
mod text;
mod totals;
pub mod tree;
mod why;

use explanation::Explanation;

use crate::{Forms, Measurements, Plan};

/// The forms of an explanation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people, with the estimates.
    Text,
    /// One object.
    Json,
    /// The graph for Graphviz, with a box around each pass.
    Dot,
    /// One page that needs no other file, with the graph, the estimates and the rejected plans.
    Html,
    /// The decisions alone, as text, to keep in a test.
    Snapshot,
    /// The same as one object.
    SnapshotJson,
}

impl Format {
    /// Each with its name.
    #[doc(hidden)]
    pub const NAMED: &[(&str, Self)] = &[
        ("text", Self::Text),
        ("json", Self::Json),
        ("dot", Self::Dot),
        ("html", Self::Html),
        ("snapshot", Self::Snapshot),
        ("snapshot-json", Self::SnapshotJson),
    ];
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
        let runners_up = match choice {
            Some((chosen, forms))
                if matches!(format, Format::Text | Format::Json | Format::Html) =>
            {
                Some(why::runners_up(chosen, forms))
            }
            _ => None,
        };
        let explanation = Explanation { plan: self, runners_up, measurements };
        match format {
            Format::Text => explanation.to_string(),
            Format::Json => format!("{:#}\n", json::object(&explanation)),
            Format::Snapshot => self.tree(None).to_string(),
            Format::SnapshotJson => self.tree(None).to_json(),
            Format::Dot => dot::Dot(&explanation).to_string(),
            Format::Html => html::Page { explanation: &explanation }.to_string(),
        }
    }
}
