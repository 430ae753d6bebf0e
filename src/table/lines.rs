//! Cuts text into chunks of whole lines, which threads can parse apart.

use std::io::Read;

use memchr::{memchr, memchr_iter, memrchr};

use super::{
    Compression, Origin, Reading,
    origin::{Access, Bytes, unreadable},
};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic},
};

/// A sample takes no longer line.
const MOST_SAMPLED_BYTES: usize = 16 << 20;

/// A place in a text, after its byte order mark.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub offset: usize,
    pub line: u64,
}

#[derive(Clone)]
pub(super) struct Chunk {
    pub text: Vec<u8>,
    /// The number of its first line, from 1.
    pub line: u64,
}

pub(super) struct Lines<'r> {
    name: String,
    reader: Bytes,
    rest: Vec<u8>,
    line: u64,
    pub has_ended: bool,
    /// If cells can be quoted, what stands between them.
    delimiter: Option<u8>,
    /// Whether the first bytes have been read, and how many are still to be passed over.
    has_begun: bool,
    skipped_bytes: usize,
    pub chunk_bytes: usize,
    reading: Option<&'r Reading>,
}

impl<'r> Lines<'r> {
    fn new(
        origin: &Origin,
        encoding: Option<&str>,
        chunk_bytes: usize,
        reading: Option<&'r Reading>,
        access: Access,
    ) -> Result<Self> {
        Ok(Self {
            name: origin.name(),
            reader: origin.text(encoding, access)?,
            rest: Vec::new(),
            line: 1,
            has_ended: false,
            delimiter: None,
            has_begun: false,
            skipped_bytes: 0,
            chunk_bytes,
            reading,
        })
    }

    pub fn sample(origin: &Origin, encoding: Option<&str>, chunk_bytes: usize) -> Result<Self> {
        Self::new(origin, encoding, chunk_bytes, None, Access::Sample)
    }

    pub fn all(origin: &Origin, encoding: Option<&str>, reading: &'r Reading) -> Result<Self> {
        Self::new(origin, encoding, reading.piece_bytes, Some(reading), Access::Final)
    }

    /// Like [`Self::all`], but it leaves a stream to be read again.
    pub fn ahead(origin: &Origin, encoding: Option<&str>, reading: &'r Reading) -> Result<Self> {
        Self::new(origin, encoding, reading.piece_bytes, Some(reading), Access::Sample)
    }

    /// Gives the text from `start` on, and never cuts it within a quoted cell.
    pub fn of_cells(self, delimiter: u8, start: Position) -> Self {
        Self { delimiter: Some(delimiter), skipped_bytes: start.offset, line: start.line, ..self }
    }

    fn chunk(&mut self) -> Result<Option<Chunk>> {
        let mut text = std::mem::take(&mut self.rest);
        let most = self.reading.map_or(MOST_SAMPLED_BYTES, |it| it.most_row_bytes);
        let end = loop {
            let wanted = self.chunk_bytes.max(text.len() / 2);
            text.reserve_exact(wanted);
            let read = self
                .reader
                .by_ref()
                .take(wanted as u64)
                .read_to_end(&mut text)
                .map_err(unreadable(&self.name))?;
            if let Some(reading) = self.reading {
                reading.count(read);
            }
            self.has_ended = read < wanted;
            if !self.has_begun {
                self.has_begun = true;
                self.check_start(&mut text)?;
            }
            let skipped = self.skipped_bytes.min(text.len());
            text.drain(..skipped);
            self.skipped_bytes -= skipped;
            if self.has_ended {
                break text.len();
            }
            if let Some(end) = self.last_end(&text) {
                break end;
            }
            if text.len() > most {
                return Err(Error::invalid(diagnostic!(
                    Diagnostic::of_line(&self.name, self.line),
                    format!(": a row is longer than the {most} bytes that the budget allows; "),
                    "a quote may never be closed"
                )));
            }
        };
        self.rest = text.split_off(end);
        let line = self.line;
        self.line += memchr_iter(line_end(&text), &text).count() as u64;
        Ok(Some(Chunk { text, line }).filter(|chunk| !chunk.text.is_empty()))
    }

    /// Refuses UTF-16 and compressed data, and takes off the byte order mark of UTF-8.
    fn check_start(&self, text: &mut Vec<u8>) -> Result<()> {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        if let Some(compression) = Compression::of_start(text) {
            let [extension, _] = compression.extensions();
            return Err(Error::invalid(diagnostic!(
                format!(
                    "{}: it is compressed; name its format with .{extension}, as in ",
                    self.name
                ),
                JobOption::InputFormat.set_to(format!("csv.{extension}"))
            )));
        }
        let is_wide = text.starts_with(b"\xff\xfe")
            || text.starts_with(b"\xfe\xff")
            || text.iter().take(64).any(|&byte| byte == 0);
        if is_wide {
            return Err(Error::invalid(diagnostic!(
                format!("{}: this is not text in UTF-8; if it is in UTF-16, add ", self.name),
                JobOption::Encoding.set_to("utf-16")
            )));
        }
        if text.starts_with(MARK) {
            text.drain(..MARK.len());
        }
        Ok(())
    }

    /// Where the last line ends that is not inside quotes.
    fn last_end(&self, text: &[u8]) -> Option<usize> {
        // A `\r` at the very end may be half of a line's end.
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let ending = line_end(text);
        let mut from = 0;
        let mut end = None;
        loop {
            let open = self.opening_quote(text, from);
            let unquoted = &text[from..open.unwrap_or(text.len())];
            if let Some(at) = memrchr(ending, unquoted) {
                end = Some(from + at + 1);
            }
            match open.and_then(|open| closing_quote(text, open + 1)) {
                Some(close) => from = close + 1,
                None => return end,
            }
        }
    }

    /// The first quote from `from` on that starts a cell.
    fn opening_quote(&self, text: &[u8], from: usize) -> Option<usize> {
        let delimiter = self.delimiter?;
        let starts_cell = |&at: &usize| {
            let before = text[..at].iter().rfind(|&&byte| byte != b' ' || byte == delimiter);
            before.is_none_or(|&byte| byte == delimiter || byte == b'\n' || byte == b'\r')
        };
        memchr_iter(b'"', &text[from..]).map(|at| from + at).find(starts_cell)
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        if self.has_ended {
            return None;
        }
        let chunk = self.chunk();
        self.has_ended |= chunk.is_err();
        chunk.transpose()
    }
}

/// Old Macs end a line with `\r` alone.
fn line_end(text: &[u8]) -> u8 {
    if memchr(b'\n', text).is_some() { b'\n' } else { b'\r' }
}

/// The first quote from `from` on that is not doubled.
pub(super) fn closing_quote(text: &[u8], mut from: usize) -> Option<usize> {
    loop {
        let quote = from + memchr(b'"', &text[from..])?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}

impl Chunk {
    /// Each line that has more than spaces and a comment, with its number.
    pub fn lines(&self, comment: u8) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        let mut start = 0;
        let ends = memchr_iter(line_end(&self.text), &self.text).chain([self.text.len()]);
        let lines = ends.map(move |end| {
            let line = &self.text[start..end];
            start = end + 1;
            line[..memchr(comment, line).unwrap_or(line.len())].trim_ascii()
        });
        (self.line..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}

/// What stands between the spaces of a line.
pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub(super) fn whole_number(word: &[u8]) -> Option<u64> {
    let digit = |number: u64, byte: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    if word.is_empty() {
        return None;
    }
    word.iter().try_fold(0, digit)
}

/// A number of a format that has one spelling for them, or what is wrong with it.
pub(super) fn plain_number(word: &[u8]) -> Result<f64, String> {
    fast_float2::parse(word).map_err(|_| {
        let advice = if word.contains(&b',') { "; the format needs a decimal point" } else { "" };
        format!("{} is not a number{advice}", super::quoted(word))
    })
}
