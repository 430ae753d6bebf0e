//! The groups that a reading has met so far, in order of first appearance.

use std::{path::Path, sync::Arc};

use super::Keys;
use crate::{
    Result,
    error::{invalid, require},
    storage::Spool,
    table::{Key, KeyType, NULL_KEY},
};

const MOST_GROUPS: i32 = 1 << 30;

pub(super) struct Groups {
    names: Arc<[String]>,
    pub types: Vec<Option<KeyType>>,
    /// The key of each, as it was first written.
    texts: Spool,
    count: i32,
    has_null: bool,
    key: Vec<u8>,
}

impl Groups {
    /// `names` are those of a key's fields. The keys stay in memory up to `room` bytes.
    pub fn new(names: Arc<[String]>, room: u64, folder: &Path) -> Self {
        Self {
            types: vec![None; names.len()],
            names,
            texts: Spool::new(room, folder),
            count: 0,
            has_null: false,
            key: Vec::new(),
        }
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    /// Takes in the types that the fields of some keys have.
    pub fn note_types(&mut self, types: &[Option<KeyType>]) -> Result<()> {
        for ((known, &own), name) in self.types.iter_mut().zip(types).zip(&*self.names) {
            let Some(own) = own else { continue };
            let both = known.map_or(Some(own), |known| known.with(own));
            *known = Some(both.ok_or_else(|| {
                invalid!("the column {name:?} has keys of several types").with_column(name)
            })?);
        }
        Ok(())
    }

    /// Returns the label of the new group.
    #[inline]
    pub fn push(&mut self, key: Key<'_>) -> Result<i32> {
        require!(self.count < MOST_GROUPS, "there are more than 2^30 groups");
        self.key.clear();
        key.write(&mut self.key);
        self.has_null |= matches!(key, Key::Joined(fields) if fields.contains(&NULL_KEY[0]));
        self.texts.append_string(&self.key)?;
        self.count += 1;
        Ok(self.count - 1)
    }

    pub fn finish(self) -> Result<Keys> {
        Ok(Keys {
            texts: self.texts.sealed()?,
            names: self.names,
            types: self.types.into_iter().map(|it| it.unwrap_or(KeyType::Text)).collect(),
            count: self.count as u64,
            has_null: self.has_null,
        })
    }
}
