//! Inputs that are in Python's memory.

use std::path::PathBuf;

use aggplan::FrameColumn;
use pyo3::prelude::*;

use crate::{
    arrays::{Array, Lenders, Row},
    errors::{InputError, detached, raised},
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
            let row = |(at, (names, arrays)): (usize, &Row<'_>)| {
                let tensors =
                    names.iter().zip(arrays).map(|(name, array)| lenders.lend(name, array));
                tensors
                    .collect::<PyResult<Vec<_>>>()
                    .map_err(|cause| InputError::new_err(format!("row {at}: {}", cause.value(py))))
            };
            Ok(aggplan::Source::checkpoints(
                rows.iter().enumerate().map(row).collect::<PyResult<Vec<_>>>()?,
            ))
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

    #[staticmethod]
    fn frame(columns: Vec<(String, Array<'_>, Option<Vec<String>>)>) -> PyResult<Self> {
        Self::lent(|lenders| {
            let column = |(name, values, texts): (String, _, _)| {
                let values = lenders.lend(&name, &values)?;
                Ok(match texts {
                    Some(texts) => FrameColumn::texts(values, texts),
                    None => FrameColumn::numbers(values),
                })
            };
            aggplan::Source::frame(
                "the data frame",
                columns.into_iter().map(column).collect::<PyResult<Vec<_>>>()?,
            )
            .map_err(raised)
        })
    }

    #[staticmethod]
    fn files(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Self> {
        Self::lent(|_| detached(py, || aggplan::Source::files(paths)))
    }
}
