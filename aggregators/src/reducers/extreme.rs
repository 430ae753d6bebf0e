//! The least or the greatest value of each row, or the index of the least. The first NaN is both.

use alloc::boxed::Box;

use super::leaves::{self, Leaves, Partial};
use crate::{
    Buffer, Level, ResultKind, Tile, Unrounded,
    kernels::row_ends,
    reducer::{ColumnRun, Reducer, ReducerDescription, ReducerSpec, Terms},
};

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Least,
    Greatest,
    IndexOfLeast,
}

struct Extreme {
    level: Level,
    wanted: Wanted,
    first_column: u64,
    leaves: Leaves,
}

pub(super) fn create_min(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    create(level, Wanted::Least)
}

pub(super) fn create_max(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    create(level, Wanted::Greatest)
}

pub(super) fn create_argmin(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    create(level, Wanted::IndexOfLeast)
}

fn create(level: Level, wanted: Wanted) -> Box<dyn Reducer> {
    Box::new(Extreme { level, wanted, first_column: 0, leaves: Leaves::default() })
}

/// The value at one place of a tile.
fn cell(tile: &Tile<'_>, row: usize, column: usize) -> Partial {
    let mut cell = Partial::new(tile.float(row, column), tile.integer(row, column));
    cell.column = column as u64;
    cell
}

impl Wanted {
    /// The better of two, and the left one in a tie.
    fn combine(self, left: Partial, right: Partial) -> Partial {
        let integers = left.integer().zip(right.integer());
        let is_right_better = match (self, integers) {
            (Self::Greatest, Some((left, right))) => right > left,
            (_, Some((left, right))) => right < left,
            _ if left.float.is_nan() || right.float.is_nan() => !left.float.is_nan(),
            (Self::Greatest, None) => right.float > left.float,
            (_, None) => right.float < left.float,
        };
        let better = if is_right_better { right } else { left };
        let mut combined = Partial::new(better.float, integers.and(better.integer()));
        combined.column = better.column;
        combined
    }

    fn of_row(self, level: Level, tile: &Tile<'_>, row: usize) -> Partial {
        let mut ends = [0; 2];
        let ends = row_ends(level, tile, row, &mut ends);
        let extreme = self.combine(cell(&ends, 0, 0), cell(&ends, 0, 1));
        // Zeros and NaNs come in several forms, and it is always the first that counts.
        if self != Self::IndexOfLeast && extreme.float.abs() > 0.0 {
            return extreme;
        }
        let is_equal = |other: &Partial| {
            other.integer() == extreme.integer()
                && (other.float == extreme.float || other.float.is_nan())
        };
        (0..tile.columns()).map(|column| cell(tile, row, column)).find(is_equal).unwrap_or(extreme)
    }
}

impl Reducer for Extreme {
    fn describe(&self) -> ReducerDescription {
        match self.wanted {
            Wanted::IndexOfLeast => Leaves::describe(ResultKind::Count, 20.0, 0),
            _ => Leaves::describe(ResultKind::Integer, 3.0, 0),
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        self.first_column = run.first_column;
        self.leaves.begin(run);
    }

    fn feed(&mut self, terms: &Terms<'_>, _: &mut Buffer) {
        let wanted = self.wanted;
        for (row, partial) in self.leaves.open(terms).iter_mut().enumerate() {
            let mut next = wanted.of_row(self.level, &terms.values, row);
            next.column += self.first_column + terms.column as u64;
            *partial =
                if leaves::starts_leaf(terms) { next } else { wanted.combine(*partial, next) };
        }
        self.leaves.close(terms, |left, right| wanted.combine(left, right));
    }

    fn end(&mut self) {
        self.leaves.end(f64::NAN, |left, right| self.wanted.combine(left, right));
    }

    fn partials(&self) -> &[u8] {
        self.leaves.partials()
    }

    fn merge(&self, earlier: &mut [u8], later: &[u8]) {
        leaves::merge(earlier, later, |left, right| self.wanted.combine(left, right));
    }

    fn finish(&self, partials: &[u8], results: &mut Unrounded) {
        if self.wanted != Wanted::IndexOfLeast {
            return leaves::finish(partials, results);
        }
        let partials: &[Partial] = bytemuck::cast_slice(partials);
        results.reserve(results.floats.len() + partials.len(), true);
        results.suspect |= leaves::has_non_finite(partials);
        for partial in partials {
            results.push_integer(partial.column.into());
        }
    }
}
