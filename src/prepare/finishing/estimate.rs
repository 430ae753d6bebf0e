//! The time and the memory of a finishing.

use std::sync::Arc;

use aggplan_planner::PRODUCT_OPERATIONS;

use super::treatment::{Factoring, Finishing, Treatment, VALUES_AT_ONCE};
use crate::{factors::Effort, prepare::routed::Routed, tensors::LowRank};

/// What the planner is told of the finishing of these outputs. `held_bytes` are held meanwhile.
pub(in crate::prepare) fn describe<'f, 'j: 'f>(
    routed: &Routed<'_>,
    finishings: impl Iterator<Item = &'f Arc<Finishing<'j>>> + Clone,
    held_bytes: u64,
) -> Option<aggplan_planner::Finishing> {
    let effort = finishings.clone().map(|it| it.effort(routed)).reduce(Effort::then)?;
    // The entries of a result are about as large as its header.
    let headers =
        finishings.clone().map(|it| 1024 * it.largest.layout.segments.len() as u64).max()?;
    let held_bytes =
        held_bytes.saturating_add(headers + 1024 * routed.layout.segments.len() as u64);
    let threads =
        routed.setup.threads_within(held_bytes, effort.bytes).min(routed.layout.segments.len());
    let of_factors = routed.on_cores.as_ref().map_or(0, |it| it.spans.factor_bytes());
    let mut bytes_read = 0;
    let mut bytes_written = 0;
    for finishing in finishings.clone() {
        let written = finishing.largest.total_bytes();
        let of_base = if finishing.writes_adapter { 0 } else { written };
        bytes_read += finishing.interim(routed).total_bytes() + of_factors + of_base;
        bytes_written += written * finishing.largest.file_count();
    }
    Some(aggplan_planner::Finishing {
        summaries: finishings.map(|it| it.summary(routed)).collect(),
        operations: effort.operations,
        bytes_read,
        bytes_written,
        threads,
        peak_bytes: held_bytes.saturating_add(effort.bytes.saturating_mul(threads as u64)),
    })
}

impl Finishing<'_> {
    /// That of all its tensors, with the memory of one thread.
    fn effort(&self, routed: &Routed<'_>) -> Effort {
        let longest = self.largest.layout.segments.iter().map(|it| it.len).max().unwrap_or(0);
        let values: u64 = self.largest.layout.bands.iter().map(|band| band.width).sum();
        let at_once =
            longest.max(routed.layout.segments.iter().map(|it| it.len).max().unwrap_or(0));
        // A piece is held as f64 and as it is written or compared, beside the factors that it is made of.
        let mut bytes = 16 * at_once.min(VALUES_AT_ONCE as u64) + (64 << 10);
        let mut all = Effort { operations: 8.0 * values as f64, bytes: 0 };
        let mut scratch = 0;
        for treatment in &self.treatments {
            let Treatment::Factored(factoring @ Factoring { interim, matrix, wanted, span, .. }) =
                treatment
            else {
                continue;
            };
            let mut own = wanted.effort(interim[0], interim[1]);
            if let Some((span, on_cores)) = span.zip(routed.on_cores.as_ref()) {
                let expanding = on_cores.spans.spans[span].effort_of_expanding(wanted.most());
                own = Effort { bytes: own.bytes + expanding.bytes, ..own.then(expanding) };
            }
            if !self.writes_adapter {
                own.operations +=
                    (matrix[0] * matrix[1]) as f64 * wanted.most() as f64 * PRODUCT_OPERATIONS;
                let made = LowRank {
                    product: Some(factoring.product(wanted.most())),
                    ..LowRank::default()
                };
                scratch = made.scratch_bytes().max(scratch);
            }
            all = all.then(own);
        }
        bytes += scratch;
        all.then(Effort { operations: 0.0, bytes })
    }

    fn summary(&self, routed: &Routed<'_>) -> String {
        let form = match routed.setup.job.rank {
            _ if !self.writes_adapter => "the base with its changes".into(),
            Some(rank) => format!("the best adapter of {rank}"),
            None => "an exact adapter".into(),
        };
        format!("{} as {form}, to {}", self.model.name, self.model.places())
    }
}
