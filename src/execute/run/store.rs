//! A value that outlasts its round, as one row-major array for each band, in memory or spilled.

use std::{
    ops::Range,
    path::Path,
    sync::{Mutex, PoisonError, atomic::AtomicU64},
};

use aggplan_aggregators::Tile;
use aggplan_planner::{Kind, Location, NodeId, Op};

use super::environment::Environment;
use crate::{
    DType, Result,
    execute::ranges::{ColumnRange, Section, Task, TileOrigin, len},
    runtime::lock,
    storage::{Spool, refused_memory},
    tensors::Block,
};

/// A value that is whole, and is only read.
pub(in crate::execute) struct Kept {
    arrays: Arrays,
    spool: Spool,
}

/// A value while it is written, by any thread.
pub(in crate::execute) struct Filling {
    arrays: Arrays,
    spool: Mutex<Spool>,
}

/// How some rows and columns of a value lie in a spool.
struct Arrays {
    rows: Range<u64>,
    bands: Vec<Array>,
    bytes: u64,
}

struct Array {
    range: ColumnRange,
    dtype: DType,
    /// The offset of its first byte.
    start: u64,
}

impl Arrays {
    fn new(section: &Section, dtype: impl Fn(usize) -> DType) -> Result<Self> {
        let rows = section.rows.end - section.rows.start;
        let mut bands = Vec::new();
        let mut bytes = 0u64;
        for range in &section.columns {
            let dtype = dtype(range.band);
            bands.push(Array { range: range.clone(), dtype, start: bytes });
            let values = rows.checked_mul(range.width() as u64);
            let end = values.and_then(|it| it.checked_mul(dtype.size() as u64)?.checked_add(bytes));
            bytes = end
                .and_then(|it| it.checked_next_multiple_of(8))
                .ok_or_else(|| refused_memory(u64::MAX))?;
        }
        Ok(Self { rows: section.rows.clone(), bands, bytes })
    }

    /// A value without columns has one band, which goes with any.
    fn band(&self, band: usize) -> &Array {
        self.bands.iter().find(|array| array.range.band == band).unwrap_or(&self.bands[0])
    }

    fn offset(&self, array: &Array, row: u64, column: u64) -> u64 {
        let values = (row - self.rows.start) * array.range.width() as u64 + column
            - array.range.columns.start;
        array.start + values * array.dtype.size() as u64
    }
}

/// All of a value, or what a task has of one that lies along its sweep.
pub(in crate::execute) fn section_of(
    env: &Environment<'_>,
    id: NodeId,
    task: Option<&Task>,
) -> Section {
    let node = &env.graph[id];
    let mut rows = env.rows(node.domain);
    if node.kind == Kind::Scalar && node.op == Op::GatherColumns {
        rows = env.breadth(id) / env.statistics.computed.columns();
    }
    let whole_bands = || env.bands(id).into_iter().map(|band| env.whole_band(band)).collect();
    let mut section = Section { rows: 0..rows, columns: Vec::new(), tensor: None };
    section.columns = match node.kind {
        Kind::PerRow => vec![ColumnRange::of_breadth(env.breadth(id))],
        // A scalar is stored only while it is gathered.
        Kind::Scalar => vec![ColumnRange::of_breadth(env.breadth(id) / rows)],
        _ => whole_bands(),
    };
    if node.kind == Kind::PerColumn {
        section.rows = 0..env.breadth(id);
    }
    match task {
        Some(Task::Rows(rows)) => section.rows = rows.clone(),
        Some(Task::Columns { range, .. }) => section.columns = vec![range.clone()],
        None => {}
    }
    section
}

impl Filling {
    /// Room for all of a value.
    pub fn whole(env: &Environment<'_>, id: NodeId, location: Location) -> Result<Self> {
        Self::new(env, &section_of(env, id, None), location, |band| env.dtype(id, band))
    }

    /// Room in memory for a task's part of a value, or without a task for all of it.
    pub fn part(env: &Environment<'_>, id: NodeId, task: Option<&Task>) -> Result<Self> {
        Self::new(env, &section_of(env, id, task), Location::Memory, |band| env.dtype(id, band))
    }

    pub fn new(
        env: &Environment<'_>,
        section: &Section,
        location: Location,
        dtype: impl Fn(usize) -> DType,
    ) -> Result<Self> {
        let arrays = Arrays::new(section, dtype)?;
        let spool = Spool::zeroed(arrays.bytes, location, &env.session.runtime.0.temp_dir)?;
        Ok(Self { arrays, spool: Mutex::new(spool) })
    }

    /// One in a spool that is long enough.
    pub fn in_spool(
        section: &Section,
        spool: Spool,
        dtype: impl Fn(usize) -> DType,
    ) -> Result<Self> {
        Ok(Self { arrays: Arrays::new(section, dtype)?, spool: Mutex::new(spool) })
    }

    pub fn is_in_memory(&self) -> bool {
        lock(&self.spool).location() == Location::Memory
    }

    /// The bytes of each band, which must be in memory.
    pub fn bands_in_memory(&mut self) -> Vec<&mut [u8]> {
        let spool = self.spool.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut rest = spool.in_memory_mut().expect("the value is in memory");
        let rows = len(&self.arrays.rows);
        let mut bands = Vec::new();
        for array in self.arrays.bands.iter().rev() {
            let (earlier, own) = rest.split_at_mut(array.start as usize);
            bands.insert(0, &mut own[..rows * array.range.width() * array.dtype.size()]);
            rest = earlier;
        }
        bands
    }

    pub fn dtype(&self, band: usize) -> DType {
        self.arrays.band(band).dtype
    }

    /// The length of all its bytes.
    pub fn bytes(&self) -> u64 {
        self.arrays.bytes
    }

    pub fn write(&self, origin: TileOrigin, tile: &Tile<'_>) -> Result<()> {
        let array = self.arrays.band(origin.band);
        // Whole rows that lie side by side are one write.
        let tile = tile.reshaped(1, tile.rows() * array.range.width()).unwrap_or(*tile);
        let mut spool = lock(&self.spool);
        for row in 0..tile.rows() {
            let offset = self.arrays.offset(array, origin.row + row as u64, origin.column);
            spool.write_at(offset, tile.row_bytes(row))?;
        }
        Ok(())
    }

    /// Reads back some values of one row, which are f64.
    pub fn read(&self, origin: TileOrigin, into: &mut [f64]) -> Result<()> {
        let offset = self.arrays.offset(self.arrays.band(origin.band), origin.row, origin.column);
        lock(&self.spool).read_at(offset, bytemuck::cast_slice_mut(into))
    }

    pub fn write_bytes(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        lock(&self.spool).write_at(offset, bytes)
    }

    /// Moves all its bytes, which must be in memory, to the end of a vector.
    pub fn drain_into(&self, bytes: &mut Vec<u8>) {
        let spool = std::mem::replace(&mut *lock(&self.spool), Spool::new(0, Path::new("")));
        bytes.extend_from_slice(spool.in_memory().expect("a part is in memory"));
    }

    pub fn finish(self) -> Kept {
        Kept {
            arrays: self.arrays,
            spool: self.spool.into_inner().unwrap_or_else(PoisonError::into_inner),
        }
    }
}

impl Kept {
    /// The length of all its bytes.
    pub fn bytes(&self) -> u64 {
        self.arrays.bytes
    }

    /// Those of its first band.
    pub fn columns(&self) -> u64 {
        self.arrays.bands[0].range.width() as u64
    }

    pub fn move_to(&mut self, location: Location) -> Result<()> {
        self.spool.move_to(location)
    }

    pub fn into_spool(self) -> Spool {
        self.spool
    }

    pub fn has(&self, rows: &Range<u64>, range: &ColumnRange) -> bool {
        rows.end <= self.arrays.rows.end
            && range.columns.end <= self.arrays.band(range.band).range.columns.end
    }

    /// Visits each band of a value that is in memory.
    pub fn each_band(
        &self,
        mut visit: impl FnMut(TileOrigin, &Tile<'_>) -> Result<()>,
    ) -> Result<()> {
        let bytes = self.spool.in_memory().expect("a part is in memory");
        let rows = &self.arrays.rows;
        for Array { range, dtype, start } in &self.arrays.bands {
            let origin =
                TileOrigin { band: range.band, row: rows.start, column: range.columns.start };
            let tile = Tile::strided(
                *dtype,
                &bytes[*start as usize..],
                len(rows),
                range.width(),
                range.width(),
            )?;
            visit(origin, &tile)?;
        }
        Ok(())
    }

    /// Borrows what is in memory. What is read from a file is added to `bytes_read`.
    pub fn fetch<'k>(
        &'k self,
        rows: Range<u64>,
        range: &ColumnRange,
        block: &mut Block<'k>,
        bytes_read: &AtomicU64,
    ) -> Result<()> {
        let array = self.arrays.band(range.band);
        let offset = |row| self.arrays.offset(array, row, range.columns.start);
        let stride = array.range.width();
        if let Some(bytes) = self.spool.in_memory() {
            let bytes = &bytes[offset(rows.start) as usize..];
            block.borrow(Tile::strided(array.dtype, bytes, len(&rows), range.width(), stride)?);
            return Ok(());
        }
        let buffer = block.buffer(array.dtype, len(&rows), range.width());
        // Whole rows are one read.
        let piece =
            if range.width() == stride { buffer.len() } else { range.width() * array.dtype.size() };
        for (row, into) in rows.zip(buffer.chunks_mut(piece)) {
            self.spool.read_counted(offset(row), into, bytes_read)?;
        }
        Ok(())
    }

    pub fn read_bytes(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.spool.read_at(offset, into)
    }
}
