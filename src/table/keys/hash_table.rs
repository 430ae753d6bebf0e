//! A map from 64 bits to a number that is not negative, made to find many keys at once.
//!
//! A bucket is one line of the cache, and is searched without a branch. So the processor waits for
//! many buckets at a time, which a general map does not let it do.

use std::hash::BuildHasher;

use aggplan_aggregators::internal::{prefer_large_pages, prefetch};
use foldhash::quality::RandomState;

const SLOTS: usize = 5;
/// With more on average, too many keys overflow into the next bucket.
const MOST_KEYS_OF_A_BUCKET: usize = 3;
const LEAST_BUCKETS: usize = 16;
/// The keys whose buckets are asked for before the first of them is searched.
const KEYS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    keys: [i64; SLOTS],
    /// One more than each value, so that an empty slot gives nothing.
    values: [i32; SLOTS],
    len: u32,
}

impl Bucket {
    /// The value of a key, or else -1.
    #[inline(always)]
    fn get(&self, key: i64) -> i32 {
        let slots = self.keys.iter().zip(&self.values);
        slots.fold(0, |found, (&known, &value)| found | value & -i32::from(known == key)) - 1
    }
}

#[derive(Default)]
pub(super) struct HashTable {
    hasher: RandomState,
    buckets: Vec<Bucket>,
    len: usize,
}

impl HashTable {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    #[inline(always)]
    fn home(&self, key: i64) -> usize {
        ((u128::from(self.hasher.hash_one(key)) * self.buckets.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// The value of a key, or else -1.
    #[inline]
    pub fn get(&self, key: i64) -> i32 {
        self.get_from(self.home(key), key)
    }

    #[inline(always)]
    fn get_from(&self, mut at: usize, key: i64) -> i32 {
        while let Some(bucket) = self.buckets.get(at) {
            let value = bucket.get(key);
            if value >= 0 || (bucket.len as usize) < SLOTS {
                return value;
            }
            at = self.after(at);
        }
        -1
    }

    pub fn get_all(&self, keys: &[i64], values: &mut [i32]) {
        let mut homes = [0; KEYS_AT_ONCE];
        for (keys, values) in keys.chunks(KEYS_AT_ONCE).zip(values.chunks_mut(KEYS_AT_ONCE)) {
            for (home, &key) in homes.iter_mut().zip(keys) {
                *home = self.home(key);
                prefetch(&self.buckets, *home);
            }
            for ((value, &key), &home) in values.iter_mut().zip(keys).zip(&homes) {
                *value = self.get_from(home, key);
            }
        }
    }

    /// Asks for the bucket of a key that is needed soon.
    #[inline]
    pub fn prefetch(&self, key: i64) {
        prefetch(&self.buckets, self.home(key));
    }

    /// Makes sure that one more key fits, with at most `free` bytes beside its own. Returns whether it does.
    #[inline]
    pub fn reserve_one(&mut self, free: usize) -> bool {
        self.len < MOST_KEYS_OF_A_BUCKET * self.buckets.len() || self.grow(free)
    }

    fn grow(&mut self, free: usize) -> bool {
        let old = self.buckets.len();
        let count = (2 * old).min(free / size_of::<Bucket>()).max(LEAST_BUCKETS);
        let mut buckets = Vec::new();
        if count < old + old / 4 || buckets.try_reserve_exact(count).is_err() {
            return false;
        }
        prefer_large_pages(&mut buckets);
        buckets.resize(count, Bucket::default());
        self.len = 0;
        // Buckets are in the order of their hashes, so this writes the new ones in order too.
        for bucket in std::mem::replace(&mut self.buckets, buckets) {
            for slot in 0..bucket.len as usize {
                self.insert(bucket.keys[slot], bucket.values[slot] - 1);
            }
        }
        true
    }

    /// The key is new, and there is [room](Self::reserve_one) for it.
    #[inline]
    pub fn insert(&mut self, key: i64, value: i32) {
        let mut at = self.home(key);
        while self.buckets[at].len as usize == SLOTS {
            at = self.after(at);
        }
        let bucket = &mut self.buckets[at];
        bucket.keys[bucket.len as usize] = key;
        bucket.values[bucket.len as usize] = value + 1;
        bucket.len += 1;
        self.len += 1;
    }
}
