//! Numbers keys in order of first appearance, in bounded memory.
//!
//! The threads that decode a batch look its keys up, so only new keys wait for their turn here. Once the
//! dictionary is full, a key that it lacks is put off. Those all first appear after the ones that it has.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Keys, groups::Groups, put_off::PutOff};
use crate::{
    Result,
    coordinator::Session,
    storage::Spool,
    table::{Batch, KeyType, SharedDictionary, UNKNOWN},
};

const LABELS_AT_ONCE: usize = 4096;
/// The place of a new key is asked for this many keys ahead.
const KEYS_AHEAD: usize = 8;

pub(crate) struct Numberer {
    dictionary: Arc<SharedDictionary>,
    groups: Groups,
    /// For each row. That of a key which is put off is -1 minus the number of its partition.
    labels: Option<Spool>,
    put_off: Option<PutOff>,
    room: u64,
    folder: PathBuf,
}

/// The keys of a job, and the group of each row.
pub(crate) struct Numbered {
    pub keys: Keys,
    pub labels: Arc<Spool>,
    /// Of its temporary files.
    pub bytes_read: u64,
}

impl Numberer {
    /// What it holds beside its room.
    pub const BUFFER_BYTES: u64 = 5 * Spool::BUFFER_BYTES;

    /// It keeps the labels of so many rows in memory, and has `room` bytes for keys with fields of these names.
    pub fn new(names: Arc<[String]>, rows: u64, room: u64, folder: &Path) -> Self {
        let labels = Some(Spool::new(4 * rows, folder));
        Self { labels, ..Self::without_labels(names, room, folder) }
    }

    /// One that only finds the groups, and puts off no key.
    pub fn without_labels(names: Arc<[String]>, room: u64, folder: &Path) -> Self {
        // An eighth is for the keys of the groups, and another for the buffers of partitions.
        let eighth = room / 8;
        Self {
            dictionary: SharedDictionary::new(6 * eighth),
            groups: Groups::new(names, eighth.min(1 << 30), folder),
            labels: None,
            put_off: None,
            room,
            folder: folder.into(),
        }
    }

    /// Whether a key did not fit in its dictionary.
    pub fn is_full(&self) -> bool {
        self.put_off.is_some()
    }

    /// Those of the fields of its keys.
    pub fn types(&self) -> &[Option<KeyType>] {
        &self.groups.types
    }

    /// Ends one that is not full.
    pub fn into_dictionary(self) -> Result<(Keys, Arc<SharedDictionary>)> {
        Ok((self.groups.finish()?, self.dictionary))
    }

    fn store(&mut self, labels: &[i32]) -> Result<()> {
        self.labels.as_mut().map_or(Ok(()), |spool| spool.append(bytemuck::cast_slice(labels)))
    }

    /// For the threads that decode.
    pub fn dictionary(&self) -> Arc<SharedDictionary> {
        self.dictionary.clone()
    }

    /// A row that is left out makes no group.
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        self.groups.note_types(&batch.keys.types)?;
        if batch.has_all_labels() {
            return self.store(&batch.labels);
        }
        let mut labels = batch.labels.clone();
        labels.resize(batch.rows, UNKNOWN);
        for &row in &batch.left_out {
            labels[row] = 0;
        }
        let unknown: Vec<_> = (0..batch.rows).filter(|&row| labels[row] == UNKNOWN).collect();
        let keys = &batch.keys.form;
        let mut dictionary = self.dictionary.write();
        for (at, &row) in unknown.iter().enumerate() {
            if let Some(&later) = unknown.get(at + KEYS_AHEAD) {
                dictionary.prefetch(keys.get(later));
            }
            let key = keys.get(row);
            labels[row] = dictionary.find(key);
            if labels[row] != UNKNOWN {
                continue;
            }
            if self.put_off.is_none() && dictionary.add(key).is_some() {
                labels[row] = self.groups.push(key)?;
                continue;
            }
            let start = || PutOff::new(self.room / 8, &self.folder);
            let put_off = self.put_off.get_or_insert_with(start);
            if self.labels.is_none() {
                break;
            }
            labels[row] = -1 - put_off.push(key)? as i32;
        }
        drop(dictionary);
        self.store(&labels)
    }

    /// Numbers the keys that were put off, on so many threads.
    pub fn finish(self, session: &Session<'_>, threads: usize) -> Result<Numbered> {
        let Self { dictionary, mut groups, labels, put_off, room, .. } = self;
        let mut labels = labels.expect("one without labels becomes a dictionary");
        dictionary.clear();
        let mut bytes_read = 0;
        if let Some(put_off) = put_off {
            let resolved = put_off.resolve(session, room / 8 * 7, threads)?;
            let mut replay = resolved.replay()?;
            labels.flush()?;
            let mut some = Vec::new();
            let of_labels = 0.into();
            for offset in (0..labels.len()).step_by(4 * LABELS_AT_ONCE) {
                session.go_on()?;
                some.resize(LABELS_AT_ONCE.min((labels.len() - offset) as usize / 4), 0);
                labels.read_counted(offset, bytemuck::cast_slice_mut(&mut some), &of_labels)?;
                for label in some.iter_mut().filter(|label| **label < 0) {
                    *label = replay.next_label((-1 - *label) as usize, &mut groups)?;
                }
                labels.write_at(offset, bytemuck::cast_slice(&some))?;
            }
            bytes_read = resolved.bytes_read() + of_labels.into_inner();
        }
        Ok(Numbered { keys: groups.finish()?, labels: labels.sealed()?, bytes_read })
    }
}
