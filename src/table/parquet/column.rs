//! One column of a row group, page after page.

use std::{collections::VecDeque, sync::Arc};

use parquet::{
    basic::Encoding, column::page::Page, errors::ParquetError, schema::types::ColumnDescPtr,
};

use super::{
    decoded::Decoded,
    guard::{Result, damaged},
    meaning::Meaning,
    page::{Dictionary, OpenPage},
    pandas::RangeIndex,
    plain::Plain,
    stretch::Stretch,
};
use crate::table::cell::Cell;

pub(super) enum Column<D: Decoded> {
    Stored(Box<Stored<D>>),
    Range { next: i128, step: i128 },
}

pub(super) struct Stored<D: Decoded> {
    stretches: VecDeque<Arc<Stretch>>,
    rows_left: u64,
    column: ColumnDescPtr,
    meaning: Meaning,
    dictionary: Option<Dictionary<D>>,
    /// Nothing between two pages, so that one is freed before the next is inflated.
    page: Option<OpenPage>,
}

impl<D: Decoded> Stored<D> {
    /// Opens the next page that has rows. `decoded` converts a dictionary on the way.
    fn next_page(&mut self, decoded: &D) -> Result<OpenPage> {
        let too_short = || ParquetError::General("it has fewer rows than its footer claims".into());
        loop {
            let Some(page) = self.stretches.front().ok_or_else(too_short)?.next_page()? else {
                self.stretches.pop_front();
                continue;
            };
            match page {
                Page::DictionaryPage { buf, num_values: len, encoding, .. } => {
                    let is_plain = matches!(encoding, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY);
                    if !is_plain || self.dictionary.is_some() {
                        return Err(damaged());
                    }
                    let stored = Plain::new(buf, &self.column, self.meaning);
                    let entries = decoded.dictionary(stored, len as usize)?;
                    self.dictionary = Some(Dictionary { entries, len });
                }
                page if page.num_values() == 0 => {}
                page => return OpenPage::new(page, &self.column, self.meaning),
            }
        }
    }

    fn read(&mut self, mut rows: usize, into: &mut D) -> Result<()> {
        self.rows_left -= rows as u64;
        while rows > 0 {
            let mut page = match self.page.take() {
                Some(page) => page,
                None => self.next_page(into)?,
            };
            let of_page = rows.min(page.rows_left);
            page.read(of_page, self.dictionary.as_ref(), into)?;
            rows -= of_page;
            self.page = Some(page).filter(|page| page.rows_left > 0);
        }
        // Several small row groups are under way at once, so each frees its memory at its last row.
        if self.rows_left == 0 {
            self.stretches.clear();
            self.dictionary = None;
        }
        Ok(())
    }
}

impl<D: Decoded> Column<D> {
    /// The `stretches` have so many rows.
    pub fn stored(
        stretches: Vec<Arc<Stretch>>,
        rows: u64,
        column: ColumnDescPtr,
        meaning: Meaning,
    ) -> Self {
        let stretches = stretches.into();
        let stored =
            Stored { stretches, rows_left: rows, column, meaning, dictionary: None, page: None };
        Self::Stored(stored.into())
    }

    pub fn stretches(&self) -> Vec<Arc<Stretch>> {
        match self {
            Self::Stored(stored) => stored.stretches.clone().into(),
            Self::Range { .. } => Vec::new(),
        }
    }

    /// The index from row `first` on.
    pub fn of_range(index: RangeIndex, first: u64) -> Self {
        let step = i128::from(index.step);
        Self::Range { next: i128::from(index.start) + step * i128::from(first), step }
    }

    /// Appends its next rows.
    pub fn read(&mut self, rows: usize, into: &mut D) -> Result<()> {
        match self {
            Self::Stored(stored) => stored.read(rows, into),
            Self::Range { next, step } => {
                for _ in 0..rows {
                    into.push(Cell::Integer(*next));
                    *next += *step;
                }
                Ok(())
            }
        }
    }
}
