//! Quotes as Spark writes them in a CSV: `"a \"b\""`, where RFC 4180 has `"a ""b"""`.

use std::io::{self, BufRead, Read};

use memchr::memmem;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    InQuotes,
    AfterBackslash,
}

/// Appends the bytes that RFC 4180 has for this one.
fn convert(place: Place, byte: u8, converted: &mut Vec<u8>) -> Place {
    match (place, byte) {
        (Place::InQuotes, b'\\') => return Place::AfterBackslash,
        (Place::AfterBackslash, b'"') => converted.push(b'"'),
        (Place::AfterBackslash, b'\\') => {}
        (Place::AfterBackslash, _) => converted.push(b'\\'),
        _ => {}
    }
    converted.push(byte);
    match (place, byte) {
        (Place::Outside, b'"') | (Place::AfterBackslash, _) => Place::InQuotes,
        (Place::InQuotes, b'"') => Place::Outside,
        _ => place,
    }
}

/// Whether all quotes are doubled or stand at the ends of a cell. Only a whole text must close its last.
fn has_sound_quotes(text: &[u8], is_whole: bool) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| b",;|\t \r\n".contains(it));
    let parts: Vec<_> = text.split(|&byte| byte == b'"').collect();
    let last = parts.len() - 1;
    // Every other part is outside the quotes.
    let mut outside = parts.iter().enumerate().step_by(2);
    (last % 2 == 0 || !is_whole)
        && outside.all(|(at, part)| {
            (at == 0 || is_edge(part.first())) && (at == last || is_edge(part.last()))
        })
}

/// Whether the start of a CSV can be read only if a backslash escapes a quote.
pub(in crate::table) fn needs_backslashes(text: &[u8], is_whole: bool) -> bool {
    if memmem::find(text, br#"\""#).is_none() || has_sound_quotes(text, is_whole) {
        return false;
    }
    let mut converted = Vec::with_capacity(text.len());
    text.iter().fold(Place::Outside, |place, &byte| convert(place, byte, &mut converted));
    has_sound_quotes(&converted, is_whole)
}

/// Such a text with the quotes of RFC 4180.
pub(super) struct Unescaped<R> {
    text: R,
    place: Place,
    converted: io::Cursor<Vec<u8>>,
}

impl<R> Unescaped<R> {
    pub fn new(text: R) -> Self {
        Self { text, place: Place::Outside, converted: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Unescaped<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.converted.fill_buf()?.is_empty() {
            let escaped = self.text.fill_buf()?;
            let len = escaped.len();
            if len == 0 {
                break;
            }
            self.converted.set_position(0);
            let converted = self.converted.get_mut();
            converted.clear();
            for &byte in escaped {
                self.place = convert(self.place, byte, converted);
            }
            self.text.consume(len);
        }
        self.converted.read(into)
    }
}
