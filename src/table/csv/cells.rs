//! The cells of a chunk of CSV, one after the other.

use std::borrow::Cow;

use crate::table::{
    decimal,
    lines::{Chunk, closing_quote},
};

pub(super) struct Cells<'c> {
    text: &'c [u8],
    at: usize,
    delimiter: u8,
    pub line: u64,
    pub has_ended_row: bool,
}

impl<'c> Cells<'c> {
    pub fn new(chunk: &'c Chunk, delimiter: u8) -> Self {
        Self { text: &chunk.text, at: 0, delimiter, line: chunk.line, has_ended_row: true }
    }

    /// Goes on to the next row in which some cell is not empty, if there is one.
    #[inline]
    pub fn next_row(&mut self) -> bool {
        loop {
            let (rest, is_blank) = (&self.text[self.at..], |byte: u8| {
                byte == self.delimiter || b" \t\"".contains(&byte)
            });
            match rest.iter().position(|&byte| !is_blank(byte)) {
                Some(end)
                    if b"\r\n".contains(&rest[end])
                        && rest[..end].iter().filter(|&&it| it == b'"').count() % 2 == 0 =>
                {
                    self.at += end;
                    self.end_cell();
                }
                found => {
                    self.has_ended_row = false;
                    return found.is_some();
                }
            }
        }
    }

    /// Passes the end of a cell, if that is where it stands.
    #[inline(always)]
    fn end_cell(&mut self) -> bool {
        match self.text.get(self.at) {
            Some(&byte) if byte == self.delimiter => self.at += 1,
            Some(&byte @ (b'\n' | b'\r')) => {
                self.at +=
                    1 + usize::from(byte == b'\r' && self.text.get(self.at + 1) == Some(&b'\n'));
                (self.line, self.has_ended_row) = (self.line + 1, true);
            }
            Some(_) => return false,
            None => self.has_ended_row = true,
        }
        true
    }

    /// Takes the next cell if it is a number as programs write it, and nothing else.
    #[inline(always)]
    pub fn plain_number(&mut self) -> Option<f64> {
        let (value, len) = decimal::leading(&self.text[self.at..])?;
        self.at += len;
        if self.end_cell() {
            return Some(value);
        }
        self.at -= len;
        None
    }

    /// Takes such numbers while each has a delimiter after it, and returns how many.
    #[inline(never)]
    pub fn plain_numbers(&mut self, values: &mut [f64]) -> usize {
        let (mut rest, mut count) = (&self.text[self.at..], 0);
        while let Some(slot) = values.get_mut(count)
            && let Some((value, len)) = decimal::leading(rest)
            && rest.get(len) == Some(&self.delimiter)
        {
            (*slot, rest, count) = (value, &rest[len + 1..], count + 1);
        }
        self.at = self.text.len() - rest.len();
        count
    }

    /// The next cell without the spaces and the quotes around it, or nothing if its quotes are wrong.
    #[inline]
    pub fn cell(&mut self) -> Option<Cow<'c, [u8]>> {
        self.pass_spaces();
        let (text, start) = (self.text, self.at);
        if text.get(start) != Some(&b'"') {
            let is_end = |&byte: &u8| byte == self.delimiter || byte == b'\n' || byte == b'\r';
            let cell = &text[start
                ..text[start..].iter().position(is_end).map_or(text.len(), |len| start + len)];
            self.at += cell.len();
            self.end_cell();
            return Some(cell.trim_ascii().into());
        }
        let cell = &text[start + 1..closing_quote(text, start + 1)?];
        self.at += cell.len() + 2;
        self.line += memchr::memchr_iter(b'\n', cell).count() as u64;
        self.pass_spaces();
        self.end_cell().then(|| match cell.contains(&b'"') {
            true => {
                cell.split(|&byte| byte == b'"').step_by(2).collect::<Vec<_>>().join(&b'"').into()
            }
            false => cell.into(),
        })
    }

    fn pass_spaces(&mut self) {
        self.at += self.text[self.at..]
            .iter()
            .take_while(|&&byte| byte == b' ' && byte != self.delimiter)
            .count();
    }

    pub fn rest_of_row(&mut self) -> Option<Vec<Cow<'c, [u8]>>> {
        std::iter::from_fn(|| (!self.has_ended_row).then(|| self.cell())).collect()
    }
}
