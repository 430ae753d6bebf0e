//! Decoded rows.

use std::ops::Range;

use super::RowKeys;
use crate::Tensor;

pub(crate) const MOST_NAMED_ROWS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Batch {
    /// It is 0 for entries of a matrix, which name their own rows.
    pub rows: usize,
    /// The stack, by the table's shape: row after row, as entries, or as the tensors of one row.
    pub values: Vec<f64>,
    pub triples: Vec<Triple>,
    pub tensors: Vec<Tensor>,
    /// Each column that is a `per_row` input.
    pub numbers: Vec<Vec<f64>>,
    pub keys: RowKeys,
    /// The group of each row, as far as the reading's dictionary knew it. It is empty until that is asked.
    pub labels: Vec<i32>,
    /// That of a checkpoint.
    pub name: String,
    /// The line of each row, if the table is a list that someone typed.
    pub lines: Vec<u64>,
    /// The rows that take no part, in order.
    pub left_out: Vec<usize>,
    pub dropped: Dropped,
    /// Whether the stack has a missing value in a row that takes part.
    pub has_missing: bool,
    /// What is left to decode once the batches before it are known.
    pub sequel: Option<super::reading::Sequel>,
    /// Whether it has no rows, and stands before those of a split.
    pub starts_split: bool,
    /// What it asks in place of having rows.
    pub errand: Option<super::Errand>,
}

/// One entry of a sparse stack.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Triple {
    pub row: u32,
    pub column: u32,
    pub value: f64,
}

/// Strings side by side.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Strings {
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    /// Makes a string of the bytes since the last one.
    pub fn close(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.close();
    }

    /// Appends a number as people write it, so that 7 and 7.0 are one key.
    pub fn write_number(&mut self, number: f64) {
        match number as i64 {
            whole if whole as f64 == number => self.write_integer(whole),
            _ => self.bytes.extend(number.to_string().bytes()),
        }
    }

    pub fn write_integer(&mut self, integer: impl itoa::Integer) {
        self.bytes.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
    }

    #[cfg(feature = "parquet")]
    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

/// The rows that were dropped, and the first of them by name.
#[derive(Default, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Dropped {
    pub count: u64,
    pub names: Vec<String>,
}

impl Dropped {
    pub fn push(&mut self, name: impl FnOnce() -> String) {
        self.count += 1;
        if self.names.len() < MOST_NAMED_ROWS {
            self.names.push(name());
        }
    }

    pub fn why_no_rows(&self) -> &'static str {
        if self.count > 0 {
            "every row was dropped, for a missing value, a NaN or an infinity"
        } else {
            "there are no rows"
        }
    }

    pub fn append(&mut self, later: &Self) {
        self.count += later.count;
        self.names.extend(later.names.iter().take(MOST_NAMED_ROWS - self.names.len()).cloned());
    }
}

impl Batch {
    /// That of a piece which only prepares later ones. It is not handed on.
    #[cfg(feature = "parquet")]
    pub fn nothing() -> Self {
        Self { sequel: Some(Box::new(|_, _| Box::new(std::iter::empty()))), ..Self::default() }
    }

    /// Whether the group of every row is known.
    pub fn has_all_labels(&self) -> bool {
        // Without a short cut, the loop is vectorized.
        self.labels.len() == self.rows && self.labels.iter().fold(0, |signs, it| signs | it) >= 0
    }

    /// The stretches of rows that take part.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = [0].into_iter().chain(self.left_out.iter().map(|row| row + 1));
        starts
            .zip(self.left_out.iter().copied().chain([self.rows]))
            .map(|(start, end)| start..end)
            .filter(|rows| !rows.is_empty())
    }
}

/// Row after row. Four columns are written at once, so that each line of the cache is visited less often.
pub(super) fn transposed(mut columns: Vec<Vec<f64>>, rows: usize) -> Vec<f64> {
    if columns.len() == 1 {
        return columns.remove(0);
    }
    let mut values = vec![0.0; rows * columns.len()];
    let (fours, rest) = columns.as_chunks::<4>();
    for (at, [a, b, c, d]) in fours.iter().enumerate() {
        for (row, (&a, &b, &c, &d)) in
            values.chunks_exact_mut(columns.len()).zip(itertools::izip!(a, b, c, d))
        {
            row[4 * at..][..4].copy_from_slice(&[a, b, c, d]);
        }
    }
    for (at, column) in (4 * fours.len()..).zip(rest) {
        for (row, &value) in values.chunks_exact_mut(columns.len()).zip(column) {
            row[at] = value;
        }
    }
    values
}
