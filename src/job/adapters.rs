//! What a job is told about LoRA adapters.

use std::{fmt, str::FromStr};

/// What the factors of LoRA mean where no `adapter_config.json` tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Adapters {
    /// Each pair stands for its product B·A, with the scale 1.
    Product,
    /// They are tensors like any other, as is right if all rows share one frozen A.
    Factors,
}

impl Adapters {
    /// For the name of a factor, its module and the axis that is its rank. For kohya's alpha, no axis.
    #[doc(hidden)]
    pub fn rank_axis(tensor: &str) -> Option<(&str, Option<usize>)> {
        crate::tensors::adapter::rank_axis(tensor)
    }
}

/// The rank of an adapter that is written. It parses from a number or from `max`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rank {
    /// This one, in each module whose inputs have that much together.
    Of(usize),
    /// In each module, the largest that an input has there.
    Max,
}

impl From<usize> for Rank {
    fn from(rank: usize) -> Self {
        Self::Of(rank)
    }
}

impl FromStr for Rank {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        let rank = text.trim().parse().ok().filter(|&rank| rank > 0);
        rank.map(Self::Of).ok_or("write a whole number from 1, or `max`")
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(rank) => write!(f, "rank {rank}"),
            Self::Max => write!(f, "the largest rank of its inputs"),
        }
    }
}
