//! The k-th least value of each row, exactly and in a fixed amount of memory. Its parameter is k,
//! counted from 1. One NaN makes the result NaN.

use alloc::{boxed::Box, vec::Vec};

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{
    Buffer, Level, ResultKind, Unrounded, dispatch,
    reducer::{ColumnRun, Reducer, ReducerDescription, ReducerSpec, Terms},
    seeker::Seeker,
};

/// So many cells of 8 bytes fit a core's own cache. They take two rounds for a million values, and
/// three for a billion.
const MOST_CELLS: u64 = 1 << 15;

struct Kth {
    level: Level,
    longest: u64,
    /// For each row.
    selectors: Vec<Selector>,
    values: Vec<f64>,
}

struct Selector {
    seeker: Seeker,
    has_nan: bool,
}

pub(super) fn create(level: Level, spec: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Kth { level, longest: spec.longest, selectors: Vec::new(), values: Vec::new() })
}

/// Turns the bits of an f64 into a key of the same order.
#[inline(always)]
fn key(value: f64) -> u64 {
    value.to_bits() ^ ((value.to_bits() as i64 >> 63) as u64 | 1 << 63)
}

fn value(key: u64) -> f64 {
    f64::from_bits(key ^ (!(key as i64 >> 63) as u64 | 1 << 63))
}

/// After the first round few keys are in range, and which ones cannot be predicted. So they are
/// found a vector at a time.
#[simd]
fn feed<S: Simd>(_: S, seeker: &mut Seeker, values: &[f64]) {
    let (low, span) = seeker.range();
    let (whole, rest) = if span == u64::MAX { (&[][..], values) } else { values.as_chunks::<64>() };
    for values in whole {
        let mut inside = 0u64;
        for (at, &value) in values.iter().enumerate() {
            inside |= u64::from(key(value).wrapping_sub(low) <= span) << at;
        }
        let next = || {
            let value = values.get(inside.trailing_zeros() as usize)?;
            inside &= inside - 1;
            Some(key(*value))
        };
        seeker.take(core::iter::from_fn(next));
    }
    seeker.take(rest.iter().map(|&value| key(value)));
}

impl Selector {
    /// Ends a round, and returns whether another is needed.
    fn next_round(&mut self) -> bool {
        let seeker = &mut self.seeker;
        if seeker.found().is_none() {
            let is_end_nan = value(seeker.least).is_nan() || value(seeker.greatest).is_nan();
            self.has_nan |= seeker.seen > 0 && is_end_nan;
            seeker.narrow();
        }
        seeker.found().is_none()
    }

    fn value(&self) -> f64 {
        match self.seeker.found() {
            Some(key) if !self.has_nan => value(key),
            _ => f64::NAN,
        }
    }
}

impl Kth {
    /// The cells in which one row's value is selected. So many values take one round.
    fn cells(&self) -> u64 {
        self.longest.clamp(2, MOST_CELLS).next_power_of_two()
    }
}

impl Reducer for Kth {
    fn describe(&self) -> ReducerDescription {
        let rounds = if self.longest <= MOST_CELLS {
            1
        } else if self.longest <= 1 << 20 {
            2
        } else {
            3
        };
        ReducerDescription {
            mergeable: false,
            rounds,
            result: ResultKind::Fraction,
            notices_non_finite: false,
            takes_sparse: false,
            lanes: 1,
            operations: 12.0,
            starting_operations: 10.0,
            ending_operations: 0.0,
            row_bytes: 8 * self.cells() + 128,
            folded_bytes: 0,
            partial_bytes: 8,
            partner_bytes: 0,
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        let cells = self.cells() as usize;
        let new = || Selector { seeker: Seeker::with_cells(64, cells), has_nan: false };
        self.selectors.reserve_exact(run.rows.saturating_sub(self.selectors.len()));
        self.selectors.resize_with(run.rows, new);
        let rank = run.parameter.map_or(0, |k| (k as u64).saturating_sub(1));
        for selector in &mut self.selectors {
            selector.has_nan = false;
            selector.seeker.restart(run.columns, rank);
        }
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let values = terms.values.widened(self.level, scratch);
        for (row, selector) in self.selectors[terms.row..][..values.rows()].iter_mut().enumerate() {
            if selector.seeker.found().is_none() {
                dispatch!(self.level, simd => feed(simd, &mut selector.seeker, values.row(row)));
            }
        }
    }

    fn next_round(&mut self) -> bool {
        let mut goes_on = false;
        for selector in &mut self.selectors {
            goes_on |= selector.next_round();
        }
        goes_on
    }

    fn end(&mut self) {
        self.values.clear();
        self.values.reserve_exact(self.selectors.len());
        self.values.extend(self.selectors.iter().map(Selector::value));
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
