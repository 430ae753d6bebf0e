//! DoRA: the weights of each output are scaled to a norm that the adapter gives.
//!
//! A tile has only some of those weights, so their norms are worked out first, in one reading.

use std::sync::{Arc, Mutex, PoisonError};

use crate::{
    DType, Result, Runtime,
    coordinator::Session,
    runtime::lock,
    storage::Spool,
    tensors::{Entry, Gains, Part, PartReader, Store, cut},
};

/// This is before there is a plan, so these keep it within what a process has beside its budget.
const VALUES_AT_ONCE: usize = 1 << 17;
const MOST_THREADS: usize = 8;
const MOST_BYTES_IN_MEMORY: u64 = 64 << 10;

pub(super) struct Wanted<'w> {
    /// That of its weight among the entries.
    pub position: usize,
    pub magnitudes: &'w Entry,
    pub is_for_rows: bool,
}

/// Gives low-rank entries of a row their gains, and the row a store for those.
pub(super) fn attach(
    runtime: &Runtime,
    row: &mut Part<'_>,
    entries: &mut [Entry],
    wanted: &[Wanted<'_>],
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let spool = Mutex::new(Spool::new(MOST_BYTES_IN_MEMORY, &runtime.0.temp_dir));
    let reader = PartReader::new(row, runtime.0.registry.level());
    let threads = runtime.0.threads.min(MOST_THREADS);
    let offsets = Session::new(runtime, Vec::new()).for_each(threads, wanted.len(), |at| {
        let gains = of_weight(&reader, &entries[wanted[at].position], &wanted[at])?;
        let mut spool = lock(&spool);
        let offset = spool.len();
        spool.append(bytemuck::cast_slice(&gains))?;
        Ok(offset)
    })?;
    reader.finish()?;
    let spool = spool.into_inner().unwrap_or_else(PoisonError::into_inner).sealed()?;
    let store = row.add_store(Store::Spool(spool, 0));
    for (Wanted { position, magnitudes, is_for_rows }, offset) in wanted.iter().zip(offsets) {
        let entry = Entry { store, offset, ..Entry::new("", DType::F64, &magnitudes.shape)? };
        let made = entries[*position].low_rank.as_mut().expect("it has a product");
        Arc::make_mut(made).gains = Some(Gains { entry, is_for_rows: *is_for_rows });
    }
    Ok(())
}

fn of_weight(reader: &PartReader<'_>, weight: &Entry, wanted: &Wanted<'_>) -> Result<Vec<f64>> {
    let height = weight.shape[0];
    let width = weight.len() as usize / height;
    let mut squares = vec![0.0; wanted.magnitudes.len() as usize];
    let mut values = Vec::new();
    for rows in cut(0..height, (VALUES_AT_ONCE / width).max(1)) {
        values.resize(rows.len() * width, 0.0);
        reader.floats(weight, rows.start * width, &mut values)?;
        for (row, values) in rows.zip(values.chunks_exact(width)) {
            if wanted.is_for_rows {
                squares[row] = nalgebra::DVectorView::from(values).norm_squared();
            } else {
                squares.iter_mut().zip(values).for_each(|(square, value)| *square += value * value);
            }
        }
    }
    let mut gains = vec![0.0; squares.len()];
    reader.floats(wanted.magnitudes, 0, &mut gains)?;
    gains.iter_mut().zip(squares).for_each(|(gain, square)| *gain /= square.sqrt());
    Ok(gains)
}
