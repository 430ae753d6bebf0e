//! Inputs that are in Python's memory.

use std::{path::PathBuf, sync::Arc};

use pyo3::prelude::*;

use crate::{
    arrays::{Array, Lenders, Row},
    errors::{RowError, detached, raised},
    frames::{PythonLoader, kind_of_name},
};

#[pyclass(frozen, module = "aggplan._native")]
pub struct Source {
    pub source: aggplan::Source<'static>,
    _lenders: Lenders,
}

impl Source {
    fn lent(
        make: impl FnOnce(&mut Lenders) -> PyResult<aggplan::Source<'static>>,
    ) -> PyResult<Self> {
        let mut lenders = Lenders::default();
        Ok(Self { source: make(&mut lenders)?, _lenders: lenders })
    }
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn array(array: Array<'_>) -> PyResult<Self> {
        Self::lent(|lenders| Ok(lenders.lend("", &array)?.into()))
    }

    #[staticmethod]
    fn rows(py: Python<'_>, rows: Vec<Row<'_>>) -> PyResult<Self> {
        Self::lent(|lenders| {
            let mut checkpoints = Vec::with_capacity(rows.len());
            for (at, (names, arrays)) in rows.iter().enumerate() {
                let tensors =
                    names.iter().zip(arrays).map(|(name, array)| lenders.lend(name, array));
                match tensors.collect::<PyResult<Vec<_>>>() {
                    Ok(tensors) => checkpoints.push(tensors),
                    Err(cause) => {
                        let error = RowError::new_err(format!("row {at}: {}", cause.value(py)));
                        error.value(py).setattr("row", at)?;
                        error.value(py).setattr("position", at)?;
                        return Err(error);
                    }
                }
            }
            Ok(aggplan::Source::checkpoints(checkpoints))
        })
    }

    #[staticmethod]
    fn sparse(
        width: usize,
        starts: Array<'_>,
        columns: Array<'_>,
        values: Array<'_>,
    ) -> PyResult<Self> {
        Self::lent(|it| {
            aggplan::Source::sparse_rows(
                width,
                it.lend("", &starts)?,
                it.lend("", &columns)?,
                it.lend("", &values)?,
            )
            .map_err(raised)
        })
    }

    /// `columns` has the name and the kind of each. `load` is called with those that a job reads.
    #[staticmethod]
    fn frame(columns: Vec<(String, String)>, rows: u64, load: Py<PyAny>) -> PyResult<Self> {
        let columns = columns.into_iter().map(|(name, kind)| Ok((name, kind_of_name(&kind)?)));
        let columns = columns.collect::<PyResult<_>>()?;
        let loader = Arc::new(PythonLoader(load));
        Self::lent(|_| Ok(aggplan::Source::lazy_frame("the data frame", columns, rows, loader)))
    }

    #[staticmethod]
    fn keys(codes: Array<'_>, texts: Vec<String>) -> PyResult<Self> {
        Self::lent(|lenders| Ok(aggplan::Source::coded_keys(lenders.lend("", &codes)?, texts)))
    }

    #[staticmethod]
    fn files(py: Python<'_>, paths: Vec<PathBuf>, key: Option<String>) -> PyResult<Self> {
        let open = || match &key {
            Some(key) => aggplan::Source::files_with_key(paths, key),
            None => aggplan::Source::files(paths),
        };
        Self::lent(|_| detached(py, open))
    }
}
