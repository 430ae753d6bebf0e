//! Numbers the keys that did not fit in the dictionary, by partitioning them by a hash.
//!
//! 1. Each key goes to its partition, with its *index*: its place among all keys that were put off.
//! 2. Each partition is *resolved* by itself: a key is replaced by how far back it first appeared.
//! 3. The partitions are *replayed* in the order of the indices. The label of a key follows from the
//!    number of first appearances before its own, so no map of all keys is ever held.

use std::{hash::BuildHasher, path::Path};

use aggplan_planner::partitions::Fanout;
use foldhash::quality::RandomState;

use super::groups::Groups;
use crate::{
    Result,
    coordinator::Session,
    storage::{Chain, ChainReader, ChainWriter, Chunks, zeroed_words},
    table::{Dictionary, Key, UNKNOWN},
};

/// A thread that resolves partitions has at least this much room.
const LEAST_ROOM_OF_A_THREAD: u64 = 1 << 20;
/// The keys between two heartbeats.
const KEYS_AT_ONCE: u64 = 1 << 14;
/// The words of the bitmap that one count stands for.
const WORDS_OF_A_COUNT: usize = 8;

/// Keys on their way into partitions.
pub(super) struct PutOff {
    chunks: Chunks,
    partitions: Partitions,
    count: u64,
}

/// Each holds for each of its keys the distance from the index of the one before, and the key.
struct Partitions {
    hasher: RandomState,
    writers: Vec<ChainWriter>,
    last_indices: Vec<u64>,
}

/// Each partition holds for each of its keys the distance to its first appearance, and if that is 0, the key.
pub(super) struct Resolved {
    chunks: Chunks,
    partitions: Vec<Chain>,
    count: u64,
}

fn write_key(writer: &mut ChainWriter, chunks: &Chunks, key: Key<'_>) -> Result<()> {
    match key {
        Key::Integer(integer) => {
            writer.write_number(chunks, 0)?;
            writer.write(chunks, &integer.to_ne_bytes())
        }
        Key::Joined(bytes) => {
            writer.write_number(chunks, 1 + bytes.len() as u64)?;
            writer.write(chunks, bytes)
        }
    }
}

fn read_key<'b>(reader: &mut ChainReader<'_>, buffer: &'b mut Vec<u8>) -> Result<Key<'b>> {
    let Some(len) = reader.read_number()?.checked_sub(1) else {
        let mut integer = [0; 8];
        reader.read(&mut integer)?;
        return Ok(Key::Integer(i64::from_ne_bytes(integer)));
    };
    buffer.resize(len as usize, 0);
    reader.read(buffer)?;
    Ok(Key::Joined(buffer))
}

impl Partitions {
    fn new(count: usize) -> Self {
        Self {
            hasher: RandomState::default(),
            writers: (0..count).map(|_| ChainWriter::default()).collect(),
            last_indices: vec![0; count],
        }
    }

    fn of_key(&self, key: Key<'_>) -> usize {
        let hash = match key {
            Key::Integer(integer) => self.hasher.hash_one(integer),
            Key::Joined(bytes) => self.hasher.hash_one(key.composed().as_deref().unwrap_or(bytes)),
        };
        (((hash >> 32) * self.last_indices.len() as u64) >> 32) as usize
    }

    /// Returns the key's partition.
    fn push(&mut self, chunks: &Chunks, index: u64, key: Key<'_>) -> Result<usize> {
        let partition = self.of_key(key);
        let writer = &mut self.writers[partition];
        writer.write_number(chunks, index - self.last_indices[partition])?;
        self.last_indices[partition] = index;
        write_key(writer, chunks, key)?;
        Ok(partition)
    }

    fn finish(&mut self, chunks: &Chunks) -> Result<Vec<Chain>> {
        self.writers.drain(..).map(|writer| writer.finish(chunks)).collect()
    }
}

impl PutOff {
    /// Its buffers take `room` bytes.
    pub fn new(room: u64, folder: &Path) -> Self {
        let Fanout { partitions, chunk_bytes } = Fanout::within(room);
        Self {
            chunks: Chunks::new(chunk_bytes as usize, folder),
            partitions: Partitions::new(partitions as usize),
            count: 0,
        }
    }

    /// Returns the key's partition.
    pub fn push(&mut self, key: Key<'_>) -> Result<usize> {
        self.count += 1;
        self.partitions.push(&self.chunks, self.count - 1, key)
    }

    pub fn resolve(mut self, session: &Session<'_>, room: u64, threads: usize) -> Result<Resolved> {
        let partitions = self.partitions.finish(&self.chunks)?;
        let threads = threads.min((room / LEAST_ROOM_OF_A_THREAD).max(1) as usize);
        let resolver = Resolver {
            session,
            chunks: &self.chunks,
            room: room / threads as u64,
            fan_out: (partitions.len() / threads).max(2),
        };
        let partitions =
            session.for_each(threads, partitions.len(), |at| resolver.resolve(partitions[at]))?;
        Ok(Resolved { chunks: self.chunks, partitions, count: self.count })
    }
}

struct Resolver<'r> {
    session: &'r Session<'r>,
    chunks: &'r Chunks,
    room: u64,
    /// Into how many parts a partition is cut whose keys do not fit.
    fan_out: usize,
}

impl Resolver<'_> {
    fn resolve(&self, partition: Chain) -> Result<Chain> {
        match self.at_once(partition)? {
            Some(resolved) => Ok(resolved),
            None => self.in_parts(partition),
        }
    }

    /// Visits each index and key, for as long as `visit` returns true. Returns whether it came to the end.
    fn each(
        &self,
        partition: Chain,
        mut visit: impl FnMut(u64, Key<'_>) -> Result<bool>,
    ) -> Result<bool> {
        let mut reader = self.chunks.reader(partition);
        let mut buffer = Vec::new();
        let mut index = 0;
        let mut count = 0;
        while !reader.has_ended() {
            if count % KEYS_AT_ONCE == 0 {
                self.session.go_on()?;
            }
            count += 1;
            index += reader.read_number()?;
            if !visit(index, read_key(&mut reader, &mut buffer)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Nothing, if its keys do not fit.
    fn at_once(&self, partition: Chain) -> Result<Option<Chain>> {
        let chunks = self.chunks;
        let mut dictionary = Dictionary::new(self.room / 8 * 5);
        // A key takes at least two bytes of its partition.
        let most_keys = (self.room / 4 / 8).min(partition.len / 2).max(1) as usize;
        let mut first_indices = Vec::with_capacity(most_keys);
        let mut writer = ChainWriter::default();
        let fits = self.each(partition, |index, key| {
            let label = dictionary.find(key);
            if label != UNKNOWN {
                writer.write_number(chunks, index - first_indices[label as usize])?;
                return Ok(true);
            }
            if first_indices.len() == most_keys || dictionary.add(key).is_none() {
                return Ok(false);
            }
            first_indices.push(index);
            writer.write_number(chunks, 0)?;
            write_key(&mut writer, chunks, key)?;
            Ok(true)
        })?;
        fits.then(|| writer.finish(chunks)).transpose()
    }

    /// Cuts it by another hash, resolves the parts, and puts them together again.
    fn in_parts(&self, partition: Chain) -> Result<Chain> {
        let chunks = self.chunks;
        let mut parts = Partitions::new(self.fan_out);
        self.each(partition, |index, key| parts.push(chunks, index, key).map(|_| true))?;
        let mut readers = Vec::with_capacity(self.fan_out);
        for part in parts.finish(chunks)? {
            readers.push(chunks.reader(self.resolve(part)?));
        }
        let mut writer = ChainWriter::default();
        let mut buffer = Vec::new();
        self.each(partition, |_, key| {
            let reader = &mut readers[parts.of_key(key)];
            let distance = reader.read_number()?;
            writer.write_number(chunks, distance)?;
            if distance == 0 {
                write_key(&mut writer, chunks, read_key(reader, &mut buffer)?)?;
            }
            Ok(true)
        })?;
        writer.finish(chunks)
    }
}

pub(super) struct Replay<'r> {
    partitions: Vec<ChainReader<'r>>,
    index: usize,
    /// A bit for each index so far, which is set if its key was new.
    are_first: Vec<u64>,
    /// The number of groups before each few words of those.
    counts: Vec<i32>,
    buffer: Vec<u8>,
}

impl Resolved {
    pub fn bytes_read(&self) -> u64 {
        self.chunks.bytes_read()
    }

    /// It holds a chunk of each partition, and a little over one bit for each key.
    pub fn replay(&self) -> Result<Replay<'_>> {
        let words = self.count.div_ceil(64);
        Ok(Replay {
            partitions: self.partitions.iter().map(|&it| self.chunks.reader(it)).collect(),
            index: 0,
            are_first: zeroed_words(8 * words)?,
            counts: Vec::with_capacity(words as usize / WORDS_OF_A_COUNT + 1),
            buffer: Vec::new(),
        })
    }
}

impl Replay<'_> {
    /// The label of the next key that was put off, which is in this partition. A new one joins the `groups`.
    pub fn next_label(&mut self, partition: usize, groups: &mut Groups) -> Result<i32> {
        let index = self.index;
        self.index += 1;
        if index.is_multiple_of(64 * WORDS_OF_A_COUNT) {
            self.counts.push(groups.count());
        }
        let reader = &mut self.partitions[partition];
        let first = index - reader.read_number()? as usize;
        if first == index {
            self.are_first[index / 64] |= 1 << (index % 64);
            return groups.push(read_key(reader, &mut self.buffer)?);
        }
        let word = first / 64;
        let stretch = word / WORDS_OF_A_COUNT;
        let earlier = self.are_first[stretch * WORDS_OF_A_COUNT..word].iter().copied();
        let own = self.are_first[word] & ((1 << (first % 64)) - 1);
        let before: u32 = earlier.chain([own]).map(u64::count_ones).sum();
        Ok(self.counts[stretch] + before as i32)
    }
}
