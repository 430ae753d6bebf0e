//! The bytes of a serialized aggregator.
//!
//! All numbers are little-endian: the text `AGGS`, the version (u32), the CRC-32 of the intrinsic
//! (u32), the accumulator's own version (u32), the number of inputs (u64), what the accumulator saved,
//! and the CRC-32 of all that (u32).

use alloc::vec::Vec;

use crate::{
    Intrinsic, Result,
    error::{invalid, require},
};

const MAGIC: &[u8; 4] = b"AGGS";
const VERSION: u32 = 1;

/// Where an accumulator saves its state.
#[derive(Debug)]
pub struct StateWriter(Vec<u8>);

impl StateWriter {
    pub(crate) fn begin(intrinsic: &Intrinsic, own_version: u32) -> Self {
        let numbers = [VERSION, fingerprint(intrinsic), own_version].map(u32::to_le_bytes);
        Self([MAGIC, numbers.as_flattened()].concat())
    }

    pub(crate) fn end(mut self) -> Vec<u8> {
        self.0.extend(crc32fast::hash(&self.0).to_le_bytes());
        self.0
    }

    /// Appends a count.
    pub fn count(&mut self, value: u64) {
        self.0.extend(value.to_le_bytes());
    }

    /// Appends a float.
    pub fn float(&mut self, value: f64) {
        self.count(value.to_bits());
    }

    /// Appends an integer.
    pub fn integer(&mut self, value: i128) {
        self.0.extend(value.to_le_bytes());
    }

    /// Appends bytes and their length.
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len() as u64);
        self.0.extend(bytes);
    }
}

/// Reads back what a [`StateWriter`] took, in the same order.
#[derive(Debug)]
pub struct StateReader<'a> {
    rest: &'a [u8],
    own_version: u32,
}

impl<'a> StateReader<'a> {
    pub(crate) fn begin(intrinsic: &Intrinsic, latest: u32, bytes: &'a [u8]) -> Result<Self> {
        let (body, checksum) = match bytes.split_last_chunk() {
            Some(parts) if bytes.starts_with(MAGIC) => parts,
            _ => return Err(invalid!("the bytes are not an aggregator's state")),
        };
        let mut rest = body;
        take::<4>(&mut rest)?;
        let version = u32::from_le_bytes(take(&mut rest)?);
        require!(version == VERSION, "the state has version {version}; this reads {VERSION}");
        require!(crc32fast::hash(body) == u32::from_le_bytes(*checksum), "the state is damaged");
        require!(
            u32::from_le_bytes(take(&mut rest)?) == fingerprint(intrinsic),
            "the state was saved under another intrinsic than this `{}`",
            intrinsic.uri
        );
        let own_version = u32::from_le_bytes(take(&mut rest)?);
        require!(
            (1..=latest).contains(&own_version),
            "the state has version {own_version} of `{}`; this reads up to {latest}",
            intrinsic.uri
        );
        Ok(Self { rest, own_version })
    }

    /// The [`state_version`](crate::Accumulator::state_version) of the accumulator that saved it.
    pub fn version(&self) -> u32 {
        self.own_version
    }

    pub(crate) fn end(self) -> Result<()> {
        require!(self.rest.is_empty(), "the state has {} bytes too many", self.rest.len());
        Ok(())
    }

    /// Reads a count.
    pub fn count(&mut self) -> Result<u64> {
        take(&mut self.rest).map(u64::from_le_bytes)
    }

    /// Reads a float.
    pub fn float(&mut self) -> Result<f64> {
        self.count().map(f64::from_bits)
    }

    /// Reads an integer.
    pub fn integer(&mut self) -> Result<i128> {
        take(&mut self.rest).map(i128::from_le_bytes)
    }

    /// Reads bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = usize::try_from(self.count()?).map_err(|_| cut_short())?;
        self.rest.split_off(..len).ok_or_else(cut_short)
    }
}

/// Removes the first `N` bytes, and returns them.
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(*head)
}

fn cut_short() -> crate::Error {
    invalid!("the state is cut short")
}

fn fingerprint(intrinsic: &Intrinsic) -> u32 {
    let mut writer = StateWriter(Vec::new());
    writer.bytes(intrinsic.uri.as_bytes());
    for specs in [&intrinsic.inputs, &intrinsic.outputs] {
        writer.count(specs.len() as u64);
        for spec in specs {
            writer.bytes(spec.name.as_bytes());
            writer.bytes(spec.dtype.name().as_bytes());
            writer.count(spec.shape.len() as u64);
            for length in &spec.shape {
                // The format stores an unknown length as the greatest count.
                writer.count(length.map_or(u64::MAX, |n| n as u64));
            }
        }
    }
    for parameter in &intrinsic.parameters {
        writer.bytes(parameter.name().as_bytes());
        writer.bytes(parameter.dtype().name().as_bytes());
        writer.bytes(parameter.bytes());
    }
    for nested in &intrinsic.nested {
        writer.count(fingerprint(nested).into());
    }
    crc32fast::hash(&writer.0)
}
