//! Whether two tensors of one checkpoint have the same bytes.

use std::cell::RefCell;

use aggplan_aggregators::Buffer;

use super::{Entry, Part, Store, decoder::copy_stored};
use crate::{
    Result,
    storage::{ReadAt, are_same_bytes, file_from},
};

impl Part<'_> {
    /// Tensors whose values cannot be read, such as described ones, count as different.
    pub fn has_same_values(&self, one: &Entry, other: &Entry) -> Result<bool> {
        if one.low_rank.is_some() || other.low_rank.is_some() {
            return Ok(one.low_rank == other.low_rank && self.is_same_tensor(one, self, other));
        }
        let is_alike = one.dtype == other.dtype
            && one.shape == other.shape
            && one.encoding.values == other.encoding.values
            && one.encoding.is_column_major() == other.encoding.is_column_major();
        if !is_alike || !self.has_same_scales(one, other)? {
            return Ok(false);
        }
        let (Some(left), Some(right)) = (self.fetch(one)?, self.fetch(other)?) else {
            return Ok(false);
        };
        if one.store == other.store && one.offset == other.offset && one.encoding == other.encoding
        {
            return Ok(true);
        }
        are_same_bytes(&without_strides(one, left), &without_strides(other, right), one.bytes())
    }

    /// Whether one of its entries and one of another part are the very same stored values.
    pub fn is_same_tensor(&self, own: &Entry, part: &Part<'_>, other: &Entry) -> bool {
        let stores = self.stores().get(own.store).zip(part.stores().get(other.store));
        stores.is_some_and(|(one, other)| one.is_same(other))
            && own.offset == other.offset
            && own.shape == other.shape
            && own.encoding == other.encoding
            && own.low_rank == other.low_rank
            && own.tail.as_ref().map(|it| it.start) == other.tail.as_ref().map(|it| it.start)
    }

    fn has_same_scales(&self, one: &Entry, other: &Entry) -> Result<bool> {
        match (&one.scales, &other.scales) {
            (None, None) => Ok(true),
            (Some(left), Some(right)) if left.axes == right.axes => {
                self.has_same_values(&left.tensor(one), &right.tensor(other))
            }
            _ => Ok(false),
        }
    }

    fn fetch(&self, entry: &Entry) -> Result<Option<ReadAt<'_>>> {
        if entry.dtype == crate::DType::String {
            return Ok(None);
        }
        if let Some(bytes) = self.slice(entry) {
            return Ok(Some(Box::new(move |offset, into| {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            })));
        }
        match self.stores().get(entry.store) {
            Some(Store::File(file, start)) => file_from(file, start + entry.offset).map(Some),
            Some(Store::Ranged(file, start)) => {
                let start = start + entry.offset;
                Ok(Some(Box::new(move |offset, into| file.read(start + offset, into))))
            }
            Some(Store::Spool(spool, start)) => {
                let start = start + entry.offset;
                Ok(Some(Box::new(move |offset, into| spool.read_at(start + offset, into))))
            }
            _ => Ok(None),
        }
    }
}

/// The stored values of an entry, as if they lay side by side.
fn without_strides<'e>(entry: &'e Entry, stored: ReadAt<'e>) -> ReadAt<'e> {
    let conversion = RefCell::new(Buffer::default());
    Box::new(move |offset, into| {
        let start = offset / entry.stored_size() as u64;
        let mut fetch = |_, offset, into: &mut [u8]| stored(offset - entry.offset, into);
        copy_stored(entry, start, into, &mut fetch, &mut conversion.borrow_mut())
    })
}
