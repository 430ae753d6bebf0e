//! The tensors that take no part in a job, on their way into its results.

use std::sync::atomic::Ordering::Relaxed;

use aggplan_aggregators::{Buffer, internal::round_floats};

use super::Run;
use crate::{
    Error, Result,
    error::{JobOption, diagnostic},
    sink::COPIED_VALUES_AT_ONCE,
    storage::OpenFiles,
    tensors::{Reader, Selection},
};

impl Run<'_> {
    pub(super) fn copy_left_out(&self) -> Result<()> {
        let Some(view) = &self.prepared.setup.intake.models.copied else { return Ok(()) };
        let (files, mut wide, mut narrow) =
            (&OpenFiles::new(view.file_count()), Buffer::default(), Buffer::default());
        let reader = Reader { view, files, selection: &Selection::all(1), level: self.level };
        for writer in self.writers.values().filter(|writer| writer.output.has_copies) {
            let first = writer.output.layout.bands.len() - view.layout.bands.len();
            for (own, band) in (0..view.layout.bands.len()).zip(first..) {
                let dtype = writer.output.dtypes[band];
                reader.scan(own, COPIED_VALUES_AT_ONCE, |_, start, tile| {
                    let mut bytes = tile.row_bytes(0);
                    if tile.dtype() != dtype {
                        let into = narrow.reuse(tile.columns() * dtype.size());
                        round_floats(tile.widened(self.level, &mut wide).row(0), dtype, into)
                            .map_err(|unfit| {
                                let place = view.layout.place(own, start + unfit.index as u64);
                                Error::Overflow(diagnostic!(
                                    format!("`{}`", writer.output.name),
                                    place,
                                    format!(": {unfit}; choose a wider "),
                                    JobOption::Dtype
                                ))
                            })?;
                        bytes = into;
                    }
                    self.session.go_on().and_then(|()| {
                        writer.write(band, 0, start..start + tile.columns() as u64, bytes)
                    })
                })?;
            }
        }
        self.other_bytes_read.fetch_add(files.bytes_read.load(Relaxed), Relaxed);
        files.verify()
    }
}
