//! The rows that take part in a run, when some are dropped or have no weight.

use std::{ops::Range, sync::Arc};

use crate::Result;

/// Numbers the remaining rows from 0. It holds nothing until a row is left out, and then 2 bits
/// for each row.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Selection {
    all: u64,
    words: Arc<Vec<Word>>,
    left_out: u64,
}

/// 64 rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Word {
    /// A bit for each that is left out.
    bits: u64,
    /// How many rows before them remain.
    remaining_before: u64,
}

impl Selection {
    pub fn all(rows: u64) -> Self {
        Self { all: rows, words: Arc::default(), left_out: 0 }
    }

    /// This selection without the rows that `mark` names by their original numbers.
    pub fn without(&self, mark: impl FnOnce(&mut dyn FnMut(u64)) -> Result<()>) -> Result<Self> {
        let mut words = Vec::new();
        mark(&mut |row| {
            if words.is_empty() {
                words = (*self.words).clone();
                words.resize(self.all.div_ceil(64) as usize, Word::default());
            }
            words[(row / 64) as usize].bits |= 1 << (row % 64);
        })?;
        if words.is_empty() {
            return Ok(self.clone());
        }
        let mut left_out = 0;
        for (index, Word { bits, remaining_before }) in words.iter_mut().enumerate() {
            *remaining_before = 64 * index as u64 - left_out;
            left_out += u64::from(bits.count_ones());
        }
        Ok(Self { all: self.all, words: words.into(), left_out })
    }

    pub fn len(&self) -> u64 {
        self.all - self.left_out
    }

    pub fn left_out_count(&self) -> u64 {
        self.left_out
    }

    pub fn left_out(&self) -> impl Iterator<Item = u64> {
        (0..64 * self.words.len() as u64).filter(|&row| self.is_left_out(row))
    }

    /// What it holds once any row is left out.
    pub fn bytes_with_gaps(&self) -> u64 {
        self.all.div_ceil(64) * size_of::<Word>() as u64
    }

    pub fn is_left_out(&self, row: u64) -> bool {
        self.words.get((row / 64) as usize).is_some_and(|word| word.bits >> (row % 64) & 1 == 1)
    }

    /// The original number of a remaining row.
    pub fn original(&self, row: u64) -> u64 {
        let Some(word) =
            self.words.partition_point(|word| word.remaining_before <= row).checked_sub(1)
        else {
            return row;
        };
        let mut remaining = !self.words[word].bits;
        for _ in self.words[word].remaining_before..row {
            // This clears the lowest bit.
            remaining &= remaining - 1;
        }
        64 * word as u64 + u64::from(remaining.trailing_zeros())
    }

    /// The stretches of original rows that some remaining rows are.
    pub fn stretches(&self, mut rows: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let most = rows.end.checked_sub(rows.start).filter(|&most| most > 0)?;
            let start = self.original(rows.start);
            let len = match self.left_out {
                0 => most,
                _ => (start..start + most).take_while(|&row| !self.is_left_out(row)).count() as u64,
            };
            rows.start += len;
            Some(start..start + len)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Selection;

    #[test]
    fn stretches_are_the_remaining_rows() {
        let mut random = fastrand::Rng::with_seed(1);
        for share in [0.0, 0.02, 0.5, 0.99] {
            let (out, remaining): (Vec<u64>, Vec<u64>) =
                (0..700).partition(|_| random.f64() < share);
            let selection = Selection::all(700).without(|mark| {
                out.iter().copied().for_each(mark);
                Ok(())
            });
            let selection = selection.unwrap();
            assert_eq!(selection.left_out().collect::<Vec<_>>(), out);
            let rows = selection.len() / 3..selection.len();
            let found: Vec<u64> = selection.stretches(rows.clone()).flatten().collect();
            assert_eq!(found, remaining[rows.start as usize..]);
        }
    }
}
