//! Every plan, with no memo, bound or order of domains. It is the oracle for the search.

use itertools::Itertools;

use super::{
    assemble,
    configure::{Priced, Round, Tally},
    scheduling::Draft,
    space::{Move, Space},
};
use crate::{Domain, Plan};

pub(super) fn plans(space: &Space<'_>, limit: usize) -> Vec<Plan> {
    let mut plans = Vec::new();
    extend(space, space.start(), &mut Vec::new(), limit, &mut plans);
    plans
}

fn extend(
    space: &Space<'_>,
    step: Move,
    path: &mut Vec<(Draft, Vec<Priced>)>,
    limit: usize,
    plans: &mut Vec<Plan>,
) {
    let depth = path.len();
    for draft in step.drafts {
        let valid = space.valid(&draft, &mut Tally::default());
        path.push((draft, valid.into_iter().sorted_by_key(Priced::rank).collect()));
    }
    let choices = path.iter().map(|(_, valid)| valid.len());
    if choices.clone().any(|count| count == 0) {
        return path.truncate(depth);
    }
    if space.open_domain(&step.next).is_none() {
        for choice in (0..choices.max().unwrap_or(1)).take(limit - plans.len()) {
            let round = |(draft, valid): &(Draft, Vec<Priced>)| Round {
                draft: draft.clone(),
                priced: valid[choice % valid.len()],
            };
            plans.push(assemble::plan(space, path.iter().map(round).collect()));
        }
    }
    for (sweep, domain) in
        space.sweeps().flat_map(|s| [(s, Domain::Computed), (s, Domain::Carried)])
    {
        for targets in space.targets(&step.next, sweep, domain).into_iter().powerset().skip(1) {
            if plans.len() == limit {
                return;
            }
            if let Some(next) = space.advance(&step.next, sweep, &targets) {
                extend(space, next, path, limit, plans);
            }
        }
    }
    path.truncate(depth);
}
