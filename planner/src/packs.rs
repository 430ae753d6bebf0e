//! A sweep by tensors takes a model one pack at a time, and does all its work on one before the next.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Extent;

/// So that the values for each tensor stay small beside the tensors.
const MOST_TENSORS: usize = 1024;

/// Adjacent tensors of one band: a large one, or several small ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pack {
    /// The place of its band among those of its [`Extent`].
    pub band: usize,
    /// Its tensors, among those of all bands.
    pub tensors: Range<usize>,
    /// Their columns within the band.
    pub columns: Range<u64>,
}

/// How the packs of one class are worked on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Regime {
    /// How many at once, each on a thread of its own. With 1, each pass has all the threads.
    pub at_once: usize,
    /// Whether the inputs of a pack are read once and held. If not, each pass reads them.
    pub is_held: bool,
}

impl Pack {
    /// The number of its columns.
    pub fn width(&self) -> u64 {
        self.columns.end - self.columns.start
    }
}

impl Extent {
    /// Its tensors, packed in their order up to so many columns. A tensor without values joins a neighbor.
    pub(crate) fn packs(&self, most_columns: u64) -> Vec<Pack> {
        let mut packs: Vec<Pack> = Vec::new();
        let mut open = Pack { band: 0, tensors: 0..0, columns: 0..0 };
        for (tensor, &size) in self.tensors.iter().enumerate() {
            let ends_band = self.bands.get(open.band) == Some(&open.columns.end);
            let is_full = open.width() + size > most_columns || open.tensors.len() >= MOST_TENSORS;
            if size > 0 && open.width() > 0 && (ends_band || is_full) {
                let band = open.band + usize::from(ends_band);
                let start = if ends_band { 0 } else { open.columns.end };
                let next = Pack { band, tensors: tensor..tensor, columns: start..start };
                packs.push(std::mem::replace(&mut open, next));
            }
            open.tensors.end += 1;
            open.columns.end += size;
        }
        packs.push(open);
        packs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_tensors_share_a_pack_within_their_band() {
        let extent = Extent { rows: 1, bands: vec![32, 3], tensors: vec![0, 4, 5, 20, 3, 0, 3] };
        let packs = extent.packs(10).into_iter().map(|it| (it.band, it.tensors, it.columns));
        let expected = [(0, 0..3, 0..9), (0, 3..4, 9..29), (0, 4..6, 29..32), (1, 6..7, 0..3)];
        assert_eq!(packs.collect::<Vec<_>>(), expected);
    }
}
