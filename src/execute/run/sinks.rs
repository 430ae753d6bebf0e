//! Where the outputs of a run go.

use std::{collections::BTreeMap, sync::Mutex};

use aggplan_aggregators::Tile;

use super::store::Filling;
use crate::{DType, Result, execute::ranges::TileOrigin, sink::Writer, stage::Stager};

/// Each output is known by its position in the program.
#[derive(Default)]
pub(crate) struct Sinks {
    pub writers: BTreeMap<usize, Writer>,
    /// On an executor, its task's part of each output, in place of the writers.
    pub(in crate::execute) parts: BTreeMap<usize, Filling>,
    /// Stores the carried tensors of the rows that a pass takes straight from the table.
    pub carried: Mutex<Option<Stager>>,
}

impl Sinks {
    pub fn new(writers: BTreeMap<usize, Writer>, carried: Option<Stager>) -> Self {
        Self { writers, parts: BTreeMap::new(), carried: Mutex::new(carried) }
    }

    pub(in crate::execute) fn dtype(&self, output: usize, band: usize) -> DType {
        match self.parts.get(&output) {
            Some(part) => part.dtype(band),
            None => self.writers[&output].output.dtypes[band],
        }
    }

    /// Takes a tile of the output's dtype, whose rows lie side by side.
    pub(in crate::execute) fn write(
        &self,
        output: usize,
        origin: TileOrigin,
        tile: &Tile<'_>,
    ) -> Result<()> {
        if let Some(part) = self.parts.get(&output) {
            return part.write(origin, tile);
        }
        let all =
            tile.reshaped(1, tile.rows() * tile.columns()).expect("its rows lie side by side");
        let columns = origin.column..origin.column + tile.columns() as u64;
        self.writers[&output].write(origin.band, origin.row, columns, all.row_bytes(0))
    }
}
