//! Fills the copy of an input, in a round of its own.

use std::ops::Range;

use aggplan_aggregators::{Buffer, internal::SparseRows};
use aggplan_planner::{Cache, Format, geometry::fill_block};
use itertools::Itertools;

use super::{
    ranges::{ColumnRange, Section, TileOrigin, cut},
    run::{Run, store::Filling},
};
use crate::{
    Error, Result,
    coordinator::{Master, Verdict, Worker},
    tensors::{Block, Reader},
};

pub(super) fn is_filled(run: &Run<'_>, cache: &Cache) -> bool {
    match cache.caching.format() {
        Format::Sparse => run.values.sparse.is_some(),
        _ => run.values.caches.contains_key(&cache.caching.node),
    }
}

pub(super) fn fill(run: &mut Run<'_>, cache: &Cache) -> Result<()> {
    let env = &run.env;
    let id = cache.caching.node;
    let bands = env.bands(id).into_iter().zip(&cache.bands);
    let columns = bands.map(|(band, &width)| ColumnRange { band, columns: 0..width }).collect();
    let section = Section { rows: 0..cache.rows, columns, tensor: None };
    if cache.caching.format() != Format::Sparse {
        let dense =
            Filling::new(env, &section, cache.caching.location, |band| env.dtype(id, band))?;
        copy(run, cache, &section, Some(&dense), &mut SparseRows::default())?;
        run.values.caches.insert(id, dense.finish());
        return Ok(());
    }
    let mut sparse = sparse_rows(cache.bands[0], cache.rows, cache.values)?;
    let reader = run.values.reader(env, id);
    if reader.view.sparse().is_some() {
        reader.fetch_sparse(section.rows, &mut sparse)?;
    } else {
        copy(run, cache, &section, None, &mut sparse)?;
    }
    run.values.sparse = Some(sparse);
    Ok(())
}

/// Empty sparse rows with this much room.
pub(super) fn sparse_rows(columns: u64, rows: u64, values: u64) -> Result<SparseRows> {
    SparseRows::with_room(columns as usize, rows as usize, values as usize)
        .map_err(|cause| Error::System(cause.to_string()))
}

/// Reads dense blocks into the dense copy if there is one, and otherwise into the sparse one.
fn copy(
    run: &Run<'_>,
    cache: &Cache,
    section: &Section,
    dense: Option<&Filling>,
    sparse: &mut SparseRows,
) -> Result<()> {
    let id = cache.caching.node;
    let order = run.env.statistics.inputs[&id].order;
    let pieces = section.columns.iter().flat_map(|band| {
        let (height, width) =
            fill_block(cache.rows, band.width() as u64, order, cache.caching.format());
        cut(0..cache.rows, height)
            .cartesian_product(band.cut(width))
            .map(|(rows, range)| Piece { rows, range })
    });
    let mut filler = Filler { pieces: Box::new(pieces), sparse, is_full: false };
    let copier = |_| Copier {
        reader: run.values.reader(&run.env, id),
        dense,
        block: Block::default(),
        conversion: Buffer::default(),
        widened: Buffer::default(),
    };
    let copiers = (0..cache.threads).map(copier).collect();
    run.env.session.round(cache.threads > 1, &mut filler, copiers, None).map(drop)
}

struct Piece {
    rows: Range<u64>,
    range: ColumnRange,
}

struct Filler<'f> {
    pieces: Box<dyn Iterator<Item = Piece> + Send + 'f>,
    /// A sparse copy takes rows in order until one does not fit.
    sparse: &'f mut SparseRows,
    is_full: bool,
}

struct Copier<'f> {
    reader: Reader<'f>,
    dense: Option<&'f Filling>,
    block: Block<'f>,
    conversion: Buffer,
    widened: Buffer,
}

impl Master for Filler<'_> {
    type Task = Piece;
    type State = Option<SparseRows>;
    type Result = ();
    type Error = Error;

    fn next_task(&mut self) -> Option<Piece> {
        if self.is_full { None } else { self.pieces.next() }
    }

    fn combine(&mut self, rows: Option<SparseRows>) -> Result<()> {
        if let Some(rows) = rows
            && !self.is_full
        {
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
        Piece { rows, range }: Piece,
        _: Option<&()>,
    ) -> Result<Option<SparseRows>> {
        let origin = TileOrigin { band: range.band, row: rows.start, column: range.columns.start };
        self.reader.fetch(
            range.band,
            rows,
            range.columns,
            &mut self.block,
            &mut self.conversion,
        )?;
        let tile = self.block.tile()?;
        if let Some(dense) = self.dense {
            dense.write(origin, &tile)?;
            return Ok(None);
        }
        let values = tile.rows() * tile.columns();
        let mut sparse = sparse_rows(tile.columns() as u64, tile.rows() as u64, values as u64)?;
        sparse.push_dense(self.reader.level, &tile, &mut self.widened);
        Ok(Some(sparse))
    }
}
