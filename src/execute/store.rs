//! A value that outlasts its round, as one row-major array for each band, in memory or spilled.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Mutex, atomic::Ordering::Relaxed},
};

use aggplan_aggregators::Tile;
use aggplan_planner::{Location, NodeId};

use super::{
    Run,
    combiner::Task,
    remote,
    round::{Spot, Window},
};
use crate::{
    DType, Error, Result,
    runtime::lock,
    storage::{refused_memory, zeroed_words},
    tensors::Block,
};

pub(super) struct Kept<Words = Vec<u64>> {
    rows: u64,
    bands: Vec<Band>,
    place: Place<Words>,
}

/// A kept value while it is written.
pub(super) type Filling = Kept<Mutex<Vec<u64>>>;

struct Band {
    index: usize,
    dtype: DType,
    width: u64,
    /// The first row and column that it has.
    corner: (u64, u64),
    /// The offset of its first byte.
    start: u64,
}

enum Place<Words> {
    Memory(Words),
    /// A file without a name, and its folder.
    Spilled(File, PathBuf),
}

impl Band {
    fn offset(&self, row: u64, column: u64) -> u64 {
        self.start
            + ((row - self.corner.0) * self.width + column - self.corner.1)
                * self.dtype.size() as u64
    }
}

impl<Words> Kept<Words> {
    /// A value without columns has one band, which goes with any.
    fn band(&self, band: usize) -> &Band {
        self.bands.iter().find(|found| found.index == band).unwrap_or(&self.bands[0])
    }

    pub fn dtype(&self, band: usize) -> DType {
        self.band(band).dtype
    }

    /// The length of all its bytes.
    pub fn bytes(&self) -> u64 {
        self.bands.last().map_or(0, |band| {
            band.offset(band.corner.0 + self.rows, band.corner.1).next_multiple_of(8)
        })
    }
}

/// Some rows and columns of a value.
pub(super) struct Region {
    pub rows: Range<u64>,
    pub windows: Vec<Window>,
}

impl Region {
    /// All of a value, or what a task has of one that lies along its sweep.
    pub fn of(run: &Run<'_>, id: NodeId, task: Option<&Task>) -> Self {
        let (prepared, node) = (run.prepared, &run.prepared.graph()[id]);
        let (rows, breadth) = (prepared.rows.of(node.domain).len(), node.breadth());
        let (rows, windows) = match (node.kind.has_rows(), node.kind.has_columns()) {
            (has_rows, true) => {
                let whole =
                    |band: usize| Window { band, columns: 0..prepared.layout.bands[band].width };
                (
                    if has_rows { rows } else { breadth },
                    prepared.bands(id).into_iter().map(whole).collect(),
                )
            }
            (true, false) => (rows, vec![Window::without_columns(breadth)]),
            // It is gathered from the rows.
            (false, false) => (rows, vec![Window::without_columns(breadth / rows)]),
        };
        match task {
            None => Self { rows: 0..rows, windows },
            Some(Task::Rows(rows)) => Self { rows: rows.clone(), windows },
            Some(Task::Columns(window)) => Self { rows: 0..rows, windows: vec![window.clone()] },
        }
    }
}

impl Filling {
    /// Room for a region of a value.
    pub fn part(run: &Run<'_>, id: NodeId, region: &Region, location: Location) -> Result<Self> {
        Self::of(run, region, location, |band| run.prepared.types.of(id, band))
    }

    pub fn of(
        run: &Run<'_>,
        region: &Region,
        location: Location,
        dtype: impl Fn(usize) -> DType,
    ) -> Result<Self> {
        let (rows, mut bands, mut end) = (region.rows.end - region.rows.start, Vec::new(), 0u64);
        for Window { band: index, columns } in region.windows.iter().cloned() {
            let (dtype, width) = (dtype(index), columns.end - columns.start);
            bands.push(Band {
                index,
                dtype,
                width,
                corner: (region.rows.start, columns.start),
                start: end,
            });
            let bytes =
                rows.checked_mul(width).and_then(|values| values.checked_mul(dtype.size() as u64));
            end = bytes
                .and_then(|it| end.checked_add(it)?.checked_next_multiple_of(8))
                .ok_or_else(|| refused_memory(u64::MAX))?;
        }
        let folder = &run.session.runtime.0.temp_dir;
        let place = if location == Location::Disk {
            let file =
                tempfile::tempfile_in(folder).and_then(|file| file.set_len(end).map(|()| file));
            Place::Spilled(file.map_err(Error::io(folder))?, folder.clone())
        } else {
            Place::Memory(Mutex::new(zeroed_words(end)?))
        };
        Ok(Self { rows, bands, place })
    }

    pub fn write(&self, spot: Spot, tile: &Tile<'_>) -> Result<()> {
        let band = self.band(spot.band);
        let tile = tile.reshaped(1, tile.rows() * band.width as usize).unwrap_or(*tile);
        self.write_bytes(
            (0..tile.rows())
                .map(|row| (band.offset(spot.row + row as u64, spot.column), tile.row_bytes(row))),
        )
    }

    /// Takes each offset and what goes there.
    pub fn write_bytes<'b>(&self, mut pieces: impl Iterator<Item = (u64, &'b [u8])>) -> Result<()> {
        match &self.place {
            Place::Spilled(file, folder) => pieces
                .try_for_each(|(offset, bytes)| file.write_all_at(bytes, offset))
                .map_err(Error::io(folder)),
            Place::Memory(words) => {
                let mut words = lock(words);
                let all: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
                pieces.for_each(|(offset, bytes)| {
                    all[offset as usize..][..bytes.len()].copy_from_slice(bytes)
                });
                Ok(())
            }
        }
    }

    /// Moves what it has in memory to the end of a message.
    pub fn drain(&self, message: &mut remote::Writer) {
        if let Place::Memory(words) = &self.place {
            message.raw(bytemuck::cast_slice(&std::mem::take(&mut *lock(words))));
        }
    }

    /// Takes all its values from where [`drain`](Self::drain) put them.
    pub fn received(self, message: &mut remote::Reader<'_>) -> Result<Kept> {
        self.write_bytes([(0, message.raw(self.bytes() as usize)?)].into_iter())?;
        Ok(self.finish())
    }

    pub fn finish(self) -> Kept {
        let place = match self.place {
            Place::Memory(words) => Place::Memory(std::mem::take(&mut *lock(&words))),
            Place::Spilled(file, folder) => Place::Spilled(file, folder),
        };
        Kept { rows: self.rows, bands: self.bands, place }
    }
}

impl Kept {
    pub fn has(&self, band: usize, rows: &Range<u64>, columns: &Range<u64>) -> bool {
        let Band { width, corner, .. } = self.band(band);
        rows.end <= corner.0 + self.rows && columns.end <= corner.1 + width
    }

    /// Visits each band of what it has in memory.
    pub fn each_band(&self, mut visit: impl FnMut(Spot, &Tile<'_>) -> Result<()>) -> Result<()> {
        let Place::Memory(words) = &self.place else { return Ok(()) };
        self.bands.iter().try_for_each(
            |&Band { index, dtype, width, corner: (row, column), start }| {
                let bytes = &bytemuck::cast_slice(words)[start as usize..];
                visit(
                    Spot { band: index, row, column },
                    &Tile::strided(
                        dtype,
                        bytes,
                        self.rows as usize,
                        width as usize,
                        width as usize,
                    )?,
                )
            },
        )
    }

    pub fn fetch<'r>(
        &'r self,
        run: &Run<'_>,
        band: usize,
        (rows, columns): (Range<u64>, Range<u64>),
        block: &mut Block<'r>,
    ) -> Result<()> {
        let band = self.band(band);
        let (height, width) =
            ((rows.end - rows.start) as usize, (columns.end - columns.start) as usize);
        if let Place::Memory(words) = &self.place {
            let bytes =
                &bytemuck::cast_slice(words)[band.offset(rows.start, columns.start) as usize..];
            block.borrow(Tile::strided(band.dtype, bytes, height, width, band.width as usize)?);
            return Ok(());
        }
        let buffer = block.buffer(band.dtype, height, width);
        run.other_bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        let piece =
            if width as u64 == band.width { buffer.len() } else { width * band.dtype.size() };
        rows.zip(buffer.chunks_mut(piece))
            .try_for_each(|(row, into)| self.read_bytes(band.offset(row, columns.start), into))
    }

    pub fn read_bytes(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.place {
            Place::Spilled(file, folder) => {
                file.read_exact_at(into, offset).map_err(Error::io(folder))?
            }
            Place::Memory(words) => {
                into.copy_from_slice(&bytemuck::cast_slice(words)[offset as usize..][..into.len()])
            }
        }
        Ok(())
    }
}
