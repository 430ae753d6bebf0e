//! The features of a serialized `tf.train.Example`, without copies.

use crate::table::varint::varint;

/// The numbers of a feature's fields, each of which is a list.
const STRINGS: u64 = 1;
const FLOATS: u64 = 2;
const INTEGERS: u64 = 3;

/// The values of one feature. Its vectors are reused for the next.
#[derive(Default)]
pub(super) struct Feature<'e> {
    pub name: &'e [u8],
    pub strings: Vec<&'e [u8]>,
    pub floats: Vec<f32>,
    pub integers: Vec<i64>,
}

enum Field<'e> {
    Number(u64),
    Bytes(&'e [u8]),
}

/// Visits each field of a message with its number. Like all here, it gives nothing if that is damaged.
fn fields<'e>(
    mut message: &'e [u8],
    mut visit: impl FnMut(u64, Field<'e>) -> Option<()>,
) -> Option<()> {
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let field = match tag & 7 {
            0 => Field::Number(varint(&mut message)?),
            1 => Field::Bytes(message.split_off(..8)?),
            2 => varint(&mut message)
                .and_then(|len| message.split_off(..usize::try_from(len).ok()?))
                .map(Field::Bytes)?,
            5 => Field::Bytes(message.split_off(..4)?),
            _ => return None,
        };
        visit(tag >> 3, field)?;
    }
    Some(())
}

/// Visits each message that is a field of this one.
fn messages<'e>(
    message: &'e [u8],
    mut visit: impl FnMut(u64, &'e [u8]) -> Option<()>,
) -> Option<()> {
    fields(
        message,
        |number, field| {
            if let Field::Bytes(inner) = field { visit(number, inner) } else { Some(()) }
        },
    )
}

impl<'e> Feature<'e> {
    pub fn len(&self) -> usize {
        self.strings.len() + self.floats.len() + self.integers.len()
    }

    fn take_list(&mut self, kind: u64, list: &'e [u8]) -> Option<()> {
        // The lists are a `oneof`, so one of another kind replaces what there was.
        if matches!(kind, STRINGS | FLOATS | INTEGERS) {
            if kind != STRINGS {
                self.strings.clear();
            }
            if kind != FLOATS {
                self.floats.clear();
            }
            if kind != INTEGERS {
                self.integers.clear();
            }
        }
        fields(list, |number, field| {
            match (number, kind, field) {
                (1, STRINGS, Field::Bytes(string)) => self.strings.push(string),
                (1, FLOATS, Field::Bytes(packed)) => {
                    let (floats, []) = packed.as_chunks() else { return None };
                    self.floats.extend(floats.iter().copied().map(f32::from_le_bytes));
                }
                (1, INTEGERS, Field::Number(integer)) => self.integers.push(integer as i64),
                (1, INTEGERS, Field::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        self.integers.push(varint(&mut packed)? as i64);
                    }
                }
                _ => {}
            }
            Some(())
        })
    }

    /// Becomes each feature of an example in turn.
    pub fn each(
        &mut self,
        example: &'e [u8],
        mut visit: impl FnMut(&Self) -> Option<()>,
    ) -> Option<()> {
        let mut entry = |entry: &'e [u8]| {
            self.name = &[];
            self.strings.clear();
            self.floats.clear();
            self.integers.clear();
            // An entry of a map has its key as field 1, and its value as field 2.
            messages(entry, |number, inner| {
                match number {
                    1 => self.name = inner,
                    2 => messages(inner, |kind, list| self.take_list(kind, list))?,
                    _ => {}
                }
                Some(())
            })?;
            visit(self)
        };
        messages(example, |number, features| {
            if number == 1 { messages(features, |_, it| entry(it)) } else { Some(()) }
        })
    }
}
