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

use super::{Run, refused_memory, round::Spot};
use crate::{DType, Error, Result, runtime::lock, source::Block};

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
        self.start + (row * self.width + column) * self.dtype.size() as u64
    }
}

impl<Words> Kept<Words> {
    /// A value without columns has one band, which goes with any.
    fn band(&self, band: usize) -> &Band {
        self.bands.iter().find(|found| found.index == band).unwrap_or(&self.bands[0])
    }

    /// The length of all its bytes.
    pub fn bytes(&self) -> u64 {
        self.bands.last().map_or(0, |band| band.offset(self.rows, 0).next_multiple_of(8))
    }
}

impl Filling {
    /// Room for all of a value.
    pub fn new(run: &Run<'_>, id: NodeId, location: Location) -> Result<Self> {
        let (prepared, node) = (run.prepared, &run.prepared.graph()[id]);
        let (rows, breadth) = (prepared.rows.of(node.domain).len(), node.breadth());
        match (node.kind.has_rows(), node.kind.has_columns()) {
            (has_rows, true) => {
                let widths =
                    prepared.bands(id).into_iter().map(|band| prepared.layout.bands[band].width);
                Self::part(run, id, location, if has_rows { rows } else { breadth }, widths)
            }
            (true, false) => Self::part(run, id, location, rows, [breadth]),
            // It is gathered from the rows.
            (false, false) => Self::part(run, id, location, rows, [breadth / rows]),
        }
    }

    /// Room for the first rows of a value, and the first columns of each band.
    pub fn part(
        run: &Run<'_>,
        id: NodeId,
        location: Location,
        rows: u64,
        widths: impl IntoIterator<Item = u64>,
    ) -> Result<Self> {
        let (mut bands, mut end) = (Vec::new(), 0u64);
        for (index, width) in run.prepared.bands(id).into_iter().zip(widths) {
            let dtype = run.prepared.types.of(id, index);
            bands.push(Band { index, dtype, width, start: end });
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
            // Zeroed by the system, so that a page is first touched by the thread that writes it.
            let words =
                bytemuck::try_zeroed_vec((end / 8) as usize).map_err(|()| refused_memory(end))?;
            Place::Memory(Mutex::new(words))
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
        rows.end <= self.rows && columns.end <= self.band(band).width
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
