//! One plan node as a round: what its master and its workers share.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use aggplan_planner::{Exec, Kind, NodeId, PlanNode, Sweep};
use itertools::Itertools;

use super::{
    Run, Stop,
    combiner::Combiner,
    store::{Filling, Kept},
    sweeper::Sweeper,
};
use crate::{
    Runtime, Tensor,
    coordinator::{Crew, panicked, run_round},
};

pub(super) struct Round<'r> {
    pub run: &'r Run<'r>,
    pub node: &'r PlanNode,
    pub by_rows: bool,
    /// The rows that are swept: 1 for a step by columns.
    pub rows: u64,
    /// The bands that are swept: none for a step by rows.
    pub bands: Vec<usize>,
    /// For each band and each read, whether to look for NaNs and infinities.
    pub unguarded: Vec<Vec<bool>>,
    pub filling: BTreeMap<NodeId, Filling>,
}

/// Where a tile starts.
#[derive(Clone, Copy, Default)]
pub(super) struct Spot {
    pub band: usize,
    pub row: u64,
    pub column: u64,
}

/// Some columns of one band.
#[derive(Clone, PartialEq)]
pub(super) struct Window {
    pub band: usize,
    pub columns: Range<u64>,
}

impl Window {
    /// The place of a vector that has no columns.
    pub const NONE: Self = Self { band: 0, columns: 0..1 };

    pub fn width(&self) -> usize {
        (self.columns.end - self.columns.start) as usize
    }
}

impl Spot {
    /// This spot as one of a value that may lack an axis.
    pub fn within(self, kind: Kind) -> Self {
        let (band, column) = if kind.has_columns() { (self.band, self.column) } else { (0, 0) };
        Self { band, row: if kind.has_rows() { self.row } else { 0 }, column }
    }
}

/// What a round leaves for later ones.
type Left = (Vec<(NodeId, Kept)>, Vec<(NodeId, Tensor)>);

pub(super) fn run(run: &Run<'_>, node: &PlanNode, runtime: &Runtime) -> Result<Left, Stop> {
    let (prepared, is_pass) = (run.prepared, node.schedule.scans_stack());
    let by_rows = node.configuration.sweep == Sweep::Rows;
    let vectors = node.keeps.iter().filter(|kept| prepared.graph()[kept.node].kind != Kind::Scalar);
    let round = Round {
        run,
        node,
        by_rows,
        rows: if is_pass || by_rows { prepared.rows.of(node.domain).len() } else { 1 },
        bands: if is_pass || !by_rows { prepared.layout.swept(node.domain) } else { Vec::new() },
        unguarded: (0..prepared.layout.bands.len())
            .map(|band| run.unguarded_reads(&node.schedule, band))
            .collect(),
        filling: vectors
            .map(|kept| Filling::new(prepared, kept.node).map(|it| (kept.node, it)))
            .try_collect()?,
    };
    let pool = (node.configuration.exec == Exec::Threads).then(|| runtime.pool()).transpose()?;
    let crew =
        pool.as_deref().map_or(Crew::Caller, |pool| Crew::Pool(pool, node.configuration.threads));
    let mut combiner = Combiner::new(&round);
    run_round(crew, &mut combiner, || Sweeper::new(&round))?;
    let finished = catch_unwind(AssertUnwindSafe(|| combiner.finish()));
    let scalars = finished.map_err(|panic| panicked(&*panic))??;
    Ok((round.filling.into_iter().map(|(id, filling)| (id, filling.finish())).collect(), scalars))
}

impl Round<'_> {
    pub fn kind(&self, id: NodeId) -> Kind {
        self.run.prepared.graph()[id].kind
    }

    /// Every swept band, whole.
    pub fn windows(&self) -> impl Iterator<Item = Window> {
        self.bands
            .iter()
            .map(|&band| Window { band, columns: 0..self.run.prepared.layout.bands[band].width })
    }
}
