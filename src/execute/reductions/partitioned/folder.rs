//! Gathers records, and folds them into some aggregates a tile at a time.

use std::ops::Range;

use aggplan_aggregators::Buffer;
use aggplan_planner::Instruction;

use super::records::{Gathered, RecordLayout};
use crate::{
    Result,
    execute::{
        reductions::{across_rows::Aggregate, strip::Strip},
        round::Round,
    },
};

/// An aggregate with its state for some groups.
pub(super) struct Folding<'f> {
    pub instruction: &'f Instruction,
    pub aggregate: Aggregate,
    pub strip: Strip,
}

pub(super) struct Folder<'f> {
    round: &'f Round<'f>,
    pub foldings: Vec<Folding<'f>>,
    gathered: Gathered,
    /// Those of a record that are folded.
    columns: Range<usize>,
    scratch: Buffer,
}

impl<'f> Folder<'f> {
    pub fn new(
        round: &'f Round<'f>,
        foldings: Vec<Folding<'f>>,
        layout: RecordLayout,
        columns: Range<usize>,
    ) -> Self {
        Self {
            round,
            foldings,
            gathered: Gathered::new(layout),
            columns,
            scratch: Buffer::default(),
        }
    }

    #[inline]
    pub fn push(&mut self, record: &[u8], first_group: u64) -> Result<()> {
        self.gathered.push(record, first_group);
        if self.gathered.is_full() { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let env = self.round.env;
        let mut rows = self.gathered.rows(self.columns.clone())?;
        for Folding { aggregate, strip, .. } in &mut self.foldings {
            // An aggregator that has one group need not pick its rows out.
            if aggregate.group_count() == 1 && strip.blueprint.leaf_rows.is_none() {
                rows.groups = None;
            }
            let folded = strip.fold(env.registry(), &rows, &mut self.scratch);
            folded.map_err(|cause| env.failure(aggregate.id, cause))?;
        }
        self.gathered.clear();
        Ok(())
    }

    /// Folds what is gathered, and closes so many leaves.
    pub fn end_leaves(&mut self, count: u64) -> Result<()> {
        self.flush()?;
        let env = self.round.env;
        for Folding { aggregate, strip, .. } in &mut self.foldings {
            if strip.blueprint.leaf_rows.is_some() {
                let ended = (0..count).try_for_each(|_| strip.end_leaf(env.registry()));
                ended.map_err(|cause| env.failure(aggregate.id, cause))?;
            }
        }
        Ok(())
    }

    /// Whether an aggregate needs the same records again. One that may is folded alone.
    pub fn next_round(&mut self) -> bool {
        self.foldings[0].strip.next_round()
    }
}
