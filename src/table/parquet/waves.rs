//! The order of a file's pieces, in which threads inflate pages side by side.
//!
//! A page has the rows of many pieces. If the first of those inflated it, the other threads would
//! wait for that one. So pieces come in waves, and before each come pieces that only inflate its pages.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use itertools::Itertools;

use super::stretch::Stretch;
use crate::{
    Result,
    table::{Batch, Piece, Pieces},
};

/// What a piece or a stretch takes while it waits, beside any pages.
const WAITING_BYTES: u64 = 1 << 10;
/// Less is inflated sooner than it is handed to another thread.
const LEAST_TASK_BYTES: u64 = 32 << 10;

/// The pages that some rows need.
#[derive(Default)]
pub(super) struct Needs {
    /// Those that start at these rows.
    new: Vec<Arc<Stretch>>,
    /// The bytes of those that earlier rows have started.
    carried_bytes: u64,
}

/// Makes a piece once it is handed out. A piece holds a turn, which would block if it were dropped out of order.
type Start<'t> = Box<dyn FnOnce() -> Piece<'t> + Send + 't>;

pub(super) struct Cut<'t> {
    pub start: Start<'t>,
    pub needs: Needs,
}

impl Needs {
    fn new_bytes(&self) -> u64 {
        self.new.iter().map(|it| it.inflated_bytes + WAITING_BYTES).sum()
    }
}

/// Cuts a row group into pieces of at most so many rows. None goes past the end of one of the
/// `stretches`, so none needs two of one column.
pub(super) fn cuts(
    rows: Range<u64>,
    stretches: Vec<Arc<Stretch>>,
    rows_at_once: u64,
) -> impl Iterator<Item = (Range<u64>, Needs)> {
    let mut stretches = stretches.into_iter().sorted_by_key(|it| it.rows.start).peekable();
    // The bytes of the stretches under way, by the row at which they end.
    let mut ends = BTreeMap::<u64, u64>::new();
    let mut first = rows.start;
    std::iter::from_fn(move || {
        if first == rows.end {
            return None;
        }
        ends.remove(&first);
        let carried_bytes = ends.values().sum();
        let new = stretches.peeking_take_while(|it| it.rows.start == first).collect_vec();
        for stretch in &new {
            *ends.entry(stretch.rows.end).or_default() += stretch.inflated_bytes;
        }
        let left = ends.keys().next().unwrap_or(&rows.end) - first;
        let piece = first..first + left.div_ceil(left.div_ceil(rows_at_once));
        first = piece.end;
        Some((piece, Needs { new, carried_bytes }))
    })
}

fn inflating<'t>(stretch: Arc<Stretch>) -> Start<'t> {
    let inflate = move || {
        stretch.inflate();
        Ok(Batch::nothing())
    };
    Box::new(|| Box::new(inflate))
}

/// A wave has at most `most_bytes` of pages, or else only those that its first rows need.
pub(super) fn in_waves<'t>(
    cuts: impl Iterator<Item = Result<Cut<'t>>> + Send + 't,
    most_bytes: u64,
) -> Pieces<'t> {
    let waves = cuts.peekable().batching(move |cuts| {
        let first = match cuts.next()? {
            Ok(first) => first,
            Err(error) => return Some(vec![Err(error)]),
        };
        let mut bytes = first.needs.carried_bytes + first.needs.new_bytes();
        let mut stretches = first.needs.new;
        let mut starts = vec![first.start];
        let mut fits = |cut: &Result<Cut<'t>>| {
            let Ok(cut) = cut else { return false };
            bytes += cut.needs.new_bytes() + WAITING_BYTES;
            bytes <= most_bytes
        };
        while let Some(Ok(cut)) = cuts.next_if(&mut fits) {
            stretches.extend(cut.needs.new);
            starts.push(cut.start);
        }
        stretches.retain(|it| it.inflated_bytes >= LEAST_TASK_BYTES);
        // With the longest first, the threads end at about the same time.
        stretches.sort_by_key(|it| std::cmp::Reverse(it.inflated_bytes));
        Some(stretches.into_iter().map(inflating).chain(starts).map(Ok).collect())
    });
    Box::new(waves.flatten().map_ok(|start| start()))
}
