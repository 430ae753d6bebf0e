//! Some of the copies that a job is offered, by their places in its list.

/// The most offers of one job. Past it, the later stacks get no prefixes.
pub(super) const MOST_OFFERS: usize = u128::BITS as usize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(in crate::search) struct OfferSet(u128);

impl OfferSet {
    pub const NONE: Self = Self(0);

    pub fn of(offer: usize) -> Self {
        Self(1 << offer)
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn has_all(self, other: Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let first = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(first)
        })
    }

    /// All of its subsets, the empty one first.
    pub fn subsets(self) -> impl Iterator<Item = Self> + Clone {
        let next =
            move |last: &Self| (*last != self).then(|| Self(last.0.wrapping_sub(self.0) & self.0));
        std::iter::successors(Some(Self::NONE), next)
    }
}

impl FromIterator<usize> for OfferSet {
    fn from_iter<Offers: IntoIterator<Item = usize>>(offers: Offers) -> Self {
        offers.into_iter().map(Self::of).fold(Self::NONE, Self::with)
    }
}
