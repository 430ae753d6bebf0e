//! Thrift's compact encoding, read from a file in constant memory.
//!
//! The Parquet library decodes a footer only as a whole, into several times its size, and keeps the
//! headers of pages to itself.

use std::{
    io::{BufRead, BufReader, Read},
    ops::Range,
};

use super::guard::{Result, damaged};
use crate::storage::FileStream;

/// Parquet's own structs nest less than ten deep.
const MOST_DEPTH: u32 = 32;

/// The type of a value, by its number in the encoding.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tag(u8);

impl Tag {
    const TRUE: Self = Self(1);
    const FALSE: Self = Self(2);
    const BYTE: Self = Self(3);
    const I16: Self = Self(4);
    pub const I32: Self = Self(5);
    pub const I64: Self = Self(6);
    const DOUBLE: Self = Self(7);
    pub const BINARY: Self = Self(8);
    pub const LIST: Self = Self(9);
    const SET: Self = Self(10);
    const MAP: Self = Self(11);
    pub const STRUCT: Self = Self(12);
    const UUID: Self = Self(13);
}

pub(super) struct Thrift {
    reader: BufReader<FileStream>,
    /// The bytes of the file that are left to read.
    rest: Range<u64>,
}

impl Thrift {
    pub fn new(file: &FileStream, bytes: Range<u64>, buffer_bytes: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(buffer_bytes, file.part(bytes.clone())),
            rest: bytes,
        }
    }

    /// The place of the next byte in the file.
    pub fn position(&self) -> u64 {
        self.rest.start
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        let byte = *self.reader.fill_buf()?.first().ok_or_else(damaged)?;
        self.reader.consume(1);
        self.rest.start += 1;
        Ok(byte)
    }

    #[inline]
    fn unsigned(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged())
    }

    /// An i16, an i32 or an i64.
    pub fn integer(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An integer that cannot be negative.
    pub fn size(&mut self) -> Result<u64> {
        self.integer()?.try_into().map_err(|_| damaged())
    }

    pub fn binary(&mut self) -> Result<Vec<u8>> {
        let len = self.unsigned()?;
        if len > self.rest.end - self.rest.start {
            return Err(damaged());
        }
        let mut bytes = vec![0; len as usize];
        self.reader.read_exact(&mut bytes)?;
        self.rest.start += len;
        Ok(bytes)
    }

    /// Starts a list, and returns its length and the type of its elements.
    fn list(&mut self) -> Result<(u64, Tag)> {
        let head = self.byte()?;
        let len = if head >> 4 == 15 { self.unsigned()? } else { u64::from(head >> 4) };
        Ok((len, Tag(head & 15)))
    }

    /// Starts a list of structs, and returns its length.
    pub fn structs(&mut self) -> Result<u64> {
        match self.list()? {
            (0, _) => Ok(0),
            (len, Tag::STRUCT) => Ok(len),
            _ => Err(damaged()),
        }
    }

    /// Reads a struct. `take` gets the number and the type of each field, and must read or skip its value.
    pub fn fields(
        &mut self,
        mut take: impl FnMut(&mut Self, i64, Tag) -> Result<()>,
    ) -> Result<()> {
        let mut number = 0i64;
        loop {
            let head = self.byte()?;
            if head & 15 == 0 {
                return Ok(());
            }
            number = match head >> 4 {
                0 => self.integer()?,
                step => number.wrapping_add(step.into()),
            };
            take(self, number, Tag(head & 15))?;
        }
    }

    /// Passes over the value of a field.
    pub fn skip(&mut self, tag: Tag) -> Result<()> {
        self.skip_field(tag, MOST_DEPTH)
    }

    fn skip_field(&mut self, tag: Tag, depth: u32) -> Result<()> {
        match tag {
            // A field's type is its truth, while an element has a byte for it.
            Tag::TRUE | Tag::FALSE => Ok(()),
            _ => self.skip_element(tag, depth),
        }
    }

    fn skip_element(&mut self, tag: Tag, depth: u32) -> Result<()> {
        let depth = depth.checked_sub(1).ok_or_else(damaged)?;
        match tag {
            Tag::TRUE | Tag::FALSE | Tag::BYTE => self.skip_bytes(1),
            Tag::I16 | Tag::I32 | Tag::I64 => self.unsigned().map(drop),
            Tag::DOUBLE => self.skip_bytes(8),
            Tag::UUID => self.skip_bytes(16),
            Tag::BINARY => self.unsigned().and_then(|len| self.skip_bytes(len)),
            Tag::LIST | Tag::SET => {
                let (len, element) = self.list()?;
                for _ in 0..len {
                    self.skip_element(element, depth)?;
                }
                Ok(())
            }
            Tag::MAP => {
                let len = self.unsigned()?;
                let tags = if len > 0 { self.byte()? } else { 0 };
                for _ in 0..len {
                    self.skip_element(Tag(tags >> 4), depth)?;
                    self.skip_element(Tag(tags & 15), depth)?;
                }
                Ok(())
            }
            Tag::STRUCT => self.fields(|thrift, _, tag| thrift.skip_field(tag, depth)),
            _ => Err(damaged()),
        }
    }

    fn skip_bytes(&mut self, mut len: u64) -> Result<()> {
        while len > 0 {
            let taken = len.min(self.reader.fill_buf()?.len() as u64);
            if taken == 0 {
                return Err(damaged());
            }
            self.reader.consume(taken as usize);
            self.rest.start += taken;
            len -= taken;
        }
        Ok(())
    }
}
