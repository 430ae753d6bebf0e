//! The last place at which a value equal to a threshold is still among the k greatest of its row, where the
//! first of equal values count. Its parameters are k, and the k-th greatest value as the threshold.
//!
//! One round counts the values above the threshold, and the equal ones in each stretch. A second round looks
//! only at the stretch in which the count is reached.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use crate::{
    Buffer, Level, ResultKind, Unrounded,
    kernels::count_from,
    reducer::{ColumnRun, Reducer, ReducerDescription, ReducerSpec, Terms},
};

const STRETCHES: usize = 128;
/// So that a tile seldom lies in two stretches.
const LEAST_STRETCH: u64 = 1024;

struct Cut {
    level: Level,
    columns: u64,
    stretch: u64,
    rows: Vec<Row>,
    places: Vec<f64>,
}

#[derive(Clone)]
struct Row {
    k: f64,
    threshold: f64,
    above: u64,
    equal: [u64; STRETCHES],
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Counting,
    /// So many more equal values are wanted, from this stretch.
    Seeking {
        stretch: u64,
        wanted: u64,
    },
    Found(f64),
}

pub(super) fn create(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Cut { level, columns: 0, stretch: 1, rows: Vec::new(), places: Vec::new() })
}

impl Row {
    const NEW: Self =
        Self { k: 0.0, threshold: 0.0, above: 0, equal: [0; STRETCHES], phase: Phase::Counting };

    /// Takes values that lie in one stretch, from a column on.
    fn take(&mut self, level: Level, values: &[f64], stretch: u64, column: u64) {
        match self.phase {
            Phase::Counting => {
                let counts = count_from(level, values, self.threshold);
                self.above += counts.above;
                self.equal[stretch as usize] += counts.equal;
            }
            Phase::Seeking { stretch: own, wanted } if own == stretch => {
                let equal = values.iter().zip(column..).filter(|&(&it, _)| it == self.threshold);
                self.phase = match equal.clone().nth(wanted as usize - 1) {
                    Some((_, place)) => Phase::Found(place as f64),
                    None => Phase::Seeking { stretch, wanted: wanted - equal.count() as u64 },
                };
            }
            _ => {}
        }
    }

    fn after_counting(&self) -> Phase {
        let mut wanted = (self.k as u64).saturating_sub(self.above);
        if wanted == 0 {
            return Phase::Found(-1.0);
        }
        if wanted < self.equal.iter().sum() {
            for (&equal, stretch) in self.equal.iter().zip(0..) {
                if wanted <= equal {
                    return Phase::Seeking { stretch, wanted };
                }
                wanted -= equal;
            }
        }
        Phase::Found(f64::INFINITY)
    }
}

impl Reducer for Cut {
    fn describe(&self) -> ReducerDescription {
        ReducerDescription {
            mergeable: false,
            columns_at_once: u64::MAX,
            bytes_at_once: 0.0,
            result: ResultKind::Fraction,
            notices_non_finite: false,
            takes_sparse: false,
            lanes: 1,
            operations: 2.5,
            starting_operations: 10.0,
            ending_operations: 0.0,
            // With its result, and its stretch in the list of those that are wanted.
            row_bytes: size_of::<Row>() as u64 + 64,
            folded_bytes: 0,
            partial_bytes: 8,
            partner_bytes: 0,
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        self.columns = run.columns;
        self.stretch =
            run.columns.div_ceil(STRETCHES as u64).max(1).next_multiple_of(LEAST_STRETCH);
        self.rows.clear();
        self.rows.reserve_exact(run.rows);
        self.rows.resize(run.rows, Row::NEW);
    }

    fn set_parameters(&mut self, row: usize, parameters: &[f64]) {
        self.rows[row].k = parameters[0];
        self.rows[row].threshold = parameters[1];
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let tile = terms.values.widened(self.level, scratch);
        for (at, row) in self.rows[terms.row..][..tile.rows()].iter_mut().enumerate() {
            let mut rest: &[f64] = tile.row(at);
            let mut column = terms.column as u64;
            while !rest.is_empty() {
                let in_stretch = (self.stretch - column % self.stretch) as usize;
                let (values, later) = rest.split_at(in_stretch.min(rest.len()));
                row.take(self.level, values, column / self.stretch, column);
                column += values.len() as u64;
                rest = later;
            }
        }
    }

    fn next_round(&mut self) -> bool {
        for row in &mut self.rows {
            row.phase = match row.phase {
                Phase::Counting => row.after_counting(),
                // Only values that change between the rounds are not found.
                Phase::Seeking { .. } => Phase::Found(f64::NAN),
                found => found,
            };
        }
        self.rows.iter().any(|row| matches!(row.phase, Phase::Seeking { .. }))
    }

    fn wanted_columns(&self) -> Option<Vec<Range<u64>>> {
        let mut is_wanted = [false; STRETCHES];
        for row in &self.rows {
            if let Phase::Seeking { stretch, .. } = row.phase {
                is_wanted[stretch as usize] = true;
            }
        }
        let starts = (0..STRETCHES).filter(|&at| is_wanted[at]).map(|at| at as u64 * self.stretch);
        let wanted: Vec<_> = starts.map(|it| it..self.columns.min(it + self.stretch)).collect();
        (!wanted.is_empty()).then_some(wanted)
    }

    fn end(&mut self) {
        self.places.clear();
        self.places.reserve_exact(self.rows.len());
        self.places.extend(self.rows.iter().map(|row| match row.phase {
            Phase::Found(place) => place,
            _ => f64::NAN,
        }));
    }

    fn partials(&self) -> &[u8] {
        bytemuck::cast_slice(&self.places)
    }

    fn merge(&self, _: &mut [u8], _: &[u8]) {
        unreachable!("it is not mergeable, so it gets one run")
    }

    fn finish(&self, partials: &[u8], results: &mut Unrounded) {
        let places: &[f64] = bytemuck::cast_slice(partials);
        results.reserve(results.floats.len() + places.len(), false);
        results.floats.extend_from_slice(places);
    }
}
