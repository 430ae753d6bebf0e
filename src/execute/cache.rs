//! Fills the copy of an input, in a round of its own.

use std::ops::Range;

use aggplan_aggregators::{Buffer, internal::SparseRows};
use aggplan_planner::{Cache, Format, Order, geometry::fill_block};
use itertools::Itertools;

use super::{
    ranges::{ColumnRange, Section, TileOrigin, cut, len},
    run::{Run, store::Filling},
};
use crate::{
    Error, Result,
    coordinator::{Master, Verdict, Worker},
    storage::Spool,
    tensors::{Block, Reader},
};

/// About how many values are read at once, straight into a cache.
const VALUES_AT_ONCE: u64 = 1 << 18;

/// `room` is the memory of an earlier copy of this size.
pub(super) fn fill(run: &mut Run<'_>, cache: &Cache, room: Option<Spool>) -> Result<()> {
    let env = &run.env;
    let id = cache.caching.node;
    let first_columns = |(band, &most): (usize, &u64)| {
        let all = env.whole_band(band).columns;
        ColumnRange { band, columns: all.start..all.end.min(all.start + most) }
    };
    let columns = env.bands(id).into_iter().zip(&cache.bands).map(first_columns).collect();
    let section = Section { rows: 0..cache.rows, columns, tensor: None };
    let reader = run.values.reader(env, id);
    if cache.caching.format == Format::Sparse {
        let mut sparse = sparse_rows(cache.bands[0], cache.rows, cache.values)?;
        if reader.view.sparse().is_some() {
            reader.fetch_sparse(section.rows, &mut sparse)?;
        } else {
            copy(run, cache, blocks(run, cache, &section, None), &mut sparse)?;
        }
        run.values.sparse = Some(sparse);
        return Ok(());
    }
    let room = match room {
        Some(room) => room,
        None => {
            // Each band starts at a multiple of 8 bytes.
            let bytes = 8 * (cache.bytes / 8 + cache.bands.len() as u64);
            Spool::zeroed(bytes, cache.caching.location, &env.session.runtime.0.temp_dir)?
        }
    };
    let mut dense = Filling::in_spool(&section, room, |band| env.dtype(id, band))?;
    let is_by_rows =
        matches!(env.statistics.inputs[&id].order, Order::AdjacentRows | Order::SeparateRows);
    let pieces = match dense.is_in_memory() && is_by_rows {
        true => in_place(&section, &mut dense),
        false => blocks(run, cache, &section, Some(&dense)),
    };
    copy(run, cache, pieces, &mut SparseRows::default())?;
    run.values.caches.insert(cache.caching, dense.finish());
    Ok(())
}

/// Empty sparse rows with this much room.
pub(super) fn sparse_rows(columns: u64, rows: u64, values: u64) -> Result<SparseRows> {
    SparseRows::with_room(columns as usize, rows as usize, values as usize)
        .map_err(|cause| Error::System(cause.to_string()))
}

struct Piece<'p> {
    rows: Range<u64>,
    range: ColumnRange,
    destination: Destination<'p>,
}

enum Destination<'d> {
    /// Its own bytes of a copy in memory, which it is read into.
    Bytes(&'d mut [u8]),
    Dense(&'d Filling),
    Sparse,
}

type Pieces<'p> = Box<dyn Iterator<Item = Piece<'p>> + Send + 'p>;

/// Pieces that each lie side by side in a copy: whole rows, or a part of one.
fn in_place<'p>(section: &'p Section, dense: &'p mut Filling) -> Pieces<'p> {
    let bands = section.columns.iter().zip(dense.bands_in_memory());
    Box::new(bands.flat_map(move |(band, mut rest)| {
        let width = band.width() as u64;
        let value_bytes = rest.len() / (len(&section.rows) * band.width()).max(1);
        let rows = cut(section.rows.clone(), (VALUES_AT_ONCE / width.max(1)).max(1));
        rows.cartesian_product(band.cut(VALUES_AT_ONCE)).map(move |(rows, range)| {
            let bytes = rest.split_off_mut(..len(&rows) * range.width() * value_bytes);
            Piece {
                rows,
                range,
                destination: Destination::Bytes(bytes.expect("the band has room")),
            }
        })
    }))
}

/// Pieces that suit the order of the source. They go to the dense copy if there is one, and otherwise
/// to the sparse one.
fn blocks<'p>(
    run: &Run<'_>,
    cache: &'p Cache,
    section: &'p Section,
    dense: Option<&'p Filling>,
) -> Pieces<'p> {
    let order = run.env.statistics.inputs[&cache.caching.node].order;
    Box::new(section.columns.iter().flat_map(move |band| {
        let (height, width) =
            fill_block(cache.rows, band.width() as u64, order, cache.caching.format);
        cut(0..cache.rows, height).cartesian_product(band.cut(width)).map(move |(rows, range)| {
            Piece {
                rows,
                range,
                destination: dense.map_or(Destination::Sparse, Destination::Dense),
            }
        })
    }))
}

fn copy(run: &Run<'_>, cache: &Cache, pieces: Pieces<'_>, sparse: &mut SparseRows) -> Result<()> {
    let mut filler = Filler { pieces, sparse, is_full: false };
    let worker = |_| FillWorker {
        reader: run.values.reader(&run.env, cache.caching.node),
        block: Block::default(),
        conversion: Buffer::default(),
        widened: Buffer::default(),
    };
    let workers = (0..cache.threads).map(worker).collect();
    run.env.session.round(cache.threads > 1, &mut filler, workers, None).map(drop)
}

struct Filler<'p, 's> {
    pieces: Pieces<'p>,
    /// A sparse copy takes rows in order until one does not fit.
    sparse: &'s mut SparseRows,
    is_full: bool,
}

struct FillWorker<'f> {
    reader: Reader<'f>,
    block: Block<'f>,
    conversion: Buffer,
    widened: Buffer,
}

impl<'p> Master for Filler<'p, '_> {
    type Task = Piece<'p>;
    type State = Option<SparseRows>;
    type Result = ();
    type Error = Error;

    fn next_task(&mut self) -> Option<Piece<'p>> {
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

impl<'p> Worker<Filler<'p, '_>> for FillWorker<'_> {
    fn compute(&mut self, piece: Piece<'p>, _: Option<&()>) -> Result<Option<SparseRows>> {
        let Piece { rows, range: ColumnRange { band, columns }, destination } = piece;
        if let Destination::Bytes(into) = destination {
            let stride = into.len() / len(&rows);
            self.reader.read_into(band, rows, columns, stride, into, &mut self.conversion)?;
            return Ok(None);
        }
        let origin = TileOrigin { band, row: rows.start, column: columns.start };
        self.reader.fetch(band, rows, columns, &mut self.block, &mut self.conversion)?;
        let tile = self.block.tile()?;
        if let Destination::Dense(dense) = destination {
            dense.write(origin, &tile)?;
            return Ok(None);
        }
        let values = tile.rows() * tile.columns();
        let mut sparse = sparse_rows(tile.columns() as u64, tile.rows() as u64, values as u64)?;
        sparse.push_dense(self.reader.level, &tile, &mut self.widened);
        Ok(Some(sparse))
    }
}
