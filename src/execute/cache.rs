//! Fills the copy of an input, in a round of its own.

use std::ops::Range;

use aggplan_aggregators::{Buffer, internal::SparseRows};
use aggplan_planner::{Cache, Format, Part, geometry::fill_block};
use itertools::Itertools;

use super::{
    Run, Stop,
    combiner::cut,
    round::{Spot, Window},
    store::{Filling, Region},
};
use crate::{
    Error, Result,
    coordinator::{Master, Verdict, Worker},
    tensors::{Block, Reader},
};

type Piece = (Range<u64>, Window);

struct Filler<'f> {
    pieces: Box<dyn Iterator<Item = Piece> + Send + 'f>,
    /// A sparse copy takes rows in order until one does not fit.
    sparse: SparseRows,
    is_full: bool,
}

struct Copier<'f> {
    reader: Reader<'f>,
    dense: Option<&'f Filling>,
    block: Block<'f>,
    staging: Buffer,
    widened: Buffer,
}

impl Run<'_> {
    pub(super) fn fill(&mut self, cache: &Cache) -> Result<(), Stop> {
        let (id, format) = (cache.caching.node, cache.caching.format());
        if self.caches.contains_key(&id) || format == Format::Sparse && self.sparse.is_some() {
            return Ok(());
        }
        self.measured(Part::Cache(id), |run| run.copy(cache))
    }

    fn copy(&mut self, cache: &Cache) -> Result<(), Stop> {
        let (id, format) = (cache.caching.node, cache.caching.format());
        if let Some(reader) =
            self.reader(id).filter(|it| format == Format::Sparse && it.view.sparse().is_some())
        {
            let mut rows = sparse_rows(cache.bands[0], cache.rows, cache.values)?;
            reader.fetch_sparse(0..cache.rows, &mut rows)?;
            self.sparse = Some(rows);
            return Ok(());
        }
        let order = self.prepared.problem.statistics.inputs[&id].order;
        let pieces =
            self.prepared.bands(id).into_iter().zip(&cache.bands).flat_map(|(band, &width)| {
                let (rows, columns) = fill_block(cache.rows, width, order, format);
                cut(0..cache.rows, rows).flat_map(move |rows| {
                    cut(0..width, columns)
                        .map(move |columns| (rows.clone(), Window { band, columns }))
                })
            });
        let mut filler =
            Filler { pieces: Box::new(pieces), sparse: SparseRows::default(), is_full: false };
        let mut dense = None;
        if format == Format::Sparse {
            filler.sparse = sparse_rows(cache.bands[0], cache.rows, cache.values)?;
        } else {
            let windows = self
                .prepared
                .bands(id)
                .into_iter()
                .zip(&cache.bands)
                .map(|(band, &width)| Window { band, columns: 0..width });
            let region = Region { rows: 0..cache.rows, windows: windows.collect() };
            dense = Some(Filling::part(self, id, &region, cache.caching.location)?);
        }
        let reader = self.reader(id).expect("only an input is cached");
        let copier = |_| {
            let (block, staging, widened) = Default::default();
            Copier { reader, dense: dense.as_ref(), block, staging, widened }
        };
        self.session.round(
            cache.threads > 1,
            &mut filler,
            (0..cache.threads).map(copier).collect_vec(),
            None,
        )?;
        match dense {
            Some(dense) => _ = self.caches.insert(id, dense.finish()),
            None => self.sparse = Some(filler.sparse),
        }
        Ok(())
    }
}

pub(super) fn sparse_rows(columns: u64, rows: u64, values: u64) -> Result<SparseRows> {
    SparseRows::with_room(columns as usize, rows as usize, values as usize)
        .map_err(|cause| Error::System(cause.to_string()))
}

impl Master for Filler<'_> {
    type Task = Piece;
    type State = Option<SparseRows>;
    type Result = ();
    type Error = Error;

    fn next_task(&mut self) -> Option<Piece> {
        self.pieces.next().filter(|_| !self.is_full)
    }

    fn combine(&mut self, rows: Option<SparseRows>) -> Result<()> {
        if let Some(rows) = rows.filter(|_| !self.is_full) {
            self.is_full = self.sparse.push_sparse(&rows.tile()) < rows.rows();
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<()>> {
        Ok(Verdict::Halt(()))
    }
}

impl Worker<Filler<'_>> for Copier<'_> {
    fn compute(
        &mut self,
        (rows, Window { band, columns }): Piece,
        _: Option<&()>,
    ) -> Result<Option<SparseRows>> {
        let spot = Spot { band, row: rows.start, column: columns.start };
        self.reader.fetch(band, rows, columns, &mut self.block, &mut self.staging)?;
        let tile = self.block.tile()?;
        if let Some(dense) = self.dense {
            return dense.write(spot, &tile).map(|()| None);
        }
        let (rows, columns) = (tile.rows() as u64, tile.columns() as u64);
        let mut sparse = sparse_rows(columns, rows, rows * columns)?;
        sparse.push_dense(self.reader.level, &tile, &mut self.widened);
        Ok(Some(sparse))
    }
}
