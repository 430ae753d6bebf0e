//! What the values of a column are decoded to: numbers or keys.

use aggplan_aggregators::MISSING;
use parquet::{basic::Type, errors::ParquetError};

use super::{guard::Result, meaning::Meaning, plain::Plain};
use crate::table::{
    KeyColumn,
    cell::{Cell, EXACT_INTEGERS, LongInteger},
    keys::KeyChoices,
};

/// Some rows of one column.
pub(super) trait Decoded {
    type Dictionary;

    fn push(&mut self, cell: Cell<'_>);

    /// Appends values of which none is null.
    fn extend_plain(&mut self, values: &mut Plain, count: usize) -> Result<()>;

    /// Converts the entries of a dictionary once, for all its rows. A null follows them.
    fn dictionary(&self, entries: Plain, count: usize) -> Result<Self::Dictionary>;

    /// Appends the entries at these places, which the dictionary has.
    fn extend_coded(&mut self, codes: Vec<u32>, dictionary: &Self::Dictionary);
}

pub(super) struct Numbers {
    pub values: Vec<f64>,
    /// The first integer that was rounded, and its place among the values.
    pub rounded: Option<(usize, LongInteger)>,
}

pub(super) struct NumberDictionary {
    numbers: Numbers,
    /// Whether each entry was rounded, if any was. Only one that a row has is worth a word.
    are_rounded: Vec<bool>,
}

impl NumberDictionary {
    /// The place of the first of these codes whose entry was rounded, and that entry.
    fn first_rounded(&self, codes: &[u32]) -> Option<(usize, LongInteger)> {
        let (first_code, first) = self.numbers.rounded?;
        let is_rounded = |&code: &u32| self.are_rounded.get(code as usize) == Some(&true);
        let at = codes.iter().position(is_rounded)?;
        let code = codes[at] as usize;
        // Writers list entries as rows bring them, so the first is nearly always the one to be named.
        let near = LongInteger::About(self.numbers.values[code]);
        Some((at, if code == first_code { first } else { near }))
    }
}

impl Numbers {
    pub fn with_capacity(rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), rounded: None }
    }

    #[inline(always)]
    fn extend_words<const N: usize>(
        &mut self,
        values: &mut Plain,
        count: usize,
        number: impl Fn([u8; N]) -> f64,
    ) -> Result<()> {
        values.with_words(count, |words| self.values.extend(words.iter().map(|&it| number(it))))
    }

    fn extend_longs(&mut self, words: &[[u8; 8]]) {
        let longs = words.iter().map(|&word| i64::from_le_bytes(word));
        // Without a short cut, the loop is vectorized.
        let all_bits = longs.clone().fold(0, |bits, long| bits | long.unsigned_abs());
        if (all_bits as f64) < EXACT_INTEGERS {
            return self.values.extend(longs.map(|long| long as f64));
        }
        for long in longs {
            self.push(Cell::Integer(long.into()));
        }
    }
}

impl Decoded for Numbers {
    type Dictionary = NumberDictionary;

    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>) {
        if let Some(integer) = cell.rounded_integer() {
            self.rounded.get_or_insert((self.values.len(), integer));
        }
        self.values.push(cell.number());
    }

    fn extend_plain(&mut self, values: &mut Plain, count: usize) -> Result<()> {
        match (values.meaning, values.physical) {
            (Meaning::Number, Type::DOUBLE) => self.extend_words(values, count, f64::from_le_bytes),
            (Meaning::Number, Type::FLOAT) => {
                self.extend_words(values, count, |it| f32::from_le_bytes(it).into())
            }
            (Meaning::Number, Type::INT32) => {
                self.extend_words(values, count, |it| i32::from_le_bytes(it).into())
            }
            (Meaning::Number, Type::INT64) => values.with_words(count, |it| self.extend_longs(it)),
            _ => values.each(
                count,
                #[inline(always)]
                |cell| self.push(cell),
            ),
        }
    }

    fn dictionary(&self, mut entries: Plain, count: usize) -> Result<NumberDictionary> {
        let mut numbers = Self::with_capacity(count + 1);
        numbers.extend_plain(&mut entries.clone(), count)?;
        numbers.values.push(MISSING);
        let mut are_rounded = Vec::new();
        if numbers.rounded.is_some() {
            entries.each(count, |cell| are_rounded.push(cell.rounded_integer().is_some()))?;
        }
        Ok(NumberDictionary { numbers, are_rounded })
    }

    fn extend_coded(&mut self, codes: Vec<u32>, dictionary: &NumberDictionary) {
        if let Some((at, integer)) = dictionary.first_rounded(&codes) {
            self.rounded.get_or_insert((self.values.len() + at, integer));
        }
        let entries = &dictionary.numbers.values[..];
        self.values.extend(codes.iter().map(|&code| entries[code as usize]));
    }
}

/// One field of the keys.
pub(super) struct Keys {
    column: KeyColumn,
    /// Whether its type differs between files. The keys are then text, and a decimal loses its last
    /// zeros, so that 1.5 and 1.50 are one key.
    is_mixed: bool,
}

impl Keys {
    pub fn new(rows: usize, is_mixed: bool) -> Self {
        Self { column: KeyColumn::with_capacity(rows), is_mixed }
    }

    pub fn finish(self) -> Result<KeyColumn> {
        match self.column.problem() {
            Some(problem) => Err(ParquetError::General(problem)),
            None => Ok(self.column),
        }
    }

    /// So many rows of one key.
    pub fn repeated(cell: Cell<'_>, rows: usize, is_mixed: bool) -> Result<KeyColumn> {
        let mut only = Self::new(1, is_mixed);
        only.push(cell);
        let mut column = KeyColumn::with_capacity(0);
        column.extend_coded(vec![0; rows], &only.finish()?.into_choices());
        Ok(column)
    }

    fn extend_integers<const N: usize>(
        &mut self,
        values: &mut Plain,
        count: usize,
        integer: impl Fn([u8; N]) -> i64,
    ) -> Result<()> {
        values.with_words(count, |words| {
            self.column.extend_integers(words.iter().map(|&word| integer(word)));
        })
    }
}

impl Decoded for Keys {
    type Dictionary = KeyChoices;

    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>) {
        if self.is_mixed {
            self.column.push_as_text(cell.trimmed())
        } else {
            self.column.push(cell)
        }
    }

    fn extend_plain(&mut self, values: &mut Plain, count: usize) -> Result<()> {
        match (values.meaning, values.physical) {
            (Meaning::Number, Type::INT32) if !self.is_mixed => {
                self.extend_integers(values, count, |it| i32::from_le_bytes(it).into())
            }
            (Meaning::Number, Type::INT64) if !self.is_mixed => {
                self.extend_integers(values, count, i64::from_le_bytes)
            }
            _ => values.each(
                count,
                #[inline(always)]
                |cell| self.push(cell),
            ),
        }
    }

    fn dictionary(&self, mut entries: Plain, count: usize) -> Result<KeyChoices> {
        let mut keys = Self::new(0, self.is_mixed);
        keys.extend_plain(&mut entries, count)?;
        keys.push(Cell::Null);
        Ok(keys.finish()?.into_choices())
    }

    fn extend_coded(&mut self, codes: Vec<u32>, dictionary: &KeyChoices) {
        self.column.extend_coded(codes, dictionary);
    }
}
