//! The values of one column of some Arrow batches.
//!
//! A row of an array is in the *slot* that lies the array's offset further on.

use std::{ops::Range, sync::Arc};

use aggplan::{
    aggregators::{Level, MISSING},
    f16,
    frame::{Cell, Cells},
};

use super::{
    ffi::Array,
    types::{Quantity, Storage, Strings, Width},
};

/// A view holds a string of up to this length itself.
const INLINE_BYTES: usize = 12;

pub(super) struct Batches {
    batches: Vec<Array>,
    /// The first row of each, and then the number of rows.
    starts: Vec<usize>,
}

impl Batches {
    pub fn new(batches: Vec<Array>) -> Self {
        let mut starts = vec![0];
        for batch in &batches {
            starts.push(starts[starts.len() - 1] + batch.len());
        }
        Self { batches, starts }
    }
}

pub struct ArrowColumn {
    batches: Arc<Batches>,
    child: usize,
    storage: Storage,
}

/// Some slots of the second buffer of an array whose slots there have so many bytes.
#[inline(always)]
fn slots(array: &Array, slots: Range<usize>, bytes: usize) -> &[u8] {
    assert!(slots.end <= array.offset() + array.len(), "an Arrow array lacks a slot");
    // SAFETY: callers take the size from the array's format, and the slots are among its own.
    #[expect(unsafe_code)]
    unsafe {
        array.bytes(1, slots.start * bytes, slots.len() * bytes)
    }
}

#[inline(always)]
fn bit(bits: &[u8], slot: usize) -> bool {
    bits[slot / 8] >> (slot % 8) & 1 == 1
}

#[inline(always)]
fn sized<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("the caller knows the size")
}

#[inline(always)]
fn integer_of(bytes: &[u8], is_signed: bool) -> i128 {
    match (bytes.len(), is_signed) {
        (1, true) => (bytes[0] as i8).into(),
        (1, false) => bytes[0].into(),
        (2, true) => i16::from_ne_bytes(sized(bytes)).into(),
        (2, false) => u16::from_ne_bytes(sized(bytes)).into(),
        (4, true) => i32::from_ne_bytes(sized(bytes)).into(),
        (4, false) => u32::from_ne_bytes(sized(bytes)).into(),
        (8, true) => i64::from_ne_bytes(sized(bytes)).into(),
        (8, false) => u64::from_ne_bytes(sized(bytes)).into(),
        _ => i128::from_ne_bytes(sized(bytes)),
    }
}

#[inline(always)]
fn integer(array: &Array, slot: usize, width: Width) -> i128 {
    integer_of(slots(array, slot..slot + 1, width.bytes), width.is_signed)
}

#[inline(always)]
#[expect(unsafe_code)]
fn string(array: &Array, slot: usize, strings: Strings) -> &[u8] {
    match strings {
        Strings::Fixed { bytes } => slots(array, slot..slot + 1, bytes),
        Strings::Offsets(Width { bytes, .. }) => {
            // SAFETY: there is an offset for each slot and one more, and they lie within the third buffer.
            unsafe {
                let (start, end) = array.bytes(1, slot * bytes, 2 * bytes).split_at(bytes);
                let start = integer_of(start, true) as usize;
                let end = integer_of(end, true) as usize;
                array.bytes(2, start, end.saturating_sub(start))
            }
        }
        Strings::Views => {
            let view = slots(array, slot..slot + 1, 16);
            let word = |at: usize| u32::from_ne_bytes(sized(&view[4 * at..])) as usize;
            if word(0) <= INLINE_BYTES {
                return &view[4..][..word(0)];
            }
            // SAFETY: a long view has its length, a prefix, one of the buffers after the views, and a place there.
            unsafe { array.bytes(2 + word(2), word(3), word(0)) }
        }
    }
}

impl Quantity {
    #[inline(always)]
    fn cell(self, integer: i128) -> Cell<'static> {
        match self {
            Self::Number => Cell::Integer(integer),
            Self::Decimal { scale } => Cell::Decimal { units: integer, scale },
            Self::Date { units_in_a_day } => {
                Cell::Date((integer as i64).div_euclid(units_in_a_day))
            }
            Self::Time { unit } => Cell::Time(integer * i128::from(unit)),
            Self::Timestamp { unit, is_utc } => {
                Cell::Timestamp { nanoseconds: integer * i128::from(unit), is_utc }
            }
            Self::Duration { unit } => Cell::Duration(integer * i128::from(unit)),
        }
    }
}

/// The run that has a slot: the first that ends after it.
fn run_of(ends: &Array, width: Width, slot: usize) -> usize {
    let mut runs = 0..ends.len();
    while !runs.is_empty() {
        let middle = runs.start.midpoint(runs.end);
        if integer(ends, ends.offset() + middle, width) <= slot as i128 {
            runs.start = middle + 1;
        } else {
            runs.end = middle;
        }
    }
    runs.start
}

fn cell<'a>(storage: &Storage, array: &'a Array, row: usize) -> Cell<'a> {
    assert!(row < array.len(), "an Arrow array lacks a row");
    let slot = array.offset() + row;
    let part = |part: Option<&'a Array>| part.expect("the array fits its storage");
    let bytes = |bytes: usize| slots(array, slot..slot + 1, bytes);
    match *storage {
        // These have no bits for their nulls.
        Storage::Null | Storage::Other => Cell::Null,
        Storage::Runs { ends, ref values } => {
            cell(values, part(array.child(1)), run_of(part(array.child(0)), ends, slot))
        }
        _ if array.validity().is_some_and(|bits| !bit(bits, slot)) => Cell::Null,
        Storage::Boolean => {
            // SAFETY: the second buffer has a bit for each slot.
            #[expect(unsafe_code)]
            Cell::Boolean(bit(unsafe { array.bytes(1, 0, slot / 8 + 1) }, slot))
        }
        Storage::ByteBoolean => Cell::Boolean(bytes(1) != [0]),
        Storage::WideUnsigned => {
            let value = u128::from_ne_bytes(sized(bytes(16)));
            i128::try_from(value).map_or(Cell::WideDecimal(value as f64), Cell::Integer)
        }
        Storage::Integer(width, quantity) => quantity.cell(integer(array, slot, width)),
        Storage::Float { bytes: 2 } => Cell::Float(f16::from_ne_bytes(sized(bytes(2))).into()),
        Storage::Float { bytes: 4 } => Cell::Single(f32::from_ne_bytes(sized(bytes(4)))),
        Storage::Float { .. } => Cell::Float(f64::from_ne_bytes(sized(bytes(8)))),
        Storage::WideDecimal { scale } => {
            let mut digits: [u8; 32] = sized(bytes(32));
            if cfg!(target_endian = "little") {
                digits.reverse();
            }
            Cell::decimal(&digits, scale)
        }
        Storage::Text(strings) => Cell::Text(string(array, slot, strings)),
        Storage::Binary(strings) => Cell::Binary(string(array, slot, strings)),
        Storage::Uuid => Cell::Uuid(bytes(16)),
        Storage::Dictionary { indices, ref values } => {
            cell(values, part(array.dictionary()), integer(array, slot, indices) as usize)
        }
    }
}

/// Appends the numbers in some rows of `N` bytes each, in a loop that is vectorized.
#[inline(always)]
fn widen<const N: usize>(
    array: &Array,
    rows: Range<usize>,
    number: impl Fn([u8; N]) -> f64,
    numbers: &mut Vec<f64>,
) {
    let range = array.offset() + rows.start..array.offset() + rows.end;
    let start = numbers.len();
    let (values, _) = slots(array, range.clone(), N).as_chunks();
    numbers.extend(values.iter().map(|&value| number(value)));
    if let Some(bits) = array.validity() {
        for (number, slot) in numbers[start..].iter_mut().zip(range) {
            *number = if bit(bits, slot) { *number } else { MISSING };
        }
    }
}

impl ArrowColumn {
    pub(super) fn new(batches: Arc<Batches>, child: usize, storage: Storage) -> Self {
        Self { batches, child, storage }
    }

    /// The arrays that have these rows, each with its own rows among them.
    fn parts(&self, rows: Range<usize>) -> impl Iterator<Item = (&Array, Range<usize>)> {
        let Batches { batches, starts } = &*self.batches;
        let first = starts.partition_point(|&start| start <= rows.start) - 1;
        let touched = batches[first..].iter().zip(&starts[first..]);
        touched.take_while(move |(_, start)| **start < rows.end).map(move |(batch, &start)| {
            let from = batch.offset() + rows.start.saturating_sub(start);
            let to = batch.offset() + batch.len().min(rows.end - start);
            (batch.child(self.child).expect("the batch fits its schema"), from..to)
        })
    }
}

impl Cells for ArrowColumn {
    fn rows(&self) -> usize {
        self.batches.starts[self.batches.batches.len()]
    }

    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>)) {
        for (array, rows) in self.parts(rows) {
            for row in rows {
                visit(cell(&self.storage, array, row));
            }
        }
    }

    fn numbers(&self, rows: Range<usize>, _: Level) -> Vec<f64> {
        let mut numbers = Vec::with_capacity(rows.len());
        let out = &mut numbers;
        for (array, rows) in self.parts(rows) {
            match self.storage {
                Storage::Float { bytes: 8 } => widen(array, rows, f64::from_ne_bytes, out),
                Storage::Float { bytes: 4 } => {
                    widen(array, rows, |it| f32::from_ne_bytes(it).into(), out)
                }
                Storage::Integer(Width { bytes: 8, is_signed: true }, Quantity::Number) => {
                    widen(array, rows, |it| i64::from_ne_bytes(it) as f64, out)
                }
                Storage::Integer(Width { bytes: 4, is_signed: true }, Quantity::Number) => {
                    widen(array, rows, |it| i32::from_ne_bytes(it).into(), out)
                }
                _ => out.extend(rows.map(|row| cell(&self.storage, array, row).number())),
            }
        }
        numbers
    }
}
