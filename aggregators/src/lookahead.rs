//! Spreads the wait for memory over the kernels that go through the same rows.
//!
//! Otherwise the first of them waits for every row, and memory is idle while the others compute.

const LINE_BYTES: usize = 64;
/// What lies further ahead than this would leave a core's own cache before it is used.
const MOST_BYTES: usize = 512 << 10;

/// The vectors of each row that one kernel asks for, as a pattern that repeats.
#[derive(Debug, Clone, Copy)]
pub struct Share(u16);

impl Share {
    /// Every `turns`th vector from vector `turn` on.
    pub fn of(turn: usize, turns: usize) -> Self {
        Self((turn..u16::BITS as usize).step_by(turns).fold(0, |all, vector| all | 1 << vector))
    }
}

/// It is small enough to fit in the padding of a tile.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lookahead {
    lines: u16,
    share: Share,
}

impl Lookahead {
    pub const NONE: Self = Self { lines: 0, share: Share(0) };

    #[inline]
    pub fn new(bytes: usize, share: Share) -> Self {
        if bytes <= MOST_BYTES {
            Self { lines: (bytes / LINE_BYTES) as u16, share }
        } else {
            Self::NONE
        }
    }

    /// How far ahead of this vector of each row to ask, if it is in the share.
    #[inline(always)]
    pub fn bytes(self, vector: usize) -> Option<usize> {
        let is_shared = self.share.0 >> (vector % u16::BITS as usize) & 1 == 1;
        is_shared.then_some(usize::from(self.lines) * LINE_BYTES)
    }
}
