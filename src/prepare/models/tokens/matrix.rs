//! Reads single rows of a tensor that has one for each token.

use aggplan_aggregators::{Buffer, Level};

use super::indexed;
use crate::{
    Result,
    error::require,
    prepare::models::opening::as_row,
    storage::OpenFiles,
    tensors::{Block, Entry, Part, Reader, Selection, View},
};

/// A few rows are held as f64, outside the budget. Real models have a fiftieth of this.
const MOST_WIDTH: usize = 1 << 19;

pub(super) struct Matrix<'j> {
    view: View<'j>,
    files: OpenFiles,
    level: Level,
    pub rows: usize,
    pub width: usize,
}

impl<'j> Matrix<'j> {
    pub fn new(part: &Part<'j>, entry: &Entry, level: Level) -> Result<Self> {
        let rows = indexed::rows(entry);
        let width = entry.len() as usize / rows;
        require!(
            width <= MOST_WIDTH,
            "{}: {:?} is over the limit of 524,288 values for a token",
            part.name,
            entry.name
        );
        let view = as_row(Part { entries: [entry.clone()].into(), ..part.clone() });
        let view = view.expect("it has a tensor");
        let files = OpenFiles::new(view.file_count());
        Ok(Self { view, files, level, rows, width })
    }

    pub fn entry(&self) -> &Entry {
        self.view.entry(0, 0)
    }

    pub fn read(&self, row: usize, into: &mut [f64]) -> Result<()> {
        let selection = &Selection::all(1);
        let reader = Reader { view: &self.view, files: &self.files, selection, level: self.level };
        let start = (row * self.width) as u64;
        let columns = start..start + self.width as u64;
        let mut block = Block::default();
        reader.fetch(0, 0..1, columns, &mut block, &mut Buffer::default())?;
        block.tile()?.widen(self.level, into);
        Ok(())
    }

    /// Fails if a file was written to while it was read.
    pub fn verify(&self) -> Result<()> {
        self.files.verify()
    }
}
