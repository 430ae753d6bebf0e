//! The fixed order in which partial results are combined.

use alloc::vec::Vec;
use core::mem::take;

/// Combines leaves like the digits of a binary counter: the first with the second, that pair with
/// the next pair, and so on. It holds a logarithmic number of them, and needs no count in advance.
///
/// Combining aligned runs of 2^k leaves first, and then those results, builds the same tree. That is
/// why the length of a task cannot change a bit.
///
/// It has one lane unless it is begun with more. Each lane is a tree of its own.
#[derive(Debug)]
pub struct Tree<T> {
    lanes: usize,
    leaves: u64,
    /// For each binary digit of the number of leaves, an item for each lane.
    digits: Vec<T>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { lanes: 1, leaves: 0, digits: Vec::new() }
    }
}

impl<T: Default> Tree<T> {
    /// Whether it has no leaf.
    pub fn is_empty(&self) -> bool {
        self.leaves == 0
    }

    /// Adds the next leaf of a tree with one lane. `merge` takes the earlier item first.
    pub fn push<E>(&mut self, item: T, merge: impl Fn(T, T) -> Result<T, E>) -> Result<(), E> {
        self.push_lanes(self.leaves, 0, &mut [item], merge)
    }

    /// Combines all leaves of a tree with one lane. It is empty afterwards.
    pub fn take<E>(&mut self, merge: impl Fn(T, T) -> Result<T, E>) -> Result<Option<T>, E> {
        if self.is_empty() {
            return Ok(None);
        }
        let mut whole = [T::default()];
        self.take_lanes(&mut whole, merge)?;
        let [whole] = whole;
        Ok(Some(whole))
    }

    /// Starts again with so many lanes, and allocates no more than so many leaves need.
    pub(crate) fn begin(&mut self, lanes: usize, leaves: u64) {
        self.lanes = lanes;
        self.leaves = 0;
        let len = lanes * (leaves.max(1).ilog2() as usize + 1);
        if len > self.digits.capacity() {
            // Freed first, so that the old and the new allocation are never held together.
            self.digits = Vec::new();
            self.digits.reserve_exact(len);
        }
    }

    /// Takes the items of one leaf for the lanes from `first_lane` on. Each lane must get its
    /// leaves in order, but may get them at another time than the others.
    pub(crate) fn push_lanes<E>(
        &mut self,
        leaf: u64,
        first_lane: usize,
        items: &mut [T],
        merge: impl Fn(T, T) -> Result<T, E>,
    ) -> Result<(), E> {
        let carries = leaf.trailing_ones() as usize;
        let len = self.digits.len().max((carries + 1) * self.lanes);
        self.digits.resize_with(len, T::default);
        for digit in 0..carries {
            self.merge_digit(digit, first_lane, items, &merge)?;
        }
        self.digits[carries * self.lanes + first_lane..][..items.len()].swap_with_slice(items);
        self.leaves = self.leaves.max(leaf + 1);
        Ok(())
    }

    /// Combines all leaves of each lane into `wholes`. It must have a leaf, and is empty afterwards.
    pub(crate) fn take_lanes<E>(
        &mut self,
        wholes: &mut [T],
        merge: impl Fn(T, T) -> Result<T, E>,
    ) -> Result<(), E> {
        let leaves = take(&mut self.leaves);
        let latest = leaves.trailing_zeros() as usize;
        self.digits[latest * self.lanes..][..self.lanes].swap_with_slice(wholes);
        for digit in latest + 1..=leaves.ilog2() as usize {
            if leaves >> digit & 1 == 1 {
                self.merge_digit(digit, 0, wholes, &merge)?;
            }
        }
        Ok(())
    }

    /// Moves the items of a digit into the later `items`.
    fn merge_digit<E>(
        &mut self,
        digit: usize,
        first_lane: usize,
        items: &mut [T],
        merge: impl Fn(T, T) -> Result<T, E>,
    ) -> Result<(), E> {
        let earlier = &mut self.digits[digit * self.lanes + first_lane..];
        for (earlier, later) in earlier.iter_mut().zip(items) {
            *later = merge(take(earlier), take(later))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use alloc::{format, string::String, vec::Vec};

    use super::Tree;

    fn merge(earlier: String, later: String) -> Result<String, ()> {
        Ok(format!("({earlier} {later})"))
    }

    fn combined(leaves: &[String]) -> String {
        let mut tree = Tree::default();
        for leaf in leaves {
            tree.push(leaf.clone(), merge).unwrap();
        }
        tree.take(merge).unwrap().unwrap()
    }

    fn numbers(count: u64) -> Vec<String> {
        (0..count).map(|leaf| format!("{leaf}")).collect()
    }

    #[test]
    fn aligned_runs_build_the_same_tree() {
        assert_eq!(combined(&numbers(7)), "(((0 1) (2 3)) ((4 5) 6))");
        for leaves in (1..70).map(numbers) {
            for run in [2, 4, 16] {
                let tasks: Vec<_> = leaves.chunks(run).map(combined).collect();
                assert_eq!(combined(&tasks), combined(&leaves));
            }
        }
    }

    #[test]
    fn lanes_may_get_their_leaves_at_different_times() {
        let mut tree = Tree::default();
        tree.begin(2, 11);
        for lane in [1, 0] {
            for (leaf, item) in (0..).zip(numbers(11)) {
                tree.push_lanes(leaf, lane, &mut [item], merge).unwrap();
            }
        }
        let mut wholes = [String::new(), String::new()];
        tree.take_lanes(&mut wholes, merge).unwrap();
        assert_eq!(wholes, [combined(&numbers(11)), combined(&numbers(11))]);
    }
}
