//! A second read of a stream that can be read once.

use super::candidate::{Candidate, Check, Rule};

pub(super) const CHECK: Check = Check {
    name: "rescan",
    is_about_budget: false,
    rules: &[Rule { rejects: reads_stream_again, reason: why_once }],
};

fn reads_stream_again(Candidate { profile, .. }: &Candidate<'_>) -> bool {
    profile.streamed.is_some_and(|it| it.sequence.is_once && it.needed_again.is_some())
}

fn why_once(Candidate { space, profile, .. }: &Candidate<'_>) -> String {
    let input = profile.streamed.and_then(|it| it.needed_again).map(|id| space.graph.label(id));
    format!(
        "`{}` is needed again, and is a stream that can be read once",
        input.unwrap_or_default()
    )
}
