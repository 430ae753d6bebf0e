//! Takes strips of values through a chain of element-wise operations, within the first cache.

use std::ops::Range;

use aggplan_aggregators::{Level, Tile, dispatch};
use aggplan_planner::{CHAIN_INPUTS, CHAIN_LENGTH, Op, geometry::STRIP_VALUES};
use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::loops;
use crate::DType;

pub(in crate::execute) const MOST_PLACES: usize = CHAIN_INPUTS + CHAIN_LENGTH;

/// One operation. Its operands and its result are places, of which the inputs are the first.
pub(in crate::execute) struct Step<'s> {
    pub op: &'s Op,
    pub operands: Vec<usize>,
    pub result: usize,
    /// Whether the room of its result holds all rows and columns, and not one strip.
    pub is_whole: bool,
}

/// Some columns of a tile, which lie in one tensor if a step needs that.
pub(in crate::execute) struct Part<'p> {
    /// Each has the rows of the tile or one, and its columns or one.
    pub inputs: &'p [Tile<'p>],
    pub rows: usize,
    /// Those of the whole tile.
    pub width: usize,
    pub columns: Range<usize>,
    pub tensor: usize,
    /// The place of the first column in that tensor.
    pub place: u64,
}

/// Where a strip is.
#[derive(Clone)]
struct Strip {
    tensor: usize,
    /// The place of its first value in that tensor.
    place: u64,
    /// Its values among all those of a result.
    in_whole: Range<usize>,
}

/// Where a place has its values of the present strip. A single value stands for all of them.
#[derive(Clone, Copy)]
enum Held<'h> {
    Borrowed(&'h [f64]),
    InRoom { start: usize, end: usize },
}

/// `rooms` has one for each place.
pub(in crate::execute) fn run(
    level: Level,
    steps: &[Step<'_>],
    part: &Part<'_>,
    rooms: &mut [&mut [f64]],
) {
    let mut held = [Held::Borrowed(&[]); MOST_PLACES];
    for start in part.columns.clone().step_by(STRIP_VALUES) {
        let columns = start..part.columns.end.min(start + STRIP_VALUES);
        for row in 0..part.rows {
            for (place, input) in part.inputs.iter().enumerate() {
                // An input of one row stays from the first.
                if row < input.rows() {
                    held[place] = load(level, input, row, columns.clone(), rooms[place]);
                }
            }
            let first = row * part.width + start;
            let place = part.place + (start - part.columns.start) as u64;
            let strip =
                Strip { tensor: part.tensor, place, in_whole: first..first + columns.len() };
            dispatch!(level, simd => run_strip(simd, steps, strip, &mut held, rooms));
        }
    }
}

#[inline]
fn load<'t>(
    level: Level,
    input: &Tile<'t>,
    row: usize,
    columns: Range<usize>,
    room: &mut [f64],
) -> Held<'t> {
    let columns = if input.columns() == 1 { 0..1 } else { columns };
    if input.dtype() == DType::F64 {
        return Held::Borrowed(&input.row(row)[columns]);
    }
    let end = columns.len();
    input.widen_row(level, row, columns.start, &mut room[..end]);
    Held::InRoom { start: 0, end }
}

#[simd]
fn run_strip<S: Simd>(
    _: S,
    steps: &[Step<'_>],
    Strip { tensor, place, in_whole }: Strip,
    held: &mut [Held<'_>; MOST_PLACES],
    rooms: &mut [&mut [f64]],
) {
    for step in steps {
        let room = std::mem::take(&mut rooms[step.result]);
        let mut operands: [&[f64]; 3] = [&[]; 3];
        let mut len = 1;
        for (operand, &at) in operands.iter_mut().zip(&step.operands) {
            *operand = match held[at] {
                Held::Borrowed(values) => values,
                Held::InRoom { start, end } => &rooms[at][start..end],
            };
            len = len.max(operand.len());
        }
        if let Op::UpTo = step.op {
            // One strip of a tensor has the last place. The others are all the same.
            let has_last = (0.0..in_whole.len() as f64).contains(&(operands[0][0] - place as f64));
            len = if has_last { in_whole.len() } else { 1 };
        }
        let start = if step.is_whole { in_whole.start } else { 0 };
        let out = &mut room[start..start + len];
        let [x, y, z] = operands;
        match step.op {
            &Op::Unary(op) => loops::unary(op, [(x, out)]),
            &Op::Binary(op) => loops::binary(op, [(x, y, out)]),
            Op::Where => loops::select(x, y, z, out),
            Op::PerTensor(numbers) => out[0] = numbers[tensor].get(),
            Op::UpTo => loops::up_to(place, x[0], out),
            _ => out.copy_from_slice(x),
        }
        if step.is_whole && len == 1 {
            let number = room[start];
            room[in_whole.clone()].fill(number);
        }
        rooms[step.result] = room;
        held[step.result] = Held::InRoom { start, end: start + len };
    }
}
