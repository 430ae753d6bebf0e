//! Values as they are stored without an encoding, in a page or a dictionary.

use bytes::{Buf, Bytes};
use parquet::{basic::Type, schema::types::ColumnDescriptor};

use super::{
    guard::{Result, damaged},
    meaning::{Meaning, of_int96},
};
use crate::table::cell::Cell;

#[derive(Clone)]
pub(super) struct Plain {
    rest: Bytes,
    pub physical: Type,
    pub meaning: Meaning,
    /// The bytes of each value, if they are arrays of one length.
    array_bytes: usize,
}

impl Plain {
    pub fn new(bytes: Bytes, column: &ColumnDescriptor, meaning: Meaning) -> Self {
        let array_bytes = column.type_length().max(0) as usize;
        Self { rest: bytes, physical: column.physical_type(), meaning, array_bytes }
    }

    fn take_bytes(&mut self, len: usize) -> Result<Bytes> {
        if len > self.rest.len() {
            return Err(damaged());
        }
        Ok(self.rest.split_to(len))
    }

    /// Lends the next `count` values of `N` bytes to `work`.
    #[inline(always)]
    pub fn with_words<const N: usize, R>(
        &mut self,
        count: usize,
        work: impl FnOnce(&[[u8; N]]) -> R,
    ) -> Result<R> {
        Ok(work(self.take_bytes(count * N)?.as_chunks().0))
    }

    #[inline(always)]
    fn each_word<const N: usize>(
        &mut self,
        count: usize,
        cell: impl Fn([u8; N]) -> Cell<'static>,
        mut take: impl FnMut(Cell<'_>),
    ) -> Result<()> {
        self.with_words(count, |words| {
            for &word in words {
                take(cell(word));
            }
        })
    }

    /// Each follows its length.
    #[inline(always)]
    fn each_string(&mut self, count: usize, mut take: impl FnMut(Cell<'_>)) -> Result<()> {
        let mut rest = &self.rest[..];
        for _ in 0..count {
            let (len, after) = rest.split_first_chunk().ok_or_else(damaged)?;
            rest = after;
            let string = rest.split_off(..u32::from_le_bytes(*len) as usize).ok_or_else(damaged)?;
            take(self.meaning.of_bytes(string));
        }
        self.rest.advance(self.rest.len() - rest.len());
        Ok(())
    }

    #[inline(always)]
    pub fn each(&mut self, count: usize, mut take: impl FnMut(Cell<'_>)) -> Result<()> {
        let meaning = self.meaning;
        match self.physical {
            Type::INT32 => self.each_word(count, |it| meaning.of_i32(i32::from_le_bytes(it)), take),
            Type::INT64 => self.each_word(count, |it| meaning.of_i64(i64::from_le_bytes(it)), take),
            Type::INT96 => {
                let cell =
                    |it: [u8; 12]| of_int96(bytemuck::cast::<_, [u32; 3]>(it).map(u32::from_le));
                self.each_word(count, cell, take)
            }
            Type::FLOAT => self.each_word(count, |it| Cell::Single(f32::from_le_bytes(it)), take),
            Type::DOUBLE => self.each_word(count, |it| Cell::Float(f64::from_le_bytes(it)), take),
            Type::BYTE_ARRAY => self.each_string(count, take),
            Type::FIXED_LEN_BYTE_ARRAY if self.array_bytes > 0 => {
                for array in self.take_bytes(count * self.array_bytes)?.chunks(self.array_bytes) {
                    take(meaning.of_bytes(array));
                }
                Ok(())
            }
            // Booleans are bits, which the library reads, and they have no dictionary.
            Type::FIXED_LEN_BYTE_ARRAY | Type::BOOLEAN => Err(damaged()),
        }
    }
}
