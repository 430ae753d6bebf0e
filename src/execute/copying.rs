//! The tensors that take no part in a job, on their way into its results.

use std::sync::atomic::Ordering::Relaxed;

use aggplan_aggregators::{Buffer, internal::round_floats};

use super::run::Run;
use crate::{
    Result,
    sink::{COPIED_VALUES_AT_ONCE, Writer},
    storage::OpenFiles,
    tensors::{Reader, Selection, View},
};

/// Copies the tensors of a view of one row into each output that has room for them.
pub(crate) fn copy_left_out(run: &Run<'_>, view: &View<'_>) -> Result<()> {
    let files = &OpenFiles::new(view.file_count());
    let reader = Reader { view, files, selection: &Selection::all(1), level: run.env.level() };
    for writer in run.sinks.writers.values().filter(|writer| writer.output.has_copies) {
        for band in 0..view.layout.bands.len() {
            copy_band(run, reader, band, writer)?;
        }
    }
    run.values.other_bytes_read.fetch_add(files.bytes_read.load(Relaxed), Relaxed);
    files.verify()
}

fn copy_band(run: &Run<'_>, reader: Reader<'_>, band: usize, writer: &Writer) -> Result<()> {
    let layout = &reader.view.layout;
    // The copies are the last bands of the output.
    let output_band = writer.output.layout.bands.len() - layout.bands.len() + band;
    let dtype = writer.output.dtypes[output_band];
    let mut wide = Buffer::default();
    let mut narrow = Buffer::default();
    reader.scan(band, COPIED_VALUES_AT_ONCE, |_, start, tile| {
        run.env.session.go_on()?;
        let columns = start..start + tile.columns() as u64;
        if tile.dtype() == dtype {
            return writer.write(output_band, 0, columns, tile.row_bytes(0));
        }
        let rounded = narrow.reuse(tile.columns() * dtype.size());
        if let Err(unfit) =
            round_floats(tile.widened(reader.level, &mut wide).row(0), dtype, rounded)
        {
            let place = layout.place(band, start + unfit.index as u64);
            return Err(writer.output.overflow(place, unfit));
        }
        writer.write(output_band, 0, columns, rounded)
    })
}
