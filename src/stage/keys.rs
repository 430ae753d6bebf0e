//! Numbers keys in order of first appearance, in bounded memory.
//!
//! Once the dictionary is full, a key that it does not have is put off. Those are numbered in further
//! rounds, each with an empty dictionary. They all first appear after those that it had.

use std::{
    hash::BuildHasher,
    path::{Path, PathBuf},
    sync::Arc,
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use unicode_normalization::UnicodeNormalization;

use super::{Spool, spool::SpoolReader};
use crate::{
    Result,
    coordinator::Session,
    error::require,
    execute::refused_memory,
    source::{Reader, Selection},
    table::{Batch, FIELD_SEPARATOR},
};

const PUT_OFF: i32 = -1;
const MOST_GROUPS: i32 = 1 << 30;
/// What the search for keys that look alike may hold.
const COMPARED_BYTES: usize = 128 << 10;
const LABELS_AT_ONCE: usize = 4096;
/// A label and a length, before each key of the dictionary.
const HEAD_BYTES: usize = 8;

/// The group of each row, and the key of each group.
pub(crate) struct Keys {
    pub labels: Arc<Spool>,
    pub texts: Arc<Spool>,
    /// The names of a key's fields.
    pub names: Arc<[String]>,
    pub count: u64,
}

impl Keys {
    /// A warning, if two of the first keys look like one that was typed in two ways.
    pub fn look_alikes(&self) -> Result<Option<String>> {
        let (mut reader, mut seen, mut bytes) =
            (self.in_order(), std::collections::HashMap::new(), 0);
        for _ in 0..self.count {
            let fields = reader.next()?.map(String::from_utf8_lossy).collect::<Vec<_>>();
            let plain = fields
                .iter()
                .map(|field| field.nfkc().to_string().trim().trim_end_matches('.').to_lowercase())
                .collect::<Vec<_>>()
                .join("\0");
            let key = fields.join(", ");
            bytes += 2 * key.len() + 128;
            if let Some(other) = seen.insert(plain, key.clone()) {
                return Ok(Some(format!(
                    "the keys {other:?} and {key:?} are two groups, since keys are compared exactly"
                )));
            } else if bytes > COMPARED_BYTES {
                break;
            }
        }
        Ok(None)
    }

    pub fn in_order(&self) -> KeyReader<'_> {
        KeyReader(self.texts.reader(), Vec::new())
    }
}

pub(crate) struct KeyReader<'k>(SpoolReader<'k>, Vec<u8>);

impl KeyReader<'_> {
    /// The fields of the next group's key.
    pub fn next(&mut self) -> Result<impl Iterator<Item = &[u8]>> {
        self.0.string(&mut self.1).map(|()| self.1.split(|&byte| byte == FIELD_SEPARATOR))
    }
}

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
    labels: Spool,
    texts: Spool,
    put_off: Spool,
    folder: PathBuf,
}

fn entry(entries: &[u8], at: u32) -> (i32, &[u8]) {
    let (head, rest) = entries[at as usize..].split_at(HEAD_BYTES);
    let [label, len]: [i32; 2] = bytemuck::pod_read_unaligned(head);
    (label, &rest[..len as usize])
}

impl Numberer {
    /// What it holds beside its room.
    pub const BUFFER_BYTES: u64 = 5 * Spool::BUFFER_BYTES;

    /// It keeps the labels of so many rows in memory, and has `room` bytes for keys.
    pub fn new(rows: u64, room: u64, folder: &Path) -> Result<Self> {
        let (eighth, mut entries) = ((room / 8).min(1 << 30) as usize, Vec::new());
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
            labels: Spool::new(4 * rows, folder),
            texts: Spool::new(eighth as u64, folder),
            put_off: Spool::new(0, folder),
            folder: folder.into(),
        })
    }

    #[inline]
    fn of_text(&mut self, key: &[u8]) -> Result<i32> {
        let hash = self.hasher.hash_one(key);
        match self.table.find(hash, |&at| entry(&self.entries, at).1 == key) {
            Some(&at) => Ok(entry(&self.entries, at).0),
            None => self.add(hash, key),
        }
    }

    fn add(&mut self, hash: u64, key: &[u8]) -> Result<i32> {
        let Self { hasher, table, entries, .. } = self;
        let is_full = table.len() == self.most_keys
            || entries.len() + HEAD_BYTES + key.len() > entries.capacity();
        if self.put_off.len() > 0 || is_full && !table.is_empty() {
            return self.put_off.append_string(key).map(|()| PUT_OFF);
        }

        table
            .insert_unique(hash, entries.len() as u32, |&at| hasher.hash_one(entry(entries, at).1));
        entries.extend_from_slice(bytemuck::bytes_of(&[self.count, key.len() as i32]));
        entries.extend_from_slice(key);
        self.new_group(key)
    }

    fn new_group(&mut self, key: &[u8]) -> Result<i32> {
        require!(self.count < MOST_GROUPS, "there are more than 2^30 groups");
        self.count += 1;
        self.texts.append_string(key).map(|()| self.count - 1)
    }

    fn of_integers(&mut self, keys: &[i64], labels: &mut [i32]) -> Result<()> {
        // In a loop of their own, many of these reads are under way at once.
        let known =
            |key: i64, small: &[i32]| small.get(key as usize).map_or(PUT_OFF, |known| known - 1);
        let (small, mut signs) = (&self.small[..], 0);
        for (label, &key) in labels.iter_mut().zip(keys) {
            *label = known(key, small);
            signs |= *label;
        }
        if signs >= 0 {
            return Ok(());
        }
        for (label, &key) in labels.iter_mut().zip(keys).filter(|it| *it.0 == PUT_OFF) {
            *label = known(key, &self.small);
            if *label == PUT_OFF {
                let is_new = (key as usize) < self.small.len()
                    && self.has_only_integers
                    && self.put_off.len() == 0;
                let mut digits = itoa::Buffer::new();
                let text = digits.format(key).as_bytes();
                *label = if is_new { self.new_group(text) } else { self.of_text(text) }?;
                self.small.get_mut(key as usize).into_iter().for_each(|known| *known = *label + 1);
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

    /// Takes the numbers of an array as keys.
    pub fn push_array(
        &mut self,
        session: &Session<'_>,
        reader: Reader<'_>,
        kept: &Selection,
    ) -> Result<()> {
        self.has_only_integers =
            matches!(reader.view.dtypes[0], crate::DType::I64 | crate::DType::I32);
        let mut labels = vec![0; LABELS_AT_ONCE];
        reader.scan(0, LABELS_AT_ONCE as u64, |first, _, tile| {
            let (flat, labels) = (tile.reshaped(1, tile.rows()), &mut labels[..tile.rows()]);
            session.advance(tile.rows() as u64)?;
            if let Some(keys) =
                flat.filter(|it| it.dtype() == crate::DType::I64 && kept.left_out_count() == 0)
            {
                self.of_integers(keys.row(0), labels)?;
                return self.labels.append(bytemuck::cast_slice(labels));
            }
            let (rows, mut batch) =
                (0..tile.rows(), Batch { rows: tile.rows(), ..Batch::default() });
            match flat.map(|flat| (flat.dtype(), flat)) {
                Some((crate::DType::I32, flat)) => {
                    batch.integer_keys.extend(flat.row::<i32>(0).iter().map(|&key| i64::from(key)))
                }
                _ if self.has_only_integers => batch
                    .integer_keys
                    .extend(rows.clone().filter_map(|row| Some(tile.integer(row, 0)? as i64))),
                _ => {
                    for row in rows.clone() {
                        match tile.integer(row, 0) {
                            Some(integer) => batch.keys.write_integer(integer),
                            None => batch.keys.write_number(tile.float(row, 0)),
                        }
                        batch.keys.close();
                    }
                }
            }
            let may_be_left_out = rows.take(if kept.left_out_count() > 0 { usize::MAX } else { 0 });
            batch
                .left_out
                .extend(may_be_left_out.filter(|&row| kept.is_left_out(first + row as u64)));
            self.push(&batch)
        })
    }

    pub fn finish(mut self, session: &Session<'_>, names: Arc<[String]>) -> Result<Keys> {
        let (mut key, mut labels) = (Vec::new(), Vec::new());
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
        })
    }
}
