//! Small integers in runs that are repeated or packed. Parquet stores in this way which values are
//! null, and the codes of a dictionary. The library does not give those codes out.

use bytes::{Buf, Bytes};

use super::guard::{Result, damaged};
use crate::table::varint::varint;

pub(super) struct Runs {
    /// From the end of the current run on.
    rest: Bytes,
    /// The bits of each integer.
    width: usize,
    run: Run,
    /// The integers that are left of that run.
    left: usize,
}

enum Run {
    Repeated(u32),
    /// The next integer starts at this bit. Bits count from the lowest of each byte.
    Packed {
        bytes: Bytes,
        bit: usize,
    },
}

/// The eight bytes from `at` on, with zeros past the end.
#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    match bytes.get(at..at + 8) {
        Some(word) => u64::from_le_bytes(word.try_into().expect("it has eight bytes")),
        None => bytes[at..].iter().rfold(0, |high, &low| high << 8 | u64::from(low)),
    }
}

fn unpack(bytes: &[u8], mut bit: usize, width: usize, into: &mut [u32]) {
    let mask = (1 << width) - 1;
    for integer in into {
        *integer = (word(bytes, bit / 8) >> (bit % 8) & mask) as u32;
        bit += width;
    }
}

impl Runs {
    pub fn new(bytes: Bytes, width: usize) -> Result<Self> {
        if width > u32::BITS as usize {
            return Err(damaged());
        }
        Ok(Self { rest: bytes, width, run: Run::Repeated(0), left: 0 })
    }

    /// One packed run without a header, as the first writers stored their levels.
    pub fn packed(bytes: Bytes, width: usize) -> Self {
        let left = 8 * bytes.len() / width;
        Self { rest: Bytes::new(), width, run: Run::Packed { bytes, bit: 0 }, left }
    }

    /// Goes on to a run that has integers left.
    fn fill(&mut self) -> Result<()> {
        while self.left == 0 {
            let mut after = &self.rest[..];
            let header = varint(&mut after).ok_or_else(damaged)?;
            self.rest.advance(self.rest.len() - after.len());
            let count = u32::try_from(header >> 1).map_err(|_| damaged())? as usize;
            if header & 1 == 1 {
                // It counts groups of eight. Some writers leave out what the last one does not need.
                let bytes = self.rest.split_to((count * self.width).min(self.rest.len()));
                self.left = (8 * bytes.len()).checked_div(self.width).unwrap_or(8 * count);
                self.run = Run::Packed { bytes, bit: 0 };
            } else {
                let value = self.rest.get(..self.width.div_ceil(8)).ok_or_else(damaged)?;
                self.run = Run::Repeated(word(value, 0) as u32);
                self.rest.advance(value.len());
                self.left = count;
            }
        }
        Ok(())
    }

    /// Passes over the next `count` integers, if one run shows that all are this one.
    pub fn skips_repeated(&mut self, integer: u32, count: usize) -> Result<bool> {
        self.fill()?;
        let are_all = self.left >= count && matches!(self.run, Run::Repeated(it) if it == integer);
        if are_all {
            self.left -= count;
        }
        Ok(are_all)
    }

    pub fn take(&mut self, count: usize) -> Result<Vec<u32>> {
        let mut integers = vec![0; count];
        let mut open = &mut integers[..];
        while !open.is_empty() {
            self.fill()?;
            let (now, later) = open.split_at_mut(self.left.min(open.len()));
            match &mut self.run {
                Run::Repeated(integer) => now.fill(*integer),
                Run::Packed { bytes, bit } => {
                    unpack(bytes, *bit, self.width, now);
                    *bit += now.len() * self.width;
                }
            }
            self.left -= now.len();
            open = later;
        }
        Ok(integers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_and_repeated_runs_of_any_width_are_taken_in_any_steps() {
        for width in 0..=32usize {
            let mut random = fastrand::Rng::with_seed(width as u64);
            let mut expected: Vec<_> = (0..200).map(|_| random.u64(..1 << width) as u32).collect();
            let mut bytes = vec![0; 1 + 25 * width];
            bytes[0] = 25 << 1 | 1;
            for bit in 0..200 * width {
                bytes[1 + bit / 8] |=
                    ((expected[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
            }
            bytes.push(10 << 1);
            bytes.extend(&expected[0].to_le_bytes()[..width.div_ceil(8)]);
            expected.extend([expected[0]; 10]);
            for step in [1, 3, 35, 210] {
                let mut runs = Runs::new(bytes.clone().into(), width).unwrap();
                for part in expected.chunks(step) {
                    assert_eq!(runs.take(step).unwrap(), part);
                }
                assert!(runs.take(1).is_err());
            }
        }
    }
}
