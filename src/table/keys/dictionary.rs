//! The numbers of the keys that have been seen, within a limit on memory. Any thread may look keys up.

use std::{
    hash::BuildHasher,
    sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, atomic::Ordering::Relaxed},
};

use aggplan_aggregators::internal::prefetch;
use foldhash::quality::RandomState;

use super::{Key, KeyForm, KeyList, hash_table::HashTable};
use crate::table::{Batch, Strings};

/// The label of a key that a dictionary does not have.
pub(crate) const UNKNOWN: i32 = -1;
/// A label and a length, before each key of the entries.
const HEAD_BYTES: usize = 8;
/// An entry starts at a multiple of this, so that an i32 reaches 8 GiB of them.
const ALIGNMENT: usize = 4;
const MOST_ENTRY_BYTES: usize = ALIGNMENT * i32::MAX as usize;
const KEYS_AT_ONCE: usize = 64;
/// A thread that has new keys to add waits for no more lookups than these.
const KEYS_UNDER_ONE_LOCK: usize = 1024;

/// Labels count from 0, in the order in which keys were added.
pub(crate) struct Dictionary {
    /// The label of each key that is one integer.
    integers: HashTable,
    /// For the hash of any other key, its place in `entries`. Of two with one hash, the later takes the next number.
    places: HashTable,
    hasher: RandomState,
    /// Those keys in their composed form.
    entries: Vec<u8>,
    len: i32,
    room: usize,
}

impl Dictionary {
    /// It takes one key of any size, and more while they fit in `room` bytes.
    pub fn new(room: u64) -> Self {
        Self {
            integers: HashTable::default(),
            places: HashTable::default(),
            hasher: RandomState::default(),
            entries: Vec::new(),
            len: 0,
            room: room as usize,
        }
    }

    pub fn bytes(&self) -> u64 {
        (self.integers.bytes() + self.places.bytes() + self.entries.capacity()) as u64
    }

    fn free_bytes(&self) -> usize {
        self.room.saturating_sub(self.bytes() as usize)
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> i64 {
        self.hasher.hash_one(key) as i64
    }

    /// The label at a place of the entries, if this key is there.
    #[inline]
    fn label_at(&self, place: i32, key: &[u8]) -> Option<i32> {
        let entry = &self.entries[usize::try_from(place).ok()? * ALIGNMENT..];
        let (head, rest) = entry.split_at(HEAD_BYTES);
        let [label, len]: [i32; 2] = bytemuck::pod_read_unaligned(head);
        (rest[..len as usize] == *key).then_some(label)
    }

    /// The label of a composed key, or else the hash under which it is to be added.
    fn search(&self, key: &[u8]) -> Result<i32, i64> {
        let mut hash = self.hash(key);
        while let place @ 0.. = self.places.get(hash) {
            if let Some(label) = self.label_at(place, key) {
                return Ok(label);
            }
            hash = hash.wrapping_add(1);
        }
        Err(hash)
    }

    /// The label of a key, or [`UNKNOWN`].
    #[inline]
    pub fn find(&self, key: Key<'_>) -> i32 {
        match key {
            Key::Integer(integer) => self.integers.get(integer),
            Key::Joined(written) => {
                self.search(key.composed().as_deref().unwrap_or(written)).unwrap_or(UNKNOWN)
            }
        }
    }

    /// Asks for the place of a key that is to be found or added soon.
    #[inline]
    pub fn prefetch(&self, key: Key<'_>) {
        match key {
            Key::Integer(integer) => self.integers.prefetch(integer),
            Key::Joined(written) => self.places.prefetch(self.hash(written)),
        }
    }

    /// Gives the next label to a key that it does not have, unless it is full.
    #[inline]
    pub fn add(&mut self, key: Key<'_>) -> Option<i32> {
        let label = self.len;
        match key {
            Key::Integer(integer) => {
                self.integers.reserve_one(self.free_bytes()).then_some(())?;
                self.integers.insert(integer, label);
            }
            Key::Joined(written) => self.add_entry(key.composed().as_deref().unwrap_or(written))?,
        }
        self.len += 1;
        Some(label)
    }

    fn add_entry(&mut self, key: &[u8]) -> Option<()> {
        let start = self.entries.len();
        let end = (start + HEAD_BYTES + key.len()).next_multiple_of(ALIGNMENT);
        self.places.reserve_one(self.free_bytes()).then_some(())?;
        if end > self.entries.capacity() {
            let capacity = (2 * end).min(self.free_bytes()).min(MOST_ENTRY_BYTES);
            if capacity < end + end / 4 && self.len > 0 {
                return None;
            }
            self.entries.try_reserve_exact(capacity.max(end) - start).ok()?;
        }
        let hash = self.search(key).expect_err("the key is new");
        self.places.insert(hash, (start / ALIGNMENT) as i32);
        self.entries.extend_from_slice(bytemuck::bytes_of(&[self.len, key.len() as i32]));
        self.entries.extend_from_slice(key);
        self.entries.resize(end, 0);
        Some(())
    }

    /// Finds the label of each key from the row `first` on.
    fn find_all(&self, keys: &KeyForm, first: usize, labels: &mut [i32]) {
        let rows = first..first + labels.len();
        match keys {
            KeyForm::Integers(keys) => self.integers.get_all(&keys[rows], labels),
            KeyForm::Coded { codes, list } => self.find_coded(&codes[rows], list, labels),
            KeyForm::Joined(keys) => {
                for (first, labels) in
                    rows.step_by(KEYS_AT_ONCE).zip(labels.chunks_mut(KEYS_AT_ONCE))
                {
                    self.find_joined(keys, first, labels);
                }
            }
        }
    }

    /// Each key of the list is looked up only until it is known.
    fn find_coded(&self, codes: &[u32], list: &KeyList, labels: &mut [i32]) {
        for (label, &code) in labels.iter_mut().zip(codes) {
            let known = &list.labels[code as usize];
            *label = known.load(Relaxed);
            if *label == UNKNOWN {
                *label = self.find(Key::of(list.keys.get(code as usize)));
                known.fetch_max(*label, Relaxed);
            }
        }
    }

    /// It takes all keys through one step before the next, so that their waits for memory overlap.
    fn find_joined(&self, keys: &Strings, first: usize, labels: &mut [i32]) {
        let mut hashes = [0; KEYS_AT_ONCE];
        let hashes = &mut hashes[..labels.len()];
        for (row, hash) in (first..).zip(&mut *hashes) {
            *hash = self.hash(keys.get(row));
        }
        let places = &mut *labels;
        self.places.get_all(hashes, places);
        for &place in &*places {
            prefetch(&self.entries, place.max(0) as usize * ALIGNMENT);
        }
        for (row, label) in (first..).zip(labels) {
            let key = keys.get(row);
            *label = self.label_at(*label, key).unwrap_or_else(|| self.find(Key::of(key)));
        }
    }
}

/// A dictionary in which threads look keys up while one of them adds others.
pub(crate) struct SharedDictionary(RwLock<Dictionary>);

impl SharedDictionary {
    pub fn new(room: u64) -> Arc<Self> {
        Arc::new(Self(Dictionary::new(room).into()))
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Dictionary> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bytes(&self) -> u64 {
        self.0.read().unwrap_or_else(PoisonError::into_inner).bytes()
    }

    /// Frees all its keys.
    pub fn clear(&self) {
        *self.write() = Dictionary::new(0);
    }

    /// Gives a batch the labels that are known so far.
    pub fn look_up(&self, batch: &mut Batch) {
        batch.labels = vec![UNKNOWN; batch.keys.form.len()];
        for (at, labels) in batch.labels.chunks_mut(KEYS_UNDER_ONE_LOCK).enumerate() {
            let dictionary = self.0.read().unwrap_or_else(PoisonError::into_inner);
            dictionary.find_all(&batch.keys.form, at * KEYS_UNDER_ONE_LOCK, labels);
        }
    }
}
