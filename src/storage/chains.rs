//! Many temporary streams of bytes in one spool, so that partitions need neither a file each nor an index.
//!
//! A stream is a chain of chunks of one size. Each starts with the place of the next.

use std::{
    path::Path,
    sync::{
        PoisonError, RwLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::Spool;
use crate::Result;

const LINK_BYTES: usize = size_of::<u64>();

/// Any thread may write and read chains of its own.
pub(crate) struct Chunks {
    spool: RwLock<Spool>,
    chunk_bytes: usize,
    /// Where the next chunk goes.
    end: AtomicU64,
    bytes_read: AtomicU64,
}

/// A stream that has been written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chain {
    first: u64,
    pub len: u64,
}

/// It holds one chunk once it has any bytes.
#[derive(Default)]
pub(crate) struct ChainWriter {
    chain: Chain,
    /// Where the chunk goes.
    place: u64,
    chunk: Vec<u8>,
}

pub(crate) struct ChainReader<'c> {
    chunks: &'c Chunks,
    /// The chunks that are still to be read.
    rest: Chain,
    chunk: Vec<u8>,
    at: usize,
}

impl Chunks {
    /// They go to a file in `folder`.
    pub fn new(chunk_bytes: usize, folder: &Path) -> Self {
        Self {
            spool: Spool::new(0, folder).into(),
            chunk_bytes,
            end: AtomicU64::new(0),
            bytes_read: AtomicU64::new(0),
        }
    }

    /// Of the file.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    fn next_place(&self) -> u64 {
        self.end.fetch_add(self.chunk_bytes as u64, Relaxed)
    }

    fn write(&self, place: u64, chunk: &[u8]) -> Result<()> {
        let mut spool = self.spool.write().unwrap_or_else(PoisonError::into_inner);
        spool.write_at(place, chunk)?;
        spool.flush()
    }

    pub fn reader(&self, chain: Chain) -> ChainReader<'_> {
        ChainReader { chunks: self, rest: chain, chunk: Vec::new(), at: 0 }
    }
}

impl ChainWriter {
    #[inline]
    pub fn write(&mut self, chunks: &Chunks, bytes: &[u8]) -> Result<()> {
        self.chain.len += bytes.len() as u64;
        if !self.chunk.is_empty() && self.chunk.len() + bytes.len() <= chunks.chunk_bytes {
            self.chunk.extend_from_slice(bytes);
            return Ok(());
        }
        self.write_across(chunks, bytes)
    }

    fn write_across(&mut self, chunks: &Chunks, mut bytes: &[u8]) -> Result<()> {
        if self.chunk.is_empty() {
            self.place = chunks.next_place();
            self.chain.first = self.place;
            self.chunk.reserve_exact(chunks.chunk_bytes);
            self.chunk.resize(LINK_BYTES, 0);
        }
        loop {
            let (fitting, rest) =
                bytes.split_at(bytes.len().min(chunks.chunk_bytes - self.chunk.len()));
            self.chunk.extend_from_slice(fitting);
            if rest.is_empty() {
                return Ok(());
            }
            let next = chunks.next_place();
            self.chunk[..LINK_BYTES].copy_from_slice(&next.to_ne_bytes());
            chunks.write(self.place, &self.chunk)?;
            self.chunk.truncate(LINK_BYTES);
            self.place = next;
            bytes = rest;
        }
    }

    /// Seven bits to a byte, so that a small number is short.
    #[inline]
    pub fn write_number(&mut self, chunks: &Chunks, mut number: u64) -> Result<()> {
        while number >= 0x80 {
            self.write(chunks, &[number as u8 | 0x80])?;
            number >>= 7;
        }
        self.write(chunks, &[number as u8])
    }

    pub fn finish(self, chunks: &Chunks) -> Result<Chain> {
        if !self.chunk.is_empty() {
            chunks.write(self.place, &self.chunk)?;
        }
        Ok(self.chain)
    }
}

impl ChainReader<'_> {
    pub fn has_ended(&self) -> bool {
        self.at == self.chunk.len() && self.rest.len == 0
    }

    /// Panics if the chain has not so many bytes left.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> Result<()> {
        let Some(bytes) = self.chunk.get(self.at..self.at + into.len()) else {
            return self.read_across(into);
        };
        into.copy_from_slice(bytes);
        self.at += into.len();
        Ok(())
    }

    fn read_across(&mut self, mut into: &mut [u8]) -> Result<()> {
        loop {
            let (now, later) = into.split_at_mut(into.len().min(self.chunk.len() - self.at));
            now.copy_from_slice(&self.chunk[self.at..][..now.len()]);
            self.at += now.len();
            if later.is_empty() {
                return Ok(());
            }
            self.next_chunk()?;
            into = later;
        }
    }

    fn next_chunk(&mut self) -> Result<()> {
        assert!(self.rest.len > 0, "a chain is read as it was written");
        let Chunks { spool, chunk_bytes, bytes_read, .. } = self.chunks;
        let len = self.rest.len.min((chunk_bytes - LINK_BYTES) as u64);
        self.chunk.resize(LINK_BYTES + len as usize, 0);
        let spool = spool.read().unwrap_or_else(PoisonError::into_inner);
        spool.read_counted(self.rest.first, &mut self.chunk, bytes_read)?;
        self.rest.first = bytemuck::pod_read_unaligned(&self.chunk[..LINK_BYTES]);
        self.rest.len -= len;
        self.at = LINK_BYTES;
        Ok(())
    }

    /// What [`ChainWriter::write_number`] wrote.
    #[inline]
    pub fn read_number(&mut self) -> Result<u64> {
        let mut number = 0;
        let mut shift = 0;
        loop {
            let mut byte = [0];
            self.read(&mut byte)?;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_that_are_written_in_turns_come_back_apart() {
        let chunks = Chunks::new(40, &std::env::temp_dir());
        let mut writers: [ChainWriter; 3] = Default::default();
        for number in 0..3000u64 {
            let writer = &mut writers[number as usize % 2];
            writer.write_number(&chunks, number.pow(5)).unwrap();
            writer.write(&chunks, &vec![number as u8; number as usize % 100]).unwrap();
        }
        let [even, odd, empty] = writers.map(|writer| writer.finish(&chunks).unwrap());
        assert!(chunks.reader(empty).has_ended());
        for (first, chain) in [even, odd].into_iter().enumerate() {
            let mut reader = chunks.reader(chain);
            for number in (first as u64..3000).step_by(2) {
                assert_eq!(reader.read_number().unwrap(), number.pow(5));
                let mut bytes = vec![0; number as usize % 100];
                reader.read(&mut bytes).unwrap();
                assert!(bytes.iter().all(|&byte| byte == number as u8));
            }
            assert!(reader.has_ended());
        }
    }
}
