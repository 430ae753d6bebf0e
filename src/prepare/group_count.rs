//! About how many groups an array of keys has, from a sample. Only the time to number them follows from it.

use aggplan_aggregators::{Buffer, Level};
use itertools::Itertools;

use crate::{
    storage::OpenFiles,
    tensors::{Block, Reader, Selection, View},
};

/// Of a million groups, so many keys have about eight in common.
const STRETCHES: u64 = 16;
const KEYS_OF_A_STRETCH: u64 = 256;
/// Fewer keys are numbered in no time.
const LEAST_KEYS: u64 = 1 << 18;

/// Nothing, if it is short or cannot be read. The staging then tells why.
pub(super) fn sample(view: &View<'_>, level: Level) -> Option<u64> {
    let rows = view.rows();
    if view.is_described() || rows < LEAST_KEYS {
        return None;
    }
    let files = &OpenFiles::new(view.file_count());
    let reader = Reader { view, files, selection: &Selection::all(rows), level };
    let mut block = Block::default();
    let mut conversion = Buffer::default();
    let mut keys = Vec::with_capacity((STRETCHES * KEYS_OF_A_STRETCH) as usize);
    for start in (0..STRETCHES).map(|stretch| rows / STRETCHES * stretch) {
        reader
            .fetch(0, start..start + KEYS_OF_A_STRETCH, 0..1, &mut block, &mut conversion)
            .ok()?;
        let tile = block.tile().ok()?;
        let bits =
            |row| tile.row_bytes(row).iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        keys.extend((0..tile.rows()).map(bits));
    }
    keys.sort_unstable();
    let counts = keys.into_iter().dedup_with_count().map(|(count, _)| count);
    let seen = counts.clone().count() as u64;
    let met = |times| counts.clone().filter(|&count| count == times).count() as u64;
    // Chao's estimate of the groups that a sample has missed
    let unseen = met(1) * met(1).saturating_sub(1) / (2 * (met(2) + 1));
    Some((seen + unseen).min(rows))
}
