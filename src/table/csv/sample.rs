//! The first lines of a CSV, and their rows under one delimiter.

use std::{borrow::Cow, ops::Range};

use super::{
    cells::{Cells, Content, Delimiter},
    spelling::Kind,
    totals,
};
use crate::{
    Result,
    table::{
        MOST_COLUMNS, Origin, TableOptions,
        lines::{Chunk, Lines, Position},
    },
};

const LEAST_ROWS: usize = 4;
/// The rows end after this many cells, or after the least rows if they have more.
const MOST_CELLS: usize = 50_000;

pub(super) struct Sample {
    pub chunk: Chunk,
    /// Whether it is the whole file.
    pub is_whole: bool,
}

pub(super) struct Cell<'s> {
    pub text: Cow<'s, [u8]>,
    pub kind: Kind,
    pub is_quoted: bool,
    /// Its bytes in the sample, with the delimiter after it.
    pub span: Range<usize>,
}

/// A row in which some cell is not empty.
pub(super) struct Row<'s> {
    pub start: Position,
    pub end: Position,
    /// It has none if its quotes are wrong.
    pub cells: Vec<Cell<'s>>,
    /// Whether an empty line stands above it.
    pub follows_gap: bool,
}

pub(super) struct SampledRows<'s> {
    /// The last of the comments at the top of the file, without its `#`.
    pub comment: Option<Row<'s>>,
    pub after_comments: Position,
    /// The rows below those comments.
    pub rows: Vec<Row<'s>>,
    /// Whether they reach the end of the file.
    pub are_all: bool,
}

/// As NumPy writes them. A `#` with no space after it may be a column's name, or start a value.
pub(super) fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#'] | [b'#', b' ' | b'\r' | b'\n', ..])
}

impl Sample {
    /// Reads about so many bytes, or more if the first rows are long.
    pub fn read(origin: &Origin, options: &TableOptions, bytes: usize) -> Result<Self> {
        let mut lines = Lines::sample(origin, options.encoding.as_deref(), bytes)?;
        let mut chunk = Chunk { text: Vec::new(), line: 1 };
        let needs_more = |chunk: &Chunk| {
            let has_few_lines = chunk.lines(0).nth(LEAST_ROWS - 1).is_none();
            let ends_in_quotes = memchr::memchr_iter(b'"', &chunk.text).count() % 2 == 1;
            has_few_lines && chunk.text.len() < 64 * bytes
                || ends_in_quotes && chunk.text.len() < 4 * bytes
        };
        while needs_more(&chunk)
            && let Some(more) = lines.next()
        {
            chunk.text.extend(more?.text);
        }
        Ok(Self { chunk, is_whole: lines.has_ended })
    }

    pub fn rows(&self, delimiter: Delimiter, options: &TableOptions) -> SampledRows<'_> {
        let text = &self.chunk.text;
        let mut cells = Cells::new(text, 1, delimiter);
        let after_comments = Position { offset: 0, line: 1 };
        let mut found =
            SampledRows { comment: None, after_comments, rows: Vec::new(), are_all: false };
        let mut follows_gap = false;
        let mut count = 0;
        while count < MOST_CELLS || found.rows.len() < LEAST_ROWS {
            match cells.next_row() {
                None => return SampledRows { are_all: self.is_whole, ..found },
                Some(Content::Cells) => {}
                Some(_) => {
                    cells.skip_line();
                    follows_gap = true;
                    continue;
                }
            }
            if found.rows.is_empty() && is_comment(&text[cells.at..]) {
                found.comment = self.comment(&mut cells, delimiter, options);
                found.after_comments = Position { offset: cells.at, line: cells.line };
                continue;
            }
            let Some(row) = self.row(&mut cells, options) else { break };
            count += row.cells.len().max(1);
            found.rows.push(Row { follows_gap, ..row });
            follows_gap = false;
        }
        found
    }

    /// Takes a line of comment. A quote in it opens no cell on the next line.
    fn comment<'s>(
        &'s self,
        cells: &mut Cells<'s>,
        delimiter: Delimiter,
        options: &TableOptions,
    ) -> Option<Row<'s>> {
        let after_sign = cells.at + 1;
        let line = cells.line;
        cells.skip_line();
        let mut own = Cells::new(&self.chunk.text[..cells.at], line, delimiter);
        own.at = after_sign;
        own.next_row()?;
        self.row(&mut own, options)
    }

    /// Takes a row, unless the sample ends within it.
    fn row<'s>(&'s self, cells: &mut Cells<'s>, options: &TableOptions) -> Option<Row<'s>> {
        let start = Position { offset: cells.at, line: cells.line };
        let mut found = Vec::new();
        while !cells.has_ended_row {
            let from = cells.at;
            let Some(text) = cells.cell() else {
                let is_open = self.chunk.text[from..cells.at].trim_ascii().is_empty();
                if is_open && !self.is_whole {
                    return None;
                }
                cells.at = start.offset;
                cells.line = start.line;
                cells.skip_line();
                found.clear();
                break;
            };
            if found.len() <= MOST_COLUMNS {
                let span = from..cells.at;
                let is_quoted = self.chunk.text[span.clone()].trim_ascii().starts_with(b"\"");
                found.push(Cell { kind: Kind::of(&text, options), text, is_quoted, span });
            }
        }
        found.shrink_to_fit();
        let end = Position { offset: cells.at, line: cells.line };
        Some(Row { start, end, cells: found, follows_gap: false })
    }
}

impl Cell<'_> {
    pub fn integer(&self) -> Option<i64> {
        str::from_utf8(&self.text).ok()?.parse().ok()
    }

    pub fn is_year(&self) -> bool {
        self.integer().is_some_and(|year| (1800..2200).contains(&year))
    }
}

impl<'s> Row<'s> {
    pub fn is_broken(&self) -> bool {
        self.cells.is_empty()
    }

    /// The number of its cells, without the empty ones at its end.
    pub fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.is_empty()).count()
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Cell<'s>> + Clone {
        self.cells.iter().filter(|cell| cell.kind.is_number())
    }

    pub fn has_number(&self) -> bool {
        self.numbers().next().is_some()
    }

    /// Whether it has numbers under a label such as `Total`.
    pub fn may_be_total(&self) -> bool {
        self.has_number() && totals::label(self.cells.iter().map(|cell| &cell.text)).is_some()
    }

    /// Its cells, for a message.
    pub fn shown(&self) -> String {
        let cells: Vec<&[u8]> = self.cells.iter().take(40).map(|cell| &*cell.text).collect();
        crate::table::quoted(cells.join(&b' ').trim_ascii())
    }
}
