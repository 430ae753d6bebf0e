//! The rows at the end of a chunk that are not data if the file ends there: a row of totals, footnotes
//! and empty rows. They are held back until that is known.

use std::ops::Range;

use super::{
    cells::{Cells, Content},
    parser::Parser,
    sample::is_comment,
    spelling::{Kind, boolean},
    totals::{self, LABELLED_CELLS},
};
use crate::{Result, table::lines::Chunk};

/// The most rows that are held back, and the most bytes of one that is not a total.
pub(super) const MOST_HELD_ROWS: usize = 16;
const MOST_FOOTNOTE_BYTES: usize = 2 << 10;

pub(super) enum Held {
    /// Empty lines, and whether they are rows of missing values if data follows.
    Gap {
        lines: Range<u64>,
        are_rows: bool,
    },
    Row {
        chunk: Chunk,
        look: Look,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    Data,
    /// It has numbers, and a label such as `Total`.
    Total,
    /// It has no number, and is a comment.
    Comment,
    /// It has no number, and cannot be data.
    Remark,
    /// It has no number, and may be data whose values are all missing.
    Text,
}

/// Appends a row or a gap. Neighboring gaps become one, so that a million of them take no room.
pub(super) fn hold(held: &mut Vec<Held>, next: Held) {
    if let Some(Held::Gap { lines, are_rows }) = held.last_mut()
        && let Held::Gap { lines: more, are_rows: are_also_rows } = &next
        && are_rows == are_also_rows
    {
        lines.end = more.end;
    } else {
        held.push(next);
    }
}

impl Parser {
    /// What a row that is not empty looks like.
    fn look(&self, row: &[u8]) -> Look {
        let mut cells = Cells::new(row, 1, self.delimiter);
        cells.next_row();
        let mut has_label = false;
        let mut has_number = false;
        let mut count = 0;
        let mut reach = 0;
        for cell in cells.rest_of_row() {
            let Some(cell) = cell else { return Look::Data };
            has_label |= count < LABELLED_CELLS && totals::label([&cell].into_iter()).is_some();
            has_number |= Kind::of(&cell, &self.options).is_number() || boolean(&cell).is_some();
            count += 1;
            if !cell.is_empty() {
                reach = count;
            }
            if has_number && count >= LABELLED_CELLS {
                break;
            }
        }
        let starts_with_number = self.roles.len() > 1 && self.roles[0].is_number();
        if has_number {
            if has_label { Look::Total } else { Look::Data }
        } else if row.len() > MOST_FOOTNOTE_BYTES {
            Look::Data
        } else if is_comment(row) {
            Look::Comment
        } else if count < self.roles.len() || reach == 1 && starts_with_number {
            Look::Remark
        } else {
            Look::Text
        }
    }

    /// The byte at which the tail of a chunk starts. It is found from the end, where quotes can mislead,
    /// so the tail is only the rows that do start from there on.
    pub fn start_of_tail(&self, chunk: &Chunk) -> usize {
        let text = &chunk.text;
        let mut start = text.len();
        let mut rows = 0;
        while start > 0 && rows < MOST_HELD_ROWS {
            let mut from = start_of_line(text, start);
            // An odd number of quotes ends a cell that has several lines.
            while memchr::memchr_iter(b'"', &text[from..start]).count() % 2 == 1 {
                if from == 0 || start - from > MOST_FOOTNOTE_BYTES {
                    return start;
                }
                from = start_of_line(text, from);
            }
            let row = &text[from..start];
            if Cells::new(row, 1, self.delimiter).next_row() == Some(Content::Cells) {
                match self.look(row) {
                    Look::Data => return start,
                    Look::Total => rows = MOST_HELD_ROWS - 1,
                    _ => {}
                }
                rows += 1;
            }
            start = from;
        }
        // The empty lines above go with it.
        while start > 0 {
            let from = start_of_line(text, start);
            let line = &text[from..start];
            if Cells::new(line, 1, self.delimiter).next_row() == Some(Content::Cells) {
                break;
            }
            start = from;
        }
        start
    }

    /// Takes the rows that are left of a chunk.
    pub fn tail(&self, chunk: &Chunk, mut cells: Cells<'_>) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        while let Some(content) = cells.next_row() {
            let start = cells.at;
            let line = cells.line;
            if content != Content::Cells {
                cells.skip_line();
                let gap = Held::Gap { lines: line..line + 1, are_rows: self.is_row(content) };
                hold(&mut held, gap);
                continue;
            }
            if cells.rest_of_row().any(|cell| cell.is_none()) {
                return Err(self.unclosed(line));
            }
            let text = &chunk.text[start..cells.at];
            held.push(Held::Row {
                look: self.look(text),
                chunk: Chunk { text: text.into(), line },
            });
        }
        Ok(held)
    }
}

/// The start of the line that ends, with its line break, at `end`.
fn start_of_line(text: &[u8], end: usize) -> usize {
    let before = &text[..end];
    let before = before.strip_suffix(b"\n").unwrap_or(before);
    let before = before.strip_suffix(b"\r").unwrap_or(before);
    memchr::memrchr2(b'\n', b'\r', before).map_or(0, |at| at + 1)
}
