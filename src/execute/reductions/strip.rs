//! The state of an aggregate across rows for at most a tile's width of columns, with all its groups.

use std::sync::Arc;

use aggplan_aggregators::{
    Buffer, GroupedAccumulator, GroupedRows, Grouping, Intrinsic, Registry, Result,
    internal::{EachGroup, Tree},
};

/// The rows of some leaves. There is no accumulator until there is a row.
type Leaves = Option<Box<dyn GroupedAccumulator>>;

/// What the accumulators of a strip are made from. Strips of one band and width share it.
pub(super) struct Blueprint {
    pub intrinsic: Arc<Intrinsic>,
    /// Without groups and missing values there is none.
    pub grouping: Option<Grouping>,
    /// Whether the aggregate has a grouped accumulator of its own. If not, it gets the adapter.
    pub holds_groups: bool,
    /// The rows of a leaf. Without one, a single accumulator takes all the rows.
    pub leaf_rows: Option<u64>,
    /// The rows that such an accumulator will get, if they are known.
    pub expected_rows: Option<usize>,
}

/// Starts a new accumulator at each leaf, and combines the finished ones in a tree.
pub(super) struct Strip {
    pub blueprint: Arc<Blueprint>,
    open: Leaves,
    /// The rows of the open leaf.
    rows: u64,
    closed: Tree<Leaves>,
    /// Whether it needs no more rounds, while another strip does.
    is_complete: bool,
}

fn merged(earlier: Leaves, later: Leaves) -> Result<Leaves> {
    match (earlier, later) {
        (Some(mut earlier), Some(later)) => earlier.merge(&*later).map(|()| Some(earlier)),
        (earlier, later) => Ok(earlier.or(later)),
    }
}

impl Blueprint {
    fn create(&self, registry: &Registry) -> Result<Box<dyn GroupedAccumulator>> {
        let mut accumulator = match self.grouping {
            Some(grouping) if self.holds_groups => {
                registry.create_grouped(&self.intrinsic, grouping)?
            }
            grouping => EachGroup::boxed(registry, self.intrinsic.clone(), grouping)?,
        };
        if let Some(rows) = self.expected_rows {
            accumulator.expect_rows(rows)?;
        }
        Ok(accumulator)
    }
}

impl Strip {
    pub fn new(blueprint: Arc<Blueprint>) -> Self {
        Self { blueprint, open: None, rows: 0, closed: Tree::default(), is_complete: false }
    }

    /// That of the open leaf. Once the leaves are [closed](Self::close), it has all the rows.
    pub fn accumulator(&mut self, registry: &Registry) -> Result<&mut dyn GroupedAccumulator> {
        match &mut self.open {
            Some(accumulator) => Ok(&mut **accumulator),
            none => Ok(&mut **none.insert(self.blueprint.create(registry)?)),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// How many of the next rows it can fold at once. It closes a leaf that is full.
    pub fn room(&mut self) -> Result<u64> {
        let Some(leaf_rows) = self.blueprint.leaf_rows else { return Ok(u64::MAX) };
        if self.rows == leaf_rows {
            self.closed.push(self.open.take(), merged)?;
            self.rows = 0;
        }
        Ok(leaf_rows - self.rows)
    }

    /// Closes a leaf of which it got only some rows, or none.
    pub fn end_leaf(&mut self, registry: &Registry) -> Result<()> {
        // With other groups beside its own, the leaf would have had an accumulator.
        self.accumulator(registry)?;
        self.rows = 0;
        self.closed.push(self.open.take(), merged)
    }

    pub fn fold(
        &mut self,
        registry: &Registry,
        rows: &GroupedRows<'_>,
        scratch: &mut Buffer,
    ) -> Result<()> {
        self.rows += rows.values.rows() as u64;
        self.accumulator(registry)?.fold(rows, scratch)
    }

    /// Whether so many more rows are in the open leaf.
    pub fn fits_in_leaf(&self, rows: u64) -> bool {
        self.blueprint.leaf_rows.is_some_and(|leaf_rows| self.rows + rows <= leaf_rows)
    }

    pub fn pass_over(&mut self, rows: u64) {
        self.rows += rows;
    }

    /// Called after the last row. Returns whether it needs all the rows again.
    pub fn next_round(&mut self) -> bool {
        let may_go_on = !self.is_complete && self.blueprint.leaf_rows.is_none();
        self.is_complete = !(may_go_on && self.open.as_mut().is_some_and(|open| open.next_round()));
        !self.is_complete
    }

    /// Combines all its leaves.
    pub fn close(&mut self) -> Result<()> {
        if !self.closed.is_empty() {
            self.closed.push(self.open.take(), merged)?;
            self.open = self.closed.take(merged)?.flatten();
        }
        Ok(())
    }

    /// Takes in a later strip. Both are closed.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.open = merged(self.open.take(), later.open)?;
        Ok(())
    }

    /// Forgets every row, and keeps its accumulator to be used again.
    pub fn reset(&mut self) {
        self.rows = 0;
        self.is_complete = false;
        if let Some(open) = &mut self.open {
            open.reset();
        }
    }

    /// Appends the state of a closed one.
    pub fn save(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.push(self.open.is_some().into());
        match self.open.take() {
            Some(mut open) => open.save(bytes),
            None => Ok(()),
        }
    }

    pub fn load(&mut self, registry: &Registry, bytes: &mut &[u8]) -> Result<()> {
        if bytes.split_off_first() == Some(&0) {
            return Ok(());
        }
        self.accumulator(registry)?.load(bytes)
    }
}
