//! Whether two tensors of one checkpoint, have the same bytes.

use super::{Entry, Part, Store};
use crate::{
    Result,
    storage::{ReadAt, are_same_bytes, file_from},
};

impl Part<'_> {
    /// Tensors whose values cannot be read, such as described ones, count as different.
    pub fn has_same_values(&self, one: &Entry, other: &Entry) -> Result<bool> {
        let is_alike =
            one.dtype == other.dtype && one.shape == other.shape && one.encoding == other.encoding;
        if !is_alike {
            return Ok(false);
        }
        let (Some(left), Some(right)) = (self.fetch(one)?, self.fetch(other)?) else {
            return Ok(false);
        };
        let is_one_place = one.store == other.store && one.offset == other.offset;
        Ok(is_one_place || are_same_bytes(&left, &right, one.bytes())?)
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
            Some(Store::Spool(spool, start)) => {
                let start = start + entry.offset;
                Ok(Some(Box::new(move |offset, into| spool.read_at(start + offset, into))))
            }
            _ => Ok(None),
        }
    }
}
