//! A value that is kept in memory between rounds, as one row-major array for each band.

use std::{ops::Range, sync::Mutex};

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::NodeId;

use super::allocate;
use crate::{DType, Result, prepare::Prepared, runtime::lock};

pub(super) struct Kept<Values = Buffer> {
    rows: usize,
    /// The index, dtype, width and values of each band.
    bands: Vec<(usize, DType, usize, Values)>,
}

/// A kept value while its round writes it.
pub(super) type Filling = Kept<Mutex<Buffer>>;

impl<Values> Kept<Values> {
    /// A value without columns has one band, which goes with any.
    fn band(&self, band: usize) -> &(usize, DType, usize, Values) {
        self.bands.iter().find(|found| found.0 == band).unwrap_or(&self.bands[0])
    }
}

impl Filling {
    pub fn new(prepared: &Prepared<'_>, id: NodeId) -> Result<Self> {
        let node = &prepared.graph()[id];
        let rows = if node.kind.has_rows() { prepared.rows.of(node.domain).len() } else { 1 };
        let bands = prepared.bands(id).into_iter().map(|band| {
            let dtype = prepared.types.of(id, band);
            let width = if node.kind.has_columns() { prepared.layout.bands[band].width } else { 1 };
            Ok((
                band,
                dtype,
                width as usize,
                Mutex::new(allocate(rows * width * dtype.size() as u64)?),
            ))
        });
        Ok(Self { rows: rows as usize, bands: bands.collect::<Result<_>>()? })
    }

    pub fn write(&self, band: usize, first_row: u64, first_column: u64, tile: &Tile<'_>) {
        let (_, dtype, width, values) = self.band(band);
        let tile = tile.reshaped(1, tile.rows() * width).unwrap_or(*tile);
        let mut values = lock(values);
        for row in 0..tile.rows() {
            let (start, bytes) =
                ((first_row as usize + row) * width + first_column as usize, tile.row_bytes(row));
            values[start * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    pub fn finish(self) -> Kept {
        let bands = self.bands.into_iter();
        let bands = bands.map(|(band, dtype, width, values)| {
            (band, dtype, width, std::mem::take(&mut *lock(&values)))
        });
        Kept { rows: self.rows, bands: bands.collect() }
    }
}

impl Kept {
    pub fn tile(&self, band: usize, rows: Range<u64>, columns: Range<u64>) -> Result<Tile<'_>> {
        let (_, dtype, width, values) = self.band(band);
        let whole = Tile::strided(*dtype, values, self.rows, *width, *width)?;
        Ok(whole.part(
            rows.start as usize..rows.end as usize,
            columns.start as usize..columns.end as usize,
        ))
    }
}
