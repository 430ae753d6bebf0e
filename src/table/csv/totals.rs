//! Tells a row of totals from a row of data that has such a label.

use super::spelling::{last_digit, readings};

const LABELS: [&str; 13] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "all",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "insgesamt",
    "total général",
    "total general",
    "totale",
    "totaal",
];
/// A label is among the first cells of its row.
pub(super) const LABELLED_CELLS: usize = 16;

/// The cell of a row that says `Total` or the like.
pub(super) fn label<C: AsRef<[u8]>>(cells: impl Iterator<Item = C>) -> Option<C> {
    cells.take(LABELLED_CELLS).find(|cell| {
        let word = cell.as_ref().trim_ascii();
        let word = word.strip_suffix(b":").unwrap_or(word).trim_ascii();
        LABELS.iter().any(|label| label.as_bytes().eq_ignore_ascii_case(word))
    })
}

/// The sum of each column over some rows, without their missing values.
#[derive(Clone)]
pub(super) struct Sums {
    rows: u64,
    sums: Vec<f64>,
    /// The sums of the absolute values, which bound the error of adding floats.
    magnitudes: Vec<f64>,
}

impl Sums {
    pub fn new(columns: usize) -> Self {
        Self { rows: 0, sums: vec![0.0; columns], magnitudes: vec![0.0; columns] }
    }

    /// `stack` has so many `rows`, one after the other. The `others` follow its columns.
    pub fn of(rows: usize, stack: &[f64], width: usize, others: &[Vec<f64>]) -> Self {
        let mut found = Self { rows: rows as u64, ..Self::new(width + others.len()) };
        found.add_rows(0..width, stack);
        for (column, values) in (width..).zip(others) {
            found.add_rows(column..column + 1, values);
        }
        found
    }

    fn add_rows(&mut self, columns: std::ops::Range<usize>, values: &[f64]) {
        // Eight rows are added as one long one, so that the loop is vectorized at any width.
        let lanes = if columns.len() < 64 { 8 * columns.len() } else { columns.len() };
        let mut sums = vec![0.0; lanes];
        let mut magnitudes = vec![0.0; lanes];
        for values in values.chunks(lanes.max(1)) {
            for ((sum, magnitude), &value) in sums.iter_mut().zip(&mut magnitudes).zip(values) {
                let value = if value.is_nan() { 0.0 } else { value };
                *sum += value;
                *magnitude += value.abs();
            }
        }
        for (lane, column) in (0..lanes).zip(columns.cycle()) {
            self.sums[column] += sums[lane];
            self.magnitudes[column] += magnitudes[lane];
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        for column in 0..self.sums.len() {
            self.sums[column] += other.sums[column];
            self.magnitudes[column] += other.magnitudes[column];
        }
    }

    /// The sums with those of a row that turns out to be data.
    pub fn with(&self, row: &Total) -> Self {
        let mut all = Self { rows: self.rows + 1, ..self.clone() };
        for cell in &row.cells {
            all.sums[cell.column] += cell.value;
            all.magnitudes[cell.column] += cell.value.abs();
        }
        all
    }
}

/// A row that has the label of a total.
pub(super) struct Total {
    pub label: String,
    pub line: u64,
    /// Its numbers in the columns that are used.
    pub cells: Vec<TotalCell>,
}

pub(super) struct TotalCell {
    /// Its place in the [`Sums`].
    pub column: usize,
    pub text: Vec<u8>,
    pub value: f64,
    /// What the other numbers of its column were rounded to, or 0 if they are whole.
    pub step: f64,
}

impl TotalCell {
    fn is_sum(&self, others: &Sums) -> bool {
        let rows = others.rows as f64;
        let noise = 2.0 * rows.sqrt() * f64::EPSILON * others.magnitudes[self.column];
        // The others may have been rounded after they were added. Such errors mostly cancel.
        let rounding = self.step * rows.sqrt().min(rows / 2.0);
        // Only a total may be large enough to have a thousands mark, so both readings are tried.
        readings(&self.text).into_iter().zip(*b".,").any(|(value, decimal)| {
            let Some(value) = value else { return false };
            let difference = (value - others.sums[self.column]).abs();
            difference.is_finite()
                && (difference <= last_digit(&self.text, decimal) / 2.0 + noise
                    || difference < rounding - noise)
        })
    }
}

impl Total {
    /// How many of its numbers are the sum of their column, to the digits shown.
    pub fn matches(&self, others: &Sums) -> usize {
        self.cells.iter().filter(|cell| others.rows > 0 && cell.is_sum(others)).count()
    }

    pub fn is_sum(&self, others: &Sums) -> bool {
        !self.cells.is_empty() && self.matches(others) == self.cells.len()
    }
}
