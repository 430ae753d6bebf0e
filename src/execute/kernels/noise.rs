//! Gaussian noise from a secret key.
//!
//! A draw is addressed by its call, its iterations, its row and its column. So threads, tiles and a node
//! that is computed twice all see the same noise.

use std::{f64::consts::TAU, sync::OnceLock};

use aggplan_aggregators::Tile;
use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};

use super::Wanted;
use crate::{Error, Result, layout::Layout};

/// ChaCha counts words of 32 bits, and a pair of draws takes two uniform numbers of 64.
const WORDS_OF_PAIR: u128 = 4;

/// The key of one run, which the system gives at the first draw. It can be neither shown nor sent.
#[derive(Default)]
pub(in crate::execute) struct Secret(OnceLock<[u8; 32]>);

impl Secret {
    fn key(&self) -> Result<[u8; 32]> {
        if let Some(&key) = self.0.get() {
            return Ok(key);
        }
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|cause| {
            Error::System(format!("the system gives no key for noise: {cause}"))
        })?;
        Ok(*self.0.get_or_init(|| key))
    }

    /// Draws some values of one call of `gaussian`, in these iterations of its loops.
    pub fn draw(
        &self,
        call: usize,
        iterations: &[Tile<'_>],
        layout: &Layout,
        wanted: Wanted<'_>,
        out: &mut [f64],
    ) -> Result<()> {
        let Wanted { node, origin, shape, .. } = wanted;
        let mut generator = ChaCha20Rng::from_seed(self.key()?);
        let iterations = iterations.iter().map(|iteration| iteration.float(0, 0) as u64);
        // Each stream starts with the key for the next part of the address.
        for part in [call as u64].into_iter().chain(iterations) {
            generator.set_stream(part);
            generator = ChaCha20Rng::from_rng(&mut generator);
        }
        let first = match node.kind.has_columns() {
            true => layout.bands[origin.band].start + origin.column,
            false => 0,
        };
        for (out, row) in out.chunks_mut(shape.columns.max(1)).zip(origin.row..) {
            generator.set_stream(row);
            generator.set_word_pos(u128::from(first / 2) * WORDS_OF_PAIR);
            let pairs = std::iter::repeat_with(|| normal_pair(&mut generator));
            for (out, draw) in out.iter_mut().zip(pairs.flatten().skip(first as usize % 2)) {
                *out = draw;
            }
        }
        Ok(())
    }
}

/// The Box–Muller transform, which takes the same number of bits each time. With 64 bits for the radius, its
/// tails end at 9.5 standard deviations.
fn normal_pair(generator: &mut ChaCha20Rng) -> [f64; 2] {
    let mut uniform = || (generator.next_u64() as f64 + 0.5) / 2f64.powi(64);
    let radius = (-2.0 * uniform().ln()).sqrt();
    let (sine, cosine) = (TAU * uniform()).sin_cos();
    [radius * cosine, radius * sine]
}
