//! The running state of an aggregate across rows in one worker.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{AnyTile, Buffer, Tile};
use aggplan_planner::{
    Action, Instruction, NodeId, Op,
    geometry::{TILE_VALUES, leaf_rows},
};
use itertools::Itertools;

use super::{
    groups::{Form, Groups},
    pairwise::Pairwise,
    round::{Round, Window},
    sorter::Sorter,
};
use crate::{Error, Result};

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
    pub values: AnyTile<'t>,
    pub weights: Option<Tile<'t>>,
    pub labels: Option<Tile<'t>>,
    /// The stack at the same places, if its missing values are to be passed over.
    pub presence: Option<Tile<'t>>,
    /// What each row is to be multiplied by.
    pub factors: Option<&'t [f64]>,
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
        let plain = Self { values, weights: None, labels: None, presence: None, factors: None };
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

    pub fn part(&self, rows: Range<usize>) -> Self {
        let cut = |tile: Tile<'t>| tile.part(rows.clone(), 0..tile.columns());
        let values = match self.values {
            AnyTile::Dense(tile) => AnyTile::Dense(cut(tile)),
            AnyTile::Sparse(tile) => AnyTile::Sparse(tile.part(rows.clone())),
        };
        let factors = self.factors.map(|factors| &factors[rows.clone()]);
        Self {
            values,
            weights: self.weights.map(cut),
            labels: self.labels.map(cut),
            presence: self.presence.map(cut),
            factors,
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
            let form = match made.last().filter(|_| is_like_last) {
                Some(last) => last.open.form.clone(),
                None => {
                    let (is_masked, is_together) =
                        (prepared.types.masked.contains(&id), description.grouped_bytes.is_some());
                    let mut intrinsic = prepared.types.intrinsic(
                        prepared.graph(),
                        id,
                        strip.band,
                        if is_masked && !is_together { 1 } else { strip.width() },
                    );
                    intrinsic.uri = description
                        .in_rounds
                        .clone()
                        .filter(|_| is_in_rounds)
                        .unwrap_or(intrinsic.uri);
                    let groups = groups.map(|all| (round.groups_of(id), all));
                    Arc::new(Form {
                        intrinsic: intrinsic.into(),
                        width: strip.width(),
                        groups,
                        is_masked,
                        is_together,
                    })
                }
            };
            let mut open = Groups::new(form);
            if !description.mergeable && groups.is_none() {
                open.expect_rows(round.rows, round.run.registry)?;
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
                let leaf = std::mem::replace(open, Groups::new(open.form.clone()));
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
            strip.is_complete = !(strip.leaf_rows == u64::MAX && strip.open.next_round());
        }
        self.0.iter().any(|strip| !strip.is_complete)
    }

    /// The groups of each strip, with all the rows that it was fed.
    pub fn merged(&mut self) -> Result<Vec<&mut Groups>> {
        for Strip { open, closed, .. } in self.0.iter_mut().filter(|strip| !strip.closed.is_empty())
        {
            closed.push(std::mem::replace(open, Groups::new(open.form.clone())), Groups::merged)?;
            *open = closed.take(Groups::merged)?.expect("a leaf was just pushed");
        }
        Ok(self.0.iter_mut().map(|strip| &mut strip.open).collect())
    }

    /// Forgets every row, and keeps the aggregators to be used again.
    pub fn reset(&mut self) {
        for strip in &mut self.0 {
            (strip.rows, strip.is_complete) = (0, false);
            strip.open.reset();
        }
    }

    pub fn into_groups(mut self) -> Result<Vec<Groups>> {
        self.merged()?;
        Ok(self.0.into_iter().map(|strip| strip.open).collect_vec())
    }
}
