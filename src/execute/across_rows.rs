//! The running state of an aggregate across rows in one worker.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{
    Aggregator, AnyTile, Buffer, ErrorKind, Intrinsic, Registry, Tile, Unrounded,
};
use aggplan_planner::{
    Action, Instruction, NodeId, Op,
    geometry::{TILE_VALUES, leaf_rows},
};
use itertools::Itertools;

use super::{
    pairwise::Pairwise,
    round::{Round, Window},
    sorter::Sorter,
};
use crate::{Error, Result};

/// An aggregator for each group that has had a row. Without `by` there is one group.
pub(super) struct Groups {
    intrinsic: Arc<Intrinsic>,
    aggregators: Vec<Option<Aggregator>>,
}

/// The groups of each strip of a tile's width.
#[derive(Default)]
pub(super) struct Strips(Vec<Strip>);

/// Starts new aggregators at each leaf, and combines the finished ones pairwise.
struct Strip {
    leaf_rows: u64,
    /// The rows of the open leaf.
    rows: u64,
    open: Groups,
    closed: Pairwise<Groups>,
    /// Whether it needs no more rounds, while another strip does.
    is_complete: bool,
}

/// Some rows, with a column of weights and one of group numbers if the aggregate has them.
pub(super) struct Rows<'t> {
    values: AnyTile<'t>,
    weights: Option<Tile<'t>>,
    labels: Option<Tile<'t>>,
    /// What each row is to be multiplied by.
    factors: Option<&'t [f64]>,
}

impl<'t> Rows<'t> {
    /// `others` are the operands after the values.
    pub fn new(
        round: &Round<'_>,
        step: &Instruction,
        values: AnyTile<'t>,
        others: &[Tile<'t>],
        buffer: &'t mut Buffer,
    ) -> Self {
        let plain = Self { values, weights: None, labels: None, factors: None };
        if let Action::Aggregate { is_scaled: true, .. } = step.action {
            let factors = buffer.reuse_as(values.rows());
            others[0].widen(round.run.level, factors);
            return Self { factors: Some(factors), ..plain };
        }
        let is_weighted = matches!(round[step.node].op, Op::AcrossRows { is_weighted: true, .. });
        Self {
            weights: is_weighted.then(|| others[0]),
            labels: others.get(usize::from(is_weighted)).copied(),
            ..plain
        }
    }

    fn part(&self, rows: Range<usize>) -> Self {
        let cut = |tile: Tile<'t>| tile.part(rows.clone(), 0..tile.columns());
        let values = match self.values {
            AnyTile::Dense(tile) => AnyTile::Dense(cut(tile)),
            AnyTile::Sparse(tile) => AnyTile::Sparse(tile.part(rows.clone())),
        };
        let factors = self.factors.map(|factors| &factors[rows.clone()]);
        Self { values, weights: self.weights.map(cut), labels: self.labels.map(cut), factors }
    }
}

fn accumulate(
    aggregator: &mut Aggregator,
    values: AnyTile<'_>,
    weights: Option<Tile<'_>>,
) -> Result<()> {
    Ok(match (values, weights) {
        (AnyTile::Dense(values), None) => aggregator.accumulate_tiles(&[values]),
        (AnyTile::Dense(values), Some(weights)) => aggregator.accumulate_tiles(&[values, weights]),
        (AnyTile::Sparse(values), _) => aggregator.accumulate_sparse(&values, weights.as_ref()),
    }?)
}

impl Groups {
    fn empty_like(&self) -> Self {
        Self {
            intrinsic: self.intrinsic.clone(),
            aggregators: self.aggregators.iter().map(|_| None).collect(),
        }
    }

    fn of(&mut self, group: usize, registry: &Registry) -> Result<&mut Aggregator> {
        Ok(match &mut self.aggregators[group] {
            Some(aggregator) => aggregator,
            none => none.insert(registry.create(self.intrinsic.clone())?),
        })
    }

    fn feed(&mut self, registry: &Registry, rows: &Rows<'_>, sorter: &mut Sorter) -> Result<()> {
        if let Some(factors) = rows.factors {
            return Ok(self.of(0, registry)?.accumulate_scaled(rows.values, factors)?);
        }
        let Some(labels) = rows.labels else {
            return accumulate(self.of(0, registry)?, rows.values, rows.weights);
        };
        sorter.take_labels(&labels, self.aggregators.len())?;
        let AnyTile::Dense(values) = rows.values else {
            return sorter.labels.iter().enumerate().try_for_each(|(row, &group)| {
                let Rows { values, weights, .. } = rows.part(row..row + 1);
                accumulate(self.of(group as usize, registry)?, values, weights)
            });
        };
        let (mut of_values, mut of_weights) = (Vec::with_capacity(values.rows()), Vec::new());
        for (group, picked) in sorter.sorted(self.aggregators.len()) {
            let weights = rows.weights.map(|weights| weights.picked(picked, &mut of_weights));
            accumulate(
                self.of(group, registry)?,
                AnyTile::Dense(values.picked(picked, &mut of_values)),
                weights,
            )?;
        }
        Ok(())
    }

    pub fn merged(mut self, later: Self) -> aggplan_aggregators::Result<Self> {
        for (earlier, later) in self.aggregators.iter_mut().zip(later.aggregators) {
            match (earlier.as_mut(), later) {
                (Some(earlier), Some(later)) => earlier.merge(later)?,
                (None, later) => *earlier = later,
                (Some(_), None) => {}
            }
        }
        Ok(self)
    }

    pub fn len(&self) -> usize {
        self.aggregators.len()
    }

    /// The result of one group for a strip. With `by`, a group that has none is NaN.
    pub fn finish(
        &mut self,
        round: &Round<'_>,
        id: NodeId,
        (group, strip): (usize, &Window),
        result: &mut [Unrounded; 1],
    ) -> Result<()> {
        let outcome = self.of(group, round.run.registry)?.unrounded(result);
        let is_grouped = matches!(round[id].op, Op::AcrossRows { is_grouped: true, .. });
        match outcome {
            Err(cause) if is_grouped && cause.kind() == ErrorKind::FailedPrecondition => {
                if !round.run.prepared.types.of(id, strip.band).is_float() {
                    let advice = "divide the values by 1 to get NaN for such a group";
                    return Err(round
                        .run
                        .failure(id, &format!("in group {group}, {cause}; {advice}")));
                }
                result[0].clear();
                result[0].floats.resize(strip.width(), f64::NAN);
                Ok(())
            }
            outcome => round.finished(id, outcome, &result[0], strip.width()),
        }
    }
}

impl Strips {
    pub fn new(round: &Round<'_>, step: &Instruction, windows: &[Window]) -> Result<Self> {
        let (prepared, id, node) = (round.run.prepared, step.node, &round[step.node]);
        let columns = if node.kind.has_columns() {
            prepared.problem.statistics.extent(node.domain).columns()
        } else {
            1
        };
        let groups =
            matches!(node.op, Op::AcrossRows { is_grouped: true, .. }).then(|| node.breadth());
        let is_in_rounds = matches!(step.action, Action::Aggregate { is_in_rounds: true, .. });
        let (mut made, mut last) =
            (Vec::<Strip>::with_capacity(round.strips(id, windows).count()), None);
        for strip in round.strips(id, windows) {
            let description =
                prepared.types.description(id, strip.band).expect("an aggregate is described");
            let is_like_last =
                last.replace((strip.band, strip.width())) == Some((strip.band, strip.width()));
            let intrinsic = match made.last().filter(|_| is_like_last) {
                Some(last) => last.open.intrinsic.clone(),
                None => {
                    let mut intrinsic =
                        prepared.types.intrinsic(prepared.graph(), id, strip.band, strip.width());
                    intrinsic.uri = description
                        .in_rounds
                        .clone()
                        .filter(|_| is_in_rounds)
                        .unwrap_or(intrinsic.uri);
                    Arc::new(intrinsic)
                }
            };
            let mut open =
                Groups { intrinsic, aggregators: (0..groups.unwrap_or(1)).map(|_| None).collect() };
            if !description.mergeable && groups.is_none() {
                open.of(0, round.run.registry)?.expect_inputs(round.rows as usize);
            }
            let leaf_rows =
                if description.mergeable { leaf_rows(columns, groups) } else { u64::MAX };
            made.push(Strip {
                leaf_rows,
                rows: 0,
                open,
                closed: Pairwise::default(),
                is_complete: false,
            });
        }
        Ok(Self(made))
    }

    /// Feeds the next rows of one strip.
    pub fn feed(
        &mut self,
        round: &Round<'_>,
        id: NodeId,
        strip: usize,
        all: &Rows<'_>,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let Strip { leaf_rows, rows, open, closed, is_complete } = &mut self.0[strip];
        let (mut done, failure) = (0, |cause: Error| round.run.failure(id, &cause));
        while done < all.values.rows() && !*is_complete {
            if rows == leaf_rows {
                let leaf = std::mem::replace(open, open.empty_like());
                closed.push(leaf, Groups::merged).map_err(|cause| failure(cause.into()))?;
                *rows = 0;
            }
            let count =
                (*leaf_rows - *rows).min(TILE_VALUES.min(all.values.rows() - done) as u64) as usize;
            open.feed(round.run.registry, &all.part(done..done + count), sorter)
                .map_err(failure)?;
            (done, *rows) = (done + count, *rows + count as u64);
        }
        Ok(())
    }

    /// Counts rows that have no effect in place of being fed them, if they fit in the open leaf.
    pub fn pass_over(&mut self, count: u64) -> bool {
        let fits = self
            .0
            .iter()
            .all(|strip| strip.rows + count <= strip.leaf_rows && strip.leaf_rows < u64::MAX);
        self.0.iter_mut().filter(|_| fits).for_each(|strip| strip.rows += count);
        fits
    }

    /// Called after the last row. Returns whether any strip needs all the rows again.
    pub fn next_round(&mut self) -> bool {
        for strip in self.0.iter_mut().filter(|strip| !strip.is_complete) {
            let goes_on =
                matches!(&mut strip.open.aggregators[..], [Some(_)]) && strip.leaf_rows == u64::MAX;
            strip.is_complete = !(goes_on
                && strip.open.aggregators.iter_mut().flatten().any(Aggregator::next_round));
        }
        self.0.iter().any(|strip| !strip.is_complete)
    }

    /// The groups of each strip, with all the rows that it was fed.
    pub fn merged(&mut self) -> Result<Vec<&mut Groups>> {
        for Strip { open, closed, .. } in self.0.iter_mut().filter(|strip| !strip.closed.is_empty())
        {
            closed.push(std::mem::replace(open, open.empty_like()), Groups::merged)?;
            *open = closed.take(Groups::merged)?.expect("a leaf was just pushed");
        }
        Ok(self.0.iter_mut().map(|strip| &mut strip.open).collect())
    }

    /// Forgets every row, and keeps the aggregators to be used again.
    pub fn reset(&mut self) {
        for strip in &mut self.0 {
            (strip.rows, strip.is_complete) = (0, false);
            strip.open.aggregators.iter_mut().flatten().for_each(Aggregator::reset);
        }
    }

    pub fn into_groups(mut self) -> Result<Vec<Groups>> {
        self.merged()?;
        Ok(self.0.into_iter().map(|strip| strip.open).collect_vec())
    }
}
