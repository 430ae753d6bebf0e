//! A tensor whose values are made as they are read: a base, and the product of two narrow matrices.

use std::ops::Range;

use aggplan_aggregators::{
    Level,
    internal::{self, MOST_PRODUCT_TERMS, add_product},
};
use aggplan_planner::Number;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::Result;

/// The most values of a right factor that are held at once. They stay in the second cache.
const RIGHT_VALUES: usize = 1 << 15;
const LEFT_VALUES: usize = 1 << 12;
/// Keeps the rows of a factor out of each other's cache sets.
const PADDING: usize = 8;

/// Reads the values of an entry as f64, from the one at an index on.
pub(super) type ReadFloats<'r> = dyn FnMut(&Entry, u64, &mut [f64]) -> Result<()> + 'r;

/// `(addend + product) * gains`. The stores of its entries count from that of the entry which it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LowRank {
    pub addend: Option<Entry>,
    pub product: Option<Product>,
    pub gains: Option<Gains>,
}

/// A matrix of `left.length` rows and `right.length` columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Product {
    pub left: Factor,
    pub right: Factor,
    pub scale: Number,
}

/// So many vectors of one length.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Factor {
    pub entry: Entry,
    pub rank: usize,
    pub length: usize,
    /// Whether it is stored vector by vector. If not, the first values of all vectors come first.
    pub is_rank_first: bool,
}

/// A factor for each row of the product, or for each column.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gains {
    pub entry: Entry,
    pub is_for_rows: bool,
}

/// Some rows and columns of a matrix.
struct Rectangle {
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Factor {
    /// Reads these places of these vectors as they are stored. Returns the values that a step to the next
    /// vector passes in `into`, and a step to the next place.
    pub(super) fn read(
        &self,
        vectors: Range<usize>,
        places: Range<usize>,
        into: &mut Vec<f64>,
        read: &mut ReadFloats<'_>,
    ) -> Result<[usize; 2]> {
        let (lines, within, line_len) = if self.is_rank_first {
            (vectors, places, self.length)
        } else {
            (places, vectors, self.rank)
        };
        let is_whole = within.len() == line_len;
        let stride = if is_whole { line_len } else { within.len() + PADDING };
        into.reserve_exact((lines.len() * stride).saturating_sub(into.len()));
        into.resize(lines.len() * stride, 0.0);
        if is_whole {
            read(&self.entry, (lines.start * line_len) as u64, into)?;
        } else {
            for (line, into) in lines.zip(into.chunks_exact_mut(stride)) {
                let start = line * line_len + within.start;
                read(&self.entry, start as u64, &mut into[..within.len()])?;
            }
        }
        Ok(if self.is_rank_first { [stride, 1] } else { [1, stride] })
    }
}

impl LowRank {
    pub fn is_zero(&self) -> bool {
        self.addend.is_none() && self.product.is_none()
    }

    /// What making its values allocates.
    pub fn scratch_bytes(&self) -> u64 {
        let Some(Product { left, right, .. }) = &self.product else { return 0 };
        let held = |factor: &Factor, most: usize| {
            let values = (factor.rank * factor.length).min(most);
            // Padding adds to each line, and the shortest lines are those across a rank that is cut.
            values + values / 4 + PADDING * factor.rank.min(MOST_PRODUCT_TERMS)
        };
        let copies_of_right = if right.is_rank_first { 1 } else { 2 };
        8 * (held(left, LEFT_VALUES) + copies_of_right * held(right, RIGHT_VALUES)) as u64
    }

    /// The bytes of all that it is made of.
    pub fn stored_bytes(&self) -> u64 {
        let factors = self.product.iter().flat_map(|it| [&it.left.entry, &it.right.entry]);
        self.addend.iter().chain(factors).map(Entry::bytes).sum()
    }

    /// Makes its values from the one at `start` on.
    pub(super) fn make(
        &self,
        start: u64,
        values: &mut [f64],
        level: Level,
        read: &mut ReadFloats<'_>,
    ) -> Result<()> {
        match &self.addend {
            Some(addend) => read(addend, start, values)?,
            None => values.fill(0.0),
        }
        let Some(product) = &self.product else { return Ok(()) };
        let mut stretch = Stretch { start: start as usize, width: product.right.length, values };
        stretch.add(product, level, read)?;
        self.gains.iter().try_for_each(|gains| stretch.multiply(gains, read))
    }
}

/// Adjacent values of a matrix that is stored row by row.
struct Stretch<'s> {
    start: usize,
    width: usize,
    values: &'s mut [f64],
}

impl Stretch<'_> {
    /// The end of a row, some whole rows, and the start of a row. Each may be empty.
    fn rectangles(&self) -> [Rectangle; 3] {
        let Self { start, width, .. } = *self;
        let end = start + self.values.len();
        let head_end = start.next_multiple_of(width).min(end);
        let tail_start = (end - end % width).max(head_end);
        let within_row = |values: Range<usize>| Rectangle {
            rows: values.start / width..values.start / width + 1,
            columns: values.start % width..values.start % width + values.len(),
        };
        let whole_rows =
            Rectangle { rows: head_end / width..tail_start / width, columns: 0..width };
        [within_row(start..head_end), whole_rows, within_row(tail_start..end)]
    }

    /// Its values from a row and a column on.
    fn onward(&mut self, row: usize, column: usize) -> &mut [f64] {
        &mut self.values[row * self.width + column - self.start..]
    }

    fn add(&mut self, product: &Product, level: Level, read: &mut ReadFloats<'_>) -> Result<()> {
        let Product { left, right, scale } = product;
        let stride = self.width;
        let is_empty = |it: &Rectangle| it.rows.is_empty() || it.columns.is_empty();
        let rectangles: Vec<_> = self.rectangles().into_iter().filter(|it| !is_empty(it)).collect();
        let first_column = rectangles.iter().map(|it| it.columns.start).min().unwrap_or(0);
        let last_column = rectangles.iter().map(|it| it.columns.end).max().unwrap_or(0);
        let mut panel = Panel::default();
        let mut of_left = Vec::new();
        for terms in cut(0..right.rank, MOST_PRODUCT_TERMS) {
            for columns in cut(first_column..last_column, RIGHT_VALUES / terms.len()) {
                let parts = rectangles.iter().map(|it| Rectangle {
                    rows: it.rows.clone(),
                    columns: it.columns.start.max(columns.start)..it.columns.end.min(columns.end),
                });
                if parts.clone().all(|part| is_empty(&part)) {
                    continue;
                }
                panel.read(right, terms.clone(), columns.clone(), read)?;
                for part in parts.filter(|part| !is_empty(part)) {
                    for rows in cut(part.rows, LEFT_VALUES / terms.len()) {
                        let [across, down] =
                            left.read(terms.clone(), rows.clone(), &mut of_left, read)?;
                        let operands = internal::Product {
                            rows: rows.len(),
                            terms: terms.len(),
                            columns: part.columns.len(),
                            scale: scale.get(),
                            left: &of_left,
                            left_strides: [down, across],
                            right: &panel.values[part.columns.start - columns.start..],
                            right_stride: panel.stride,
                        };
                        let sums = self.onward(rows.start, part.columns.start);
                        add_product(level, &operands, sums, stride);
                    }
                }
            }
        }
        Ok(())
    }

    fn multiply(&mut self, gains: &Gains, read: &mut ReadFloats<'_>) -> Result<()> {
        const AT_ONCE: usize = 1024;
        let mut held = [0.0; AT_ONCE];
        for Rectangle { rows, columns } in self.rectangles() {
            if rows.is_empty() || columns.is_empty() {
                continue;
            }
            for some in cut(if gains.is_for_rows { rows.clone() } else { columns.clone() }, AT_ONCE)
            {
                let held = &mut held[..some.len()];
                read(&gains.entry, some.start as u64, held)?;
                if gains.is_for_rows {
                    for (row, gain) in some.zip(held) {
                        let values = &mut self.onward(row, columns.start)[..columns.len()];
                        values.iter_mut().for_each(|value| *value *= *gain);
                    }
                } else {
                    for row in rows.clone() {
                        let values = self.onward(row, some.start).iter_mut();
                        values.zip(&*held).for_each(|(value, gain)| *value *= gain);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Some columns of a right factor, vector by vector, however it is stored.
#[derive(Default)]
struct Panel {
    values: Vec<f64>,
    stride: usize,
    stored: Vec<f64>,
}

impl Panel {
    fn read(
        &mut self,
        factor: &Factor,
        vectors: Range<usize>,
        places: Range<usize>,
        read: &mut ReadFloats<'_>,
    ) -> Result<()> {
        if factor.is_rank_first {
            [self.stride, _] = factor.read(vectors, places, &mut self.values, read)?;
            return Ok(());
        }
        let [_, step] = factor.read(vectors.clone(), places.clone(), &mut self.stored, read)?;
        self.stride = places.len() + PADDING;
        self.values.resize(vectors.len() * self.stride, 0.0);
        for (vector, values) in self.values.chunks_exact_mut(self.stride).enumerate() {
            for (value, stored) in values.iter_mut().zip(self.stored[vector..].iter().step_by(step))
            {
                *value = *stored;
            }
        }
        Ok(())
    }
}

/// A range in pieces of at most this length.
pub(crate) fn cut(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}
