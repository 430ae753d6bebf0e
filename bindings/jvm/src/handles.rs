//! What Java holds by number, so that no call in any order can reach freed memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub struct Handles<T>(Mutex<Table<T>>);

struct Table<T> {
    /// The last that was given out. None is 0.
    last_number: i64,
    by_number: BTreeMap<i64, Arc<T>>,
}

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Table { last_number: 0, by_number: BTreeMap::new() }))
    }

    fn table(&self) -> MutexGuard<'_, Table<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, value: T) -> i64 {
        let table = &mut *self.table();
        table.last_number += 1;
        table.by_number.insert(table.last_number, value.into());
        table.last_number
    }

    pub fn get(&self, number: i64) -> Option<Arc<T>> {
        self.table().by_number.get(&number).cloned()
    }

    pub fn remove(&self, number: i64) -> Option<Arc<T>> {
        self.table().by_number.remove(&number)
    }
}
