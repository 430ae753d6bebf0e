//! Numbers keys in order of first appearance, in bounded memory.
//!
//! Once the dictionary is full, a key that it does not have is put off. Those are numbered in further
//! rounds, each with an empty dictionary. They all first appear after those that it had.

use std::{
    hash::BuildHasher,
    path::{Path, PathBuf},
    sync::Arc,
};

use aggplan_aggregators::Tile;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Keys;
use crate::{
    DType, Result,
    coordinator::Session,
    error::require,
    storage::{Spool, refused_memory},
    table::{Batch, NULL_KEY, Strings},
    tensors::{Reader, Selection},
};

/// Stands in the stored labels for a key that waits for a further round.
const PUT_OFF: i32 = -1;
const MOST_GROUPS: i32 = 1 << 30;
const LABELS_AT_ONCE: usize = 4096;
/// A label and a length, before each key of the dictionary.
const HEAD_BYTES: usize = 8;

pub(crate) struct Numberer {
    hasher: RandomState,
    /// The places of the keys in `entries`, which never grows.
    table: HashTable<u32>,
    entries: Vec<u8>,
    most_keys: usize,
    /// For each small integer, one more than its label if that is known, which spares a search.
    small: Vec<i32>,
    /// Whether no key will come as text, so that a small one needs no entry in the table.
    has_only_integers: bool,
    count: i32,
    has_null: bool,
    labels: Spool,
    texts: Spool,
    put_off: Spool,
    folder: PathBuf,
}

struct KnownKey<'e> {
    label: i32,
    key: &'e [u8],
}

#[inline]
fn entry(entries: &[u8], at: u32) -> KnownKey<'_> {
    let (head, rest) = entries[at as usize..].split_at(HEAD_BYTES);
    let [label, len]: [i32; 2] = bytemuck::pod_read_unaligned(head);
    KnownKey { label, key: &rest[..len as usize] }
}

/// The key in Unicode's composed form, NFC, unless it has that form.
fn composed(key: &[u8]) -> Option<Vec<u8>> {
    if key.is_ascii() || key.utf8_chunks().all(|chunk| is_nfc(chunk.valid())) {
        return None;
    }
    let mut composed = Vec::with_capacity(key.len());
    // The bytes that are no UTF-8 are the separators of fields, and nulls.
    for chunk in key.utf8_chunks() {
        composed.extend(chunk.valid().nfc().collect::<String>().into_bytes());
        composed.extend(chunk.invalid());
    }
    Some(composed)
}

/// The values of a column of i32 or i64.
fn integers(column: &Tile<'_>) -> Vec<i64> {
    match column.reshaped(1, column.rows()) {
        Some(flat) if flat.dtype() == DType::I32 => {
            flat.row::<i32>(0).iter().map(|&key| key.into()).collect()
        }
        _ => (0..column.rows()).filter_map(|row| Some(column.integer(row, 0)? as i64)).collect(),
    }
}

/// The values of a column as keys. With `texts` they are positions there, and any other is null.
fn key_texts(column: &Tile<'_>, texts: Option<&[String]>) -> Strings {
    let mut keys = Strings::default();
    for row in 0..column.rows() {
        match (column.integer(row, 0), texts) {
            (Some(code), Some(texts)) => {
                let text = usize::try_from(code).ok().and_then(|code| texts.get(code));
                keys.bytes.extend_from_slice(text.map_or(NULL_KEY, String::as_bytes));
            }
            (Some(integer), None) => keys.write_integer(integer),
            (None, _) => keys.write_number(column.float(row, 0)),
        }
        keys.close();
    }
    keys
}

impl Numberer {
    /// What it holds beside its room.
    pub const BUFFER_BYTES: u64 = 5 * Spool::BUFFER_BYTES;

    /// It keeps the labels of so many rows in memory, and has `room` bytes for keys.
    pub fn new(rows: u64, room: u64, folder: &Path) -> Result<Self> {
        let eighth = (room / 8).min(1 << 30) as usize;
        let mut entries = Vec::new();
        entries.try_reserve_exact(3 * eighth).map_err(|_| refused_memory(room))?;
        Ok(Self {
            hasher: RandomState::default(),
            table: HashTable::new(),
            entries,
            // A bucket has 5 bytes, there are 2^n of them, 7 in 8 are used, and growing holds half as many again.
            most_keys: (1 << (3 * eighth / 8).max(8).ilog2()) / 8 * 7,
            small: bytemuck::try_zeroed_vec(eighth / 4).map_err(|()| refused_memory(room))?,
            has_only_integers: false,
            count: 0,
            has_null: false,
            labels: Spool::new(4 * rows, folder),
            texts: Spool::new(eighth as u64, folder),
            put_off: Spool::new(0, folder),
            folder: folder.into(),
        })
    }

    #[inline]
    fn find(&self, hash: u64, key: &[u8]) -> Option<i32> {
        let at = self.table.find(hash, |&at| entry(&self.entries, at).key == key)?;
        Some(entry(&self.entries, *at).label)
    }

    #[inline]
    fn of_text(&mut self, key: &[u8]) -> Result<i32> {
        let hash = self.hasher.hash_one(key);
        match self.find(hash, key) {
            Some(label) => Ok(label),
            None => self.of_unknown_text(hash, key),
        }
    }

    /// The dictionary has only composed keys, so just a key that it lacks can need composing.
    fn of_unknown_text(&mut self, hash: u64, written: &[u8]) -> Result<i32> {
        let Some(key) = composed(written) else { return self.add(hash, written, written) };
        let hash = self.hasher.hash_one(&key[..]);
        match self.find(hash, &key) {
            Some(label) => Ok(label),
            None => self.add(hash, &key, written),
        }
    }

    /// A group shows its key as it was first `written`.
    fn add(&mut self, hash: u64, key: &[u8], written: &[u8]) -> Result<i32> {
        let Self { hasher, table, entries, .. } = self;
        let is_full = table.len() == self.most_keys
            || entries.len() + HEAD_BYTES + key.len() > entries.capacity();
        if self.put_off.len() > 0 || is_full && !table.is_empty() {
            self.put_off.append_string(written)?;
            return Ok(PUT_OFF);
        }

        table.insert_unique(hash, entries.len() as u32, |&at| {
            hasher.hash_one(entry(entries, at).key)
        });
        entries.extend_from_slice(bytemuck::bytes_of(&[self.count, key.len() as i32]));
        entries.extend_from_slice(key);
        self.new_group(written)
    }

    fn new_group(&mut self, key: &[u8]) -> Result<i32> {
        require!(self.count < MOST_GROUPS, "there are more than 2^30 groups");
        self.count += 1;
        self.has_null |= key.contains(&NULL_KEY[0]);
        self.texts.append_string(key)?;
        Ok(self.count - 1)
    }

    fn of_integers(&mut self, keys: &[i64], labels: &mut [i32]) -> Result<()> {
        // In a loop of their own, many of these reads are under way at once.
        let known =
            |key: i64, small: &[i32]| small.get(key as usize).map_or(PUT_OFF, |known| known - 1);
        let small = &self.small[..];
        // It is negative if any label is, which takes no branch for each.
        let mut signs = 0;
        for (label, &key) in labels.iter_mut().zip(keys) {
            *label = known(key, small);
            signs |= *label;
        }
        if signs >= 0 {
            return Ok(());
        }
        for (label, &key) in labels.iter_mut().zip(keys).filter(|(label, _)| **label == PUT_OFF) {
            *label = known(key, &self.small);
            if *label == PUT_OFF {
                let is_new = (key as usize) < self.small.len()
                    && self.has_only_integers
                    && self.put_off.len() == 0;
                let mut digits = itoa::Buffer::new();
                let text = digits.format(key).as_bytes();
                *label = if is_new { self.new_group(text) } else { self.of_text(text) }?;
                if let Some(known) = self.small.get_mut(key as usize) {
                    *known = *label + 1;
                }
            }
        }
        Ok(())
    }

    /// A row that is left out makes no group.
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let mut labels = vec![0; batch.rows];
        for rows in batch.stretches() {
            match batch.integer_keys.get(rows.clone()) {
                Some(keys) => self.of_integers(keys, &mut labels[rows])?,
                None => {
                    for row in rows {
                        labels[row] = self.of_text(batch.keys.get(row))?;
                    }
                }
            }
        }
        self.labels.append(bytemuck::cast_slice(&labels))
    }

    /// Takes the numbers of an array as keys, or the texts that they stand for.
    pub fn push_array(
        &mut self,
        session: &Session<'_>,
        reader: Reader<'_>,
        kept: &Selection,
    ) -> Result<()> {
        let texts = reader.view.parts[0].key_texts.clone();
        let leaves_out_rows = kept.left_out_count() > 0;
        self.has_only_integers =
            texts.is_none() && matches!(reader.view.dtypes[0], DType::I64 | DType::I32);
        let mut labels = vec![0; LABELS_AT_ONCE];
        reader.scan(0, LABELS_AT_ONCE as u64, |first, _, tile| {
            let rows = tile.rows();
            session.advance(rows as u64)?;
            if self.has_only_integers
                && !leaves_out_rows
                && tile.dtype() == DType::I64
                && let Some(keys) = tile.reshaped(1, rows)
            {
                self.of_integers(keys.row(0), &mut labels[..rows])?;
                return self.labels.append(bytemuck::cast_slice(&labels[..rows]));
            }
            let mut batch = Batch { rows, ..Batch::default() };
            if self.has_only_integers {
                batch.integer_keys = integers(tile);
            } else {
                batch.keys = key_texts(tile, texts.as_deref());
            }
            if leaves_out_rows {
                let is_left_out = |row: &usize| kept.is_left_out(first + *row as u64);
                batch.left_out = (0..rows).filter(is_left_out).collect();
            }
            self.push(&batch)
        })
    }

    pub fn finish(mut self, session: &Session<'_>, names: Arc<[String]>) -> Result<Keys> {
        let mut key = Vec::new();
        let mut labels = Vec::new();
        while self.put_off.len() > 0 {
            let put_off =
                std::mem::replace(&mut self.put_off, Spool::new(0, &self.folder)).sealed()?;
            let mut keys = put_off.reader();
            self.table.clear();
            self.entries.clear();
            self.labels.flush()?;
            for offset in (0..self.labels.len()).step_by(4 * LABELS_AT_ONCE) {
                session.go_on()?;
                labels.resize(LABELS_AT_ONCE.min((self.labels.len() - offset) as usize / 4), 0);
                self.labels.read_at(offset, bytemuck::cast_slice_mut(&mut labels))?;
                for label in labels.iter_mut().filter(|label| **label == PUT_OFF) {
                    keys.string(&mut key)?;
                    *label = self.of_text(&key)?;
                }
                self.labels.write_at(offset, bytemuck::cast_slice(&labels))?;
            }
        }
        Ok(Keys {
            labels: self.labels.sealed()?,
            texts: self.texts.sealed()?,
            names,
            count: self.count as u64,
            has_null: self.has_null,
        })
    }
}
