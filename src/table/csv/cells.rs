//! The cells of a chunk of CSV, one after the other.

use std::borrow::Cow;

use crate::table::{decimal, lines::closing_quote};

/// What stands between the cells of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delimiter {
    Byte(u8),
    /// Any number of spaces, as between columns that are lined up.
    Spaces,
    /// The file has one column.
    None,
}

impl Delimiter {
    pub const COMMA: Self = Self::Byte(b',');
    pub const SEMICOLON: Self = Self::Byte(b';');
    pub const TAB: Self = Self::Byte(b'\t');

    pub fn byte(self) -> u8 {
        match self {
            Self::Byte(byte) => byte,
            Self::Spaces => b' ',
            // No UTF-8 has it.
            Self::None => 0xff,
        }
    }

    pub fn is_space(self) -> bool {
        self.byte() == b' '
    }
}

/// What a line holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// At most white space.
    Blank,
    /// Cells that are all empty, such as `,,` or `""`.
    EmptyCells,
    Cells,
}

pub(super) struct Cells<'c> {
    text: &'c [u8],
    pub at: usize,
    delimiter: u8,
    joins_spaces: bool,
    pub line: u64,
    pub has_ended_row: bool,
}

impl<'c> Cells<'c> {
    /// `line` is the number of the text's first line.
    pub fn new(text: &'c [u8], line: u64, delimiter: Delimiter) -> Self {
        Self {
            text,
            at: 0,
            delimiter: delimiter.byte(),
            joins_spaces: delimiter == Delimiter::Spaces,
            line,
            has_ended_row: true,
        }
    }

    /// Starts the next row, if there is one. The caller then takes its cells or skips its line.
    #[inline]
    pub fn next_row(&mut self) -> Option<Content> {
        self.has_ended_row = false;
        let rest = &self.text[self.at..];
        let is_filler = |byte: &u8| *byte == self.delimiter || b" \t\"".contains(byte);
        let (filler, after) = rest.split_at(rest.iter().position(|byte| !is_filler(byte))?);
        if !b"\r\n".contains(&after[0]) {
            return Some(Content::Cells);
        }
        let quotes = filler.iter().filter(|&&byte| byte == b'"').count();
        Some(if quotes % 2 == 1 {
            Content::Cells
        } else if quotes > 0 || filler.contains(&self.delimiter) && !self.joins_spaces {
            Content::EmptyCells
        } else {
            Content::Blank
        })
    }

    /// Goes to the start of the next line, whatever the quotes on this one say.
    pub fn skip_line(&mut self) {
        let rest = &self.text[self.at..];
        self.at += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        self.end_cell();
    }

    /// Passes the end of a cell, if that is where it stands.
    #[inline(always)]
    fn end_cell(&mut self) -> bool {
        match self.text.get(self.at) {
            Some(&byte) if byte == self.delimiter => {
                self.at += 1;
                if self.joins_spaces {
                    self.pass_gap();
                }
            }
            Some(&byte @ (b'\n' | b'\r')) => {
                let is_pair = byte == b'\r' && self.text.get(self.at + 1) == Some(&b'\n');
                self.at += 1 + usize::from(is_pair);
                self.line += 1;
                self.has_ended_row = true;
            }
            Some(_) => return false,
            None => self.has_ended_row = true,
        }
        true
    }

    /// Passes the spaces between two cells. No cell follows those at the end of a line.
    #[inline(never)]
    fn pass_gap(&mut self) {
        self.pass_spaces();
        if matches!(self.text.get(self.at), None | Some(b'\n' | b'\r')) {
            self.skip_line();
        }
    }

    /// Takes the next cell if it is a number as programs write it, and nothing else.
    /// It sets `has_point` if that number has one.
    #[inline(always)]
    pub fn plain_number(&mut self, has_point: &mut bool) -> Option<f64> {
        let number = decimal::leading(&self.text[self.at..])?;
        self.at += number.len;
        if self.end_cell() {
            *has_point |= number.has_point;
            return Some(number.value);
        }
        self.at -= number.len;
        None
    }

    /// Takes such numbers while each has a delimiter after it, and returns how many.
    /// Only if `NOTES_POINTS`, it sets the flag of each that has a point.
    #[inline(never)]
    pub fn plain_numbers<const NOTES_POINTS: bool>(
        &mut self,
        values: &mut [f64],
        have_points: &mut [bool],
    ) -> usize {
        let mut rest = &self.text[self.at..];
        let mut count = 0;
        while let Some(slot) = values.get_mut(count)
            && let Some(number) = decimal::leading(rest)
            && rest.get(number.len) == Some(&self.delimiter)
        {
            *slot = number.value;
            if NOTES_POINTS {
                have_points[count] |= number.has_point;
            }
            rest = &rest[number.len + 1..];
            count += 1;
        }
        self.at = self.text.len() - rest.len();
        count
    }

    /// The next cell without the spaces and the quotes around it, or nothing if its quotes are wrong.
    #[inline]
    pub fn cell(&mut self) -> Option<Cow<'c, [u8]>> {
        if self.delimiter != b' ' || self.joins_spaces {
            self.pass_spaces();
        }
        let rest = &self.text[self.at..];
        if rest.first() != Some(&b'"') {
            let is_end = |&byte: &u8| byte == self.delimiter || byte == b'\n' || byte == b'\r';
            let cell = &rest[..rest.iter().position(is_end).unwrap_or(rest.len())];
            self.at += cell.len();
            self.end_cell();
            return Some(cell.trim_ascii().into());
        }
        let cell = &rest[1..closing_quote(rest, 1)?];
        self.at += cell.len() + 2;
        self.line += memchr::memchr_iter(b'\n', cell).count() as u64;
        if self.delimiter != b' ' {
            self.pass_spaces();
        }
        if !self.end_cell() {
            return None;
        }
        if !cell.contains(&b'"') {
            return Some(cell.into());
        }
        let parts: Vec<_> = cell.split(|&byte| byte == b'"').step_by(2).collect();
        Some(parts.join(&b'"').into())
    }

    fn pass_spaces(&mut self) {
        self.at += self.text[self.at..].iter().take_while(|&&byte| byte == b' ').count();
    }

    /// The cells that are left of the row. They end with nothing at one whose quotes are wrong.
    pub fn rest_of_row(&mut self) -> impl Iterator<Item = Option<Cow<'c, [u8]>>> {
        std::iter::from_fn(|| {
            if self.has_ended_row {
                return None;
            }
            let cell = self.cell();
            self.has_ended_row |= cell.is_none();
            Some(cell)
        })
    }
}
