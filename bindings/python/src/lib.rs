//! `aggplan._native`: plans, sources and clusters for the Python package, which has the public API.

mod arrays;
mod arrivals;
mod arrow;
mod cluster;
mod errors;
mod frames;
mod job;
mod plan;
mod runtime;
mod signals;
mod sources;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static METER: aggplan::Meter = aggplan::Meter::new();

/// Runs a command line, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| aggplan::command::main(words))
}

/// For the name of a LoRA factor, its module and the axis that is its rank.
#[pyfunction]
fn rank_axis(tensor: &str) -> Option<(&str, Option<usize>)> {
    aggplan::Adapters::rank_axis(tensor)
}

/// The bytes of a size such as `256MiB`, as the option `memory` reads it.
#[pyfunction]
fn bytes_of(size: &str) -> PyResult<u64> {
    let size: bytesize::ByteSize = size.parse().map_err(errors::InputError::new_err)?;
    Ok(size.as_u64())
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        arrays::{Keys, Report},
        arrivals::{Arrivals, SavedRound},
        bytes_of,
        cluster::{execute, load},
        frames::{Column, stream_columns, stream_schema},
        job::{Job, Program},
        main,
        plan::{Plan, Prepared},
        rank_axis,
        runtime::{Precedents, Runtime},
        sources::Source,
    };

    /// A panic, as of the Parquet library at a damaged file, is raised as an error and need not be printed too.
    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        std::panic::set_hook(Box::new(|_| {}));
        Ok(())
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
