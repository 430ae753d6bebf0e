//! Sets one value of a JSON text, and leaves every other byte as it is.
//!
//! A parser would refuse Python's `NaN`, respell numbers, and hold a whole `tokenizer.json` in memory.

use std::{iter::Peekable, ops::Range};

use serde_json::json;

/// A text that takes the place of some bytes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Splice {
    pub place: Range<u64>,
    pub text: String,
}

impl Splice {
    /// What puts the JSON `value` at a JSON pointer, and makes the objects that are missing on the way.
    /// Nothing, if the text is damaged or has no such place.
    pub fn setting(json: impl Iterator<Item = u8>, pointer: &str, value: &str) -> Option<Self> {
        let unescaped = |key: &str| key.replace("~1", "/").replace("~0", "~");
        let keys: Vec<_> = pointer.strip_prefix('/')?.split('/').map(unescaped).collect();
        let mut scanner = Scanner { bytes: json.peekable(), offset: 0 };
        // A byte order mark.
        scanner.skip_while(|byte| !byte.is_ascii());
        for (depth, key) in keys.iter().enumerate() {
            match scanner.peek()? {
                b'{' => {
                    scanner.take();
                    let start = scanner.offset;
                    let comma = if scanner.peek()? == b'}' { "" } else { "," };
                    if !scanner.find_member(key)? {
                        let indent = "  ".repeat(depth + 1);
                        let value = nested(&keys[depth + 1..], value);
                        let text = format!("\n{indent}{}: {value}{comma}", json!(key));
                        return Some(Self { place: start..start, text });
                    }
                }
                b'[' => scanner.find_item(key.parse().ok()?)?,
                b'n' => {
                    let place = scanner.skip_value()?;
                    return Some(Self { place, text: nested(&keys[depth..], value) });
                }
                _ => return None,
            }
        }
        Some(Self { place: scanner.skip_value()?, text: value.into() })
    }
}

/// A value within one object for each key.
fn nested(keys: &[String], value: &str) -> String {
    keys.iter().rfold(value.into(), |inner, key| format!("{{{}: {inner}}}", json!(key)))
}

struct Scanner<I: Iterator<Item = u8>> {
    bytes: Peekable<I>,
    offset: u64,
}

impl<I: Iterator<Item = u8>> Scanner<I> {
    fn take(&mut self) -> Option<u8> {
        let byte = self.bytes.next()?;
        self.offset += 1;
        Some(byte)
    }

    fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) {
        while self.bytes.next_if(|&byte| is_skipped(byte)).is_some() {
            self.offset += 1;
        }
    }

    /// The next byte that is no space.
    fn peek(&mut self) -> Option<u8> {
        self.skip_while(|byte| byte.is_ascii_whitespace());
        self.bytes.peek().copied()
    }

    fn expect(&mut self, sign: u8) -> Option<()> {
        self.peek()?;
        (self.take()? == sign).then_some(())
    }

    /// Takes a string, and returns it as it is spelled, with its quotes.
    fn string(&mut self) -> Option<Vec<u8>> {
        self.expect(b'"')?;
        let mut spelling = vec![b'"'];
        loop {
            let byte = self.take()?;
            spelling.push(byte);
            match byte {
                b'"' => return Some(spelling),
                b'\\' => spelling.push(self.take()?),
                _ => {}
            }
        }
    }

    /// Returns where the value was.
    fn skip_value(&mut self) -> Option<Range<u64>> {
        let is_of_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        self.peek()?;
        let start = self.offset;
        let mut depth = 0usize;
        loop {
            match self.peek()? {
                b'"' => _ = self.string()?,
                byte if is_of_word(byte) => self.skip_while(is_of_word),
                _ => match self.take()? {
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth = depth.checked_sub(1)?,
                    b',' | b':' if depth > 0 => {}
                    _ => return None,
                },
            }
            if depth == 0 {
                return Some(start..self.offset);
            }
        }
    }

    /// Within an object, goes on to the value of a key. Returns whether there is one.
    fn find_member(&mut self, key: &str) -> Option<bool> {
        while self.peek()? != b'}' {
            let name: String = serde_json::from_slice(&self.string()?).ok()?;
            self.expect(b':')?;
            if name == key {
                return Some(true);
            }
            self.skip_value()?;
            if self.peek()? != b'}' {
                self.expect(b',')?;
            }
        }
        Some(false)
    }

    /// Before a list, goes on to one of its items.
    fn find_item(&mut self, index: usize) -> Option<()> {
        self.expect(b'[')?;
        for _ in 0..index {
            self.skip_value()?;
            self.expect(b',')?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(json: &str, pointer: &str) -> Option<String> {
        let Splice { place, text } = Splice::setting(json.bytes(), pointer, "7")?;
        Some(format!("{}{text}{}", &json[..place.start as usize], &json[place.end as usize..]))
    }

    #[test]
    fn only_the_value_changes() {
        let json = r#"{"a": "\"}", "b": [NaN, {"c/d": -Infinity}], "e": {"f": [1e-05]}}"#;
        assert_eq!(set(json, "/b/1/c~1d").unwrap(), json.replace("-Infinity", "7"));
        assert_eq!(set(json, "/e/f").unwrap(), json.replace("[1e-05]", "7"));
        assert_eq!(set("\u{feff}{\"a\": 1}", "/a").unwrap(), "\u{feff}{\"a\": 7}");
    }

    #[test]
    fn what_is_missing_is_made() {
        assert_eq!(set("{}", "/a/b").unwrap(), "{\n  \"a\": {\"b\": 7}}");
        assert_eq!(set(r#"{"a": 1}"#, "/b").unwrap(), "{\n  \"b\": 7,\"a\": 1}");
        assert_eq!(set(r#"{"a": null}"#, "/a/b").unwrap(), r#"{"a": {"b": 7}}"#);
    }

    #[test]
    fn a_place_that_cannot_be_is_refused() {
        for json in ["", "{", r#"{"a": 1}"#, r#"{"a": []}"#, r#"{"a": [1]}"#, r#"{"b": ]}"#] {
            assert_eq!(set(json, "/a/1"), None, "{json}");
        }
    }
}
