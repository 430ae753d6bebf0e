//! The fixed order in which partial results are combined.

/// Combines items like the digits of a binary counter: the first with the second, that pair with
/// the next pair, and so on. It holds a logarithmic number of them, and needs no count in advance.
///
/// Combining aligned runs of 2^k items first, and then those results, builds the same tree. That is
/// why the length of a task cannot change a bit.
pub(super) struct Pairwise<T> {
    count: u64,
    /// One for each binary 1 of the count, the earliest first.
    digits: Vec<T>,
}

impl<T> Default for Pairwise<T> {
    fn default() -> Self {
        Self { count: 0, digits: Vec::new() }
    }
}

impl<T> Pairwise<T> {
    pub fn push<E>(&mut self, mut item: T, merge: impl Fn(T, T) -> Result<T, E>) -> Result<(), E> {
        let carries = self.digits.len() - self.count.trailing_ones() as usize;
        for earlier in self.digits.drain(carries..).rev() {
            item = merge(earlier, item)?;
        }
        self.digits.push(item);
        self.count += 1;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Everything combined. It is empty afterwards.
    pub fn take<E>(&mut self, merge: impl Fn(T, T) -> Result<T, E>) -> Result<Option<T>, E> {
        self.count = 0;
        let mut backwards = self.digits.drain(..).rev();
        let last = backwards.next();
        last.map(|last| backwards.try_fold(last, |later, earlier| merge(earlier, later)))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::Pairwise;

    fn tree(items: impl Iterator<Item = String>) -> String {
        let merge = |a, b| Ok::<_, ()>(format!("({a} {b})"));
        let mut pairwise = Pairwise::default();
        items.for_each(|item| pairwise.push(item, merge).unwrap());
        pairwise.take(merge).unwrap().unwrap()
    }

    #[test]
    fn aligned_runs_build_the_same_tree() {
        assert_eq!(tree((0..7).map(|leaf| leaf.to_string())), "(((0 1) (2 3)) ((4 5) 6))");
        for leaves in 1..70 {
            let leaves: Vec<String> = (0..leaves).map(|leaf| leaf.to_string()).collect();
            for run in [2, 4, 16] {
                let tasks = leaves.chunks(run).map(|task| tree(task.iter().cloned()));
                assert_eq!(tree(tasks), tree(leaves.iter().cloned()));
            }
        }
    }
}
