//! The k-th least value of each row, exactly. Its parameter is k, counted from 1. One NaN makes the
//! result NaN. A k under 1 gives -inf, and one past the number of values inf.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use super::selector::{self, Selector};
use crate::{
    Buffer, Level, ResultKind, Unrounded,
    reducer::{ColumnRun, Reducer, ReducerDescription, ReducerSpec, Sample, Terms},
};

/// The values that a row always has room for, which fit a core's own cache.
const LEAST_ROOM: u64 = 30_000;
/// A bracket is expected to have at most one in so many of the values.
const VALUES_PER_KEPT: u64 = 16;
/// A shorter run is kept whole.
const LEAST_SAMPLED: u64 = 16_384;
/// The columns of one stretch of a sample. Neighbors are alike, so many short stretches tell the most.
const STRETCH: u64 = 32;

struct Kth {
    level: Level,
    spec: ReducerSpec,
    /// That of the run, until it has been taken.
    sample: Option<Sample>,
    columns: u64,
    /// For each row.
    selectors: Vec<Selector>,
    /// Each row's k, and in the end its result.
    values: Vec<f64>,
}

pub(super) fn create(level: Level, spec: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Kth {
        level,
        spec: *spec,
        sample: None,
        columns: 0,
        selectors: Vec::new(),
        values: Vec::new(),
    })
}

/// About n^(2/3) values balance the work on the sample against that on the bracket (Floyd and Rivest, 1975).
fn sample_of(columns: u64, room: u64) -> Option<Sample> {
    // A selector needs two copies of it.
    let values = (libm::pow(columns as f64, 2.0 / 3.0) as u64).min(room / 2);
    (columns >= LEAST_SAMPLED).then_some(Sample {
        columns,
        count: values / STRETCH,
        length: STRETCH,
    })
}

impl Reducer for Kth {
    fn describe(&self) -> ReducerDescription {
        ReducerDescription {
            mergeable: false,
            columns_at_once: LEAST_ROOM * VALUES_PER_KEPT,
            bytes_at_once: 8.0 / VALUES_PER_KEPT as f64,
            result: ResultKind::Fraction,
            notices_non_finite: false,
            takes_sparse: false,
            lanes: 1,
            operations: 6.0,
            starting_operations: 10.0,
            ending_operations: 0.0,
            row_bytes: 8 * self.spec.longest.min(LEAST_ROOM)
                + selector::bytes_beside_room(self.spec.longest > LEAST_ROOM),
            folded_bytes: 0,
            partial_bytes: 8,
            partner_bytes: 0,
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        let further = if self.spec.has_room { run.columns / VALUES_PER_KEPT } else { 0 };
        let room = run.columns.min(LEAST_ROOM + further);
        self.sample = sample_of(run.columns, room);
        self.selectors.reserve_exact(run.rows.saturating_sub(self.selectors.len()));
        self.selectors.resize_with(run.rows, Selector::default);
        self.columns = run.columns;
        self.values.clear();
        self.values.reserve_exact(run.rows);
        self.values.resize(run.rows, f64::NAN);
        for selector in &mut self.selectors {
            selector.restart(run.columns, room as usize, self.sample);
        }
    }

    fn set_parameters(&mut self, row: usize, parameters: &[f64]) {
        self.values[row] = parameters[0];
        self.selectors[row].rank = (parameters[0] as u64).clamp(1, self.columns) - 1;
    }

    fn wanted_columns(&self) -> Option<Vec<Range<u64>>> {
        Some(self.sample?.stretches().collect())
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let values = terms.values.widened(self.level, scratch);
        for (row, selector) in self.selectors[terms.row..][..values.rows()].iter_mut().enumerate() {
            selector.take(self.level, values.row(row));
        }
    }

    fn next_round(&mut self) -> bool {
        self.sample = None;
        let mut goes_on = false;
        for selector in &mut self.selectors {
            selector.end_round();
            goes_on |= selector.found().is_none();
        }
        goes_on
    }

    fn end(&mut self) {
        for (value, selector) in self.values.iter_mut().zip(&self.selectors) {
            *value = match *value {
                k if k.is_nan() => k,
                k if k < 1.0 => f64::NEG_INFINITY,
                k if k >= (self.columns + 1) as f64 => f64::INFINITY,
                _ => selector.found().unwrap_or(f64::NAN),
            };
        }
    }

    fn partials(&self) -> &[u8] {
        bytemuck::cast_slice(&self.values)
    }

    fn merge(&self, _: &mut [u8], _: &[u8]) {
        unreachable!("it is not mergeable, so it gets one run")
    }

    fn finish(&self, partials: &[u8], results: &mut Unrounded) {
        let values: &[f64] = bytemuck::cast_slice(partials);
        results.reserve(results.floats.len() + values.len(), false);
        results.floats.extend_from_slice(values);
    }
}
