//! Every plan, with no memo, bound or order of domains. It is the oracle for the search.

use std::rc::Rc;

use itertools::Itertools;

use super::{
    memo::Found,
    round::Round,
    space::{Choice, Move, Space},
    tally::Tally,
};
use crate::Domain;

/// Passes, steps and loops in one order, each with all its valid forms from the best to the worst.
pub(super) struct Sequence(Vec<Rc<[Round]>>);

impl Sequence {
    /// How many plans it takes to have each form of each round once.
    fn variants(&self) -> usize {
        self.0.iter().map(|forms| forms.len()).max().unwrap_or(1)
    }

    /// The first is the best.
    pub fn variant(&self, index: usize) -> Vec<Round> {
        self.0.iter().map(|forms| forms[index % forms.len()].clone()).collect()
    }
}

/// One variant of each sequence, then another of each, and so on.
pub(super) fn variants(sequences: &[Sequence]) -> impl Iterator<Item = Vec<Round>> {
    let most = sequences.iter().map(Sequence::variants).max().unwrap_or(0);
    let all = (0..most).cartesian_product(sequences.iter().enumerate());
    all.filter(|(turn, (_, sequence))| *turn < sequence.variants())
        .map(|(turn, (at, sequence))| sequence.variant((turn + at) % sequence.variants()))
}

/// Up to `limit` of them. A loop's body has every form only if `with_variants`, and else its best
/// for each sequence.
pub(super) fn sequences(space: &Space<'_>, limit: usize, with_variants: bool) -> Vec<Sequence> {
    let mut walk = Walk { space, limit, with_variants, path: Vec::new(), found: Vec::new() };
    walk.extend(space.start());
    walk.found
}

struct Walk<'w> {
    space: &'w Space<'w>,
    limit: usize,
    with_variants: bool,
    path: Vec<Rc<[Round]>>,
    found: Vec<Sequence>,
}

impl Walk<'_> {
    fn extend(&mut self, step: Move) {
        let (space, depth) = (self.space, self.path.len());
        if let Some(draft) = step.repeats {
            let inside = space.inside(draft.node, draft.outside_kib);
            let bodies = sequences(&inside, self.limit, self.with_variants);
            let bodies = match self.with_variants {
                true => variants(&bodies).take(self.limit).collect_vec(),
                false => bodies.iter().map(|body| body.variant(0)).collect(),
            };
            let loops = bodies
                .into_iter()
                .map(|body| space.looped(draft.clone(), Found::of(&inside, body).into()));
            self.path.push(loops.sorted_by_key(Round::rank).collect());
        }
        for draft in step.drafts.into_iter().map(Rc::new) {
            let valid = space.valid(&draft, &mut Tally::default()).into_iter();
            self.path.push(
                valid
                    .map(|it| Round::Sweep(draft.clone(), it))
                    .sorted_by_key(Round::rank)
                    .collect(),
            );
        }
        if self.path.iter().all(|forms| !forms.is_empty()) {
            if space.open_domain(&step.next).is_none() {
                self.found.push(Sequence(self.path.clone()));
            }
            let passes = space
                .axes()
                .cartesian_product([Domain::Computed, Domain::Carried])
                .flat_map(|(axis, domain)| {
                    let targets = space.targets(&step.next, axis, domain);
                    // The fullest passes come first, since a limit cuts off the rest.
                    let sizes = (1..=targets.len()).rev();
                    sizes
                        .flat_map(move |size| targets.clone().into_iter().combinations(size))
                        .map(move |it| Choice::Pass(axis, it))
                });
            for choice in space.ready_loops(&step.next).map(Choice::Loop).chain(passes) {
                if self.found.len() >= self.limit {
                    break;
                }
                space.advance(&step.next, &choice).into_iter().for_each(|next| self.extend(next));
            }
        }
        self.path.truncate(depth);
    }
}
