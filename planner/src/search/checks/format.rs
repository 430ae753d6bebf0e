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
        Rule { rejects: cannot_be_shared, reason: why_not_shared },
        Rule { rejects: cannot_take_format, reason: why_not_format },
    ],
};

fn cannot_be_shared(Candidate { configuration, profile, .. }: &Candidate<'_>) -> bool {
    let has_splits = profile.streamed.is_some_and(|it| it.sequence.splits.is_some());
    configuration.exec == Exec::Cluster && configuration.format != Format::Dense && !has_splits
}

fn why_not_shared(Candidate { configuration, .. }: &Candidate<'_>) -> String {
    match configuration.format {
        Format::Sparse => {
            "executors read ranges of dense arrays, and cannot take sparse blocks".into()
        }
        format => format!(
            "executors read {format} only from CSV or Parquet files that they have surveyed"
        ),
    }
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
