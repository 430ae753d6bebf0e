//! An input format that an operator, a sweep or an exec type cannot take.

use super::candidate::{Candidate, Check, Rule};
use crate::{
    Exec, Format,
    search::model::{sparse::Obstacle, streamed},
};

pub(super) const CHECK: Check = Check {
    name: "format",
    is_about_budget: false,
    rules: &[
        Rule { rejects: is_not_array_on_cluster, reason: why_array },
        Rule { rejects: cannot_take_format, reason: why_not_format },
    ],
};

fn is_not_array_on_cluster(Candidate { configuration, .. }: &Candidate<'_>) -> bool {
    configuration.exec == Exec::Cluster && configuration.format != Format::Dense
}

fn why_array(Candidate { configuration, .. }: &Candidate<'_>) -> String {
    format!(
        "executors read ranges of dense arrays, and cannot take {} blocks",
        configuration.format
    )
}

fn cannot_take_format(candidate: &Candidate<'_>) -> bool {
    candidate.sparse().is_some_and(|sparse| sparse.obstacle.is_some())
        || candidate.profile.streamed.is_some_and(|streamed| streamed.obstacle.is_some())
}

fn why_not_format(candidate: &Candidate<'_>) -> String {
    let format = candidate.configuration.format;
    match candidate.profile.streamed.and_then(|streamed| streamed.obstacle) {
        Some(streamed::Obstacle::ByColumns) => format!("{format} cannot be swept by columns"),
        Some(streamed::Obstacle::NeedsCount(id)) => {
            format!(
                "`{}` needs the number of rows, which {format} does not tell",
                candidate.space.graph.label(id)
            )
        }
        None => why_not_sparse(candidate),
    }
}

fn why_not_sparse(candidate: &Candidate<'_>) -> String {
    match candidate.sparse().and_then(|sparse| sparse.obstacle) {
        Some(Obstacle::ByColumns) => "sparse rows cannot be swept by columns".into(),
        Some(Obstacle::Spilled) => "sparse rows need their per_column values in memory".into(),
        Some(Obstacle::Node(id)) => {
            format!("`{}` needs every value, zeros too", candidate.space.graph.label(id))
        }
        Some(Obstacle::Source) | None => {
            "only a first stack of floats of one dtype can be made sparse".into()
        }
    }
}
