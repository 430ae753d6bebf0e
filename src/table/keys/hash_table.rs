//! A map from 64 bits to a number that is not negative, made to find many keys at once.
//!
//! It probes linearly, but takes all keys one step before any takes the next. No branch then depends on a
//! key, and the processor waits for many slots at a time, which a general map does not let it do.

use std::hash::BuildHasher;

use aggplan_aggregators::internal::{prefer_large_pages, prefetch};
use foldhash::quality::RandomState;

const LEAST_SLOTS: usize = 64;
/// A table of fewer slots stays in the caches. It is kept sparse, so that few keys need a second step.
const CACHED_SLOTS: usize = 1 << 14;
const KEYS_AT_ONCE: usize = 512;
/// The slot of a key is asked for this many keys ahead.
const KEYS_AHEAD: usize = 24;
/// Odd numbers with irregular bits: 2^64 times the fractions of the golden ratio and of the root of 3.
const MULTIPLIERS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xbb67_ae85_84ca_a73b];

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    key: i64,
    /// One more than its value, so that an empty slot gives -1.
    value: i32,
}

pub(super) struct HashTable {
    /// It is random, so that no input has keys that always collide.
    seed: u64,
    slots: Vec<Slot>,
    len: usize,
    /// It tries to grow once it has so many keys.
    most: usize,
}

impl Default for HashTable {
    fn default() -> Self {
        Self { seed: RandomState::default().hash_one(0), slots: Vec::new(), len: 0, most: 0 }
    }
}

impl HashTable {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// The first slot that a key may be in. There are fewer than 2^32.
    #[inline(always)]
    fn home(&self, key: i64) -> usize {
        let product = u128::from(key as u64 ^ self.seed) * u128::from(MULTIPLIERS[0]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(MULTIPLIERS[1]);
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// The value of a key, or else -1.
    #[inline]
    pub fn get(&self, key: i64) -> i32 {
        let mut at = self.home(key);
        while let Some(&slot) = self.slots.get(at) {
            if !slot.is_of_another(key) {
                return slot.value - 1;
            }
            at = self.after(at);
        }
        -1
    }

    pub fn get_all(&self, keys: &[i64], values: &mut [i32]) {
        if self.slots.is_empty() {
            return values.fill(-1);
        }
        for (keys, values) in keys.chunks(KEYS_AT_ONCE).zip(values.chunks_mut(KEYS_AT_ONCE)) {
            self.get_some(keys, values);
        }
    }

    fn get_some(&self, keys: &[i64], values: &mut [i32]) {
        let slots = &self.slots[..];
        let is_far = slots.len() > CACHED_SLOTS;
        let mut places = [0u32; KEYS_AT_ONCE + KEYS_AHEAD];
        for (place, &key) in places.iter_mut().zip(keys) {
            *place = self.home(key) as u32;
        }
        if is_far {
            places[..KEYS_AHEAD].iter().for_each(|&place| prefetch(slots, place as usize));
        }
        let words = keys.chunks(u64::BITS as usize).zip(values.chunks_mut(u64::BITS as usize));
        for (first, (keys, values)) in (0..).step_by(u64::BITS as usize).zip(words) {
            let places = &mut places[first..][..keys.len() + KEYS_AHEAD];
            // A bit for each key that has met another in its slot. With a list of those, each load would
            // wait for the place of the store before it, where stores are not bypassed.
            let mut open = 0u64;
            for (row, (&key, value)) in keys.iter().zip(&mut *values).enumerate() {
                if is_far {
                    // The next slots are often in the next line.
                    prefetch(slots, places[row + KEYS_AHEAD] as usize);
                    prefetch(slots, places[row + KEYS_AHEAD] as usize + 2);
                }
                let slot = slots[places[row] as usize];
                *value = slot.value - 1;
                open |= u64::from(slot.is_of_another(key)) << row;
            }
            while open != 0 {
                open = self.step(open, keys, places, values);
            }
        }
    }

    /// Takes the keys of these bits to their next slots, and returns those that must go on.
    #[inline(always)]
    fn step(&self, mut open: u64, keys: &[i64], places: &mut [u32], values: &mut [i32]) -> u64 {
        let mut still_open = 0;
        while open != 0 {
            let row = open.trailing_zeros() as usize;
            open &= open - 1;
            let place = self.after(places[row] as usize);
            let slot = self.slots[place];
            places[row] = place as u32;
            values[row] = slot.value - 1;
            still_open |= u64::from(slot.is_of_another(keys[row])) << row;
        }
        still_open
    }

    /// Asks for the slot of a key that is needed soon.
    #[inline]
    pub fn prefetch(&self, key: i64) {
        prefetch(&self.slots, self.home(key));
    }

    /// Makes sure that one more key fits, with at most `free` bytes beside its own. Returns whether it does.
    #[inline]
    pub fn reserve_one(&mut self, free: usize) -> bool {
        self.len < self.most || self.grow(free)
    }

    fn grow(&mut self, free: usize) -> bool {
        let old = self.slots.len();
        let count = (2 * old).min(free / size_of::<Slot>()).clamp(LEAST_SLOTS, u32::MAX as usize);
        let mut slots = Vec::new();
        if count < old + old / 4 || slots.try_reserve_exact(count).is_err() {
            // A full table is slow, but less so than keys that are put off.
            self.most = old / 4 * 3;
            return self.len < self.most;
        }
        prefer_large_pages(&mut slots);
        slots.resize(count, Slot::default());
        self.len = 0;
        // Slots are about in the order of their hashes, so this writes the new ones in order too.
        for slot in std::mem::replace(&mut self.slots, slots) {
            if slot.value != 0 {
                self.insert(slot.key, slot.value - 1);
            }
        }
        self.most = if count < CACHED_SLOTS { count / 8 } else { count / 2 };
        self.len < self.most || self.grow(free.saturating_sub((count - old) * size_of::<Slot>()))
    }

    /// The key is new, and there is [room](Self::reserve_one) for it.
    #[inline]
    pub fn insert(&mut self, key: i64, value: i32) {
        let mut at = self.home(key);
        while self.slots[at].value != 0 {
            at = self.after(at);
        }
        self.slots[at] = Slot { key, value: value + 1 };
        self.len += 1;
    }
}

impl Slot {
    #[inline(always)]
    fn is_of_another(self, key: i64) -> bool {
        (self.key != key) & (self.value != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_it_has_and_nothing_else_in_any_room() {
        for room in [0, 5000, 100_000, usize::MAX] {
            let mut table = HashTable::default();
            let keys: Vec<i64> = (0..30_000).map(|number| number << 40).collect();
            let mut count = 0;
            while count < 20_000 && table.reserve_one(room.saturating_sub(table.bytes())) {
                table.insert(keys[count as usize], count);
                count += 1;
            }
            assert!(count > 0 && table.bytes() <= room.max(LEAST_SLOTS * size_of::<Slot>()));
            let mut values = vec![0; keys.len()];
            table.get_all(&keys, &mut values);
            for ((&key, &value), place) in keys.iter().zip(&values).zip(0..) {
                assert_eq!(value, if place < count { place } else { -1 });
                assert_eq!(table.get(key), value);
            }
        }
    }
}
