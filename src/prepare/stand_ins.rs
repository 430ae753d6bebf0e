//! The arrays that a table and the keys are to a job: described from estimates, and after a staging real.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::Location;

use crate::{
    Arrangement, DType,
    source::Tensors,
    stage::{Route, RowLabel, Stack, Staged},
    storage::Spool,
    table::{Feed, Shape},
    tensors::{Backing, Entry, Part},
};

fn described(copies: u64, location: Location, density: Option<f64>) -> Backing<'static> {
    Backing::Described {
        copies: copies as usize,
        is_in_memory: location == Location::Memory,
        density: density.unwrap_or(1.0),
        is_sparse: density.is_some(),
        groups: None,
    }
}

fn array(name: String, backing: Backing<'static>, dtype: DType, shape: &[u64]) -> Tensors<'static> {
    let shape: Vec<_> = shape.iter().map(|&length| length as usize).collect();
    Tensors::new(
        vec![Part::new(name, backing, [Entry::unchecked("", dtype, &shape)].into())],
        false,
        None,
    )
}

fn checkpoints(parts: Vec<Part<'static>>, entries: &[Entry]) -> Tensors<'static> {
    let is_array = matches!(entries, [only] if only.name.is_empty());
    Tensors::new(parts, !is_array, Some(Arrangement::Stack))
}

/// The stack of a table of numbers.
fn matrix(feed: &Feed, backing: Backing<'static>, rows: u64, width: u64) -> Tensors<'static> {
    Tensors {
        columns: feed.names(&feed.projection.stack),
        ..array(feed.name(), backing, DType::F64, &[rows, width])
    }
}

/// The stack of a table: what was staged, or else its description.
pub(super) fn stack(feed: &Feed, route: &Route) -> Tensors<'static> {
    match &route.rows {
        Some(staged) => staged_stack(feed, staged),
        None => described_stack(feed, expected_rows(feed, route), location(route)),
    }
}

/// A pass that reads the table itself finds each block in memory.
fn location(route: &Route) -> Location {
    route.location.unwrap_or(Location::Memory)
}

fn expected_rows(feed: &Feed, route: &Route) -> u64 {
    route.census().map_or(feed.schema().rows.max(1), |census| census.counts.rows)
}

fn staged_stack(feed: &Feed, staged: &Staged) -> Tensors<'static> {
    let rows = staged.rows;
    match &staged.stack {
        Stack::Dense(spool) => {
            matrix(feed, Backing::spooled(spool, 0), rows, feed.projection.stack.len() as u64)
        }
        Stack::Sparse(stored) => matrix(feed, Backing::Sparse(stored.clone()), rows, stored.width),
        Stack::Checkpoints { spool, entries, labels } => {
            let row_bytes = spool.len() / rows;
            let part = |(RowLabel { name, absent }, row): (&RowLabel, u64)| {
                let mut own = entries.clone();
                for &position in absent {
                    Arc::make_mut(&mut own)[position].is_absent = true;
                }
                Part::new(name.clone(), Backing::spooled(spool, row * row_bytes), own)
            };
            checkpoints(labels.iter().zip(0..).map(part).collect(), entries)
        }
    }
}

fn described_stack(feed: &Feed, rows: u64, location: Location) -> Tensors<'static> {
    match &feed.schema().shape {
        Shape::Columns => {
            matrix(feed, described(1, location, None), rows, feed.projection.stack.len() as u64)
        }
        &Shape::Sparse { width, entries, .. } => {
            let density = (entries as f64 / (rows as f64 * width.max(1) as f64)).min(1.0);
            matrix(feed, described(1, location, Some(density)), rows, width)
        }
        Shape::Tensors(entries) => {
            let part = Part::new(feed.name(), described(rows, location, None), entries.clone());
            checkpoints(vec![part], entries)
        }
    }
}

/// Each input that the table gives, and the input that is `keys` once those are numbered.
pub(super) fn all(
    feed: Option<&Feed>,
    keys: Option<usize>,
    route: &Route,
) -> BTreeMap<usize, Tensors<'static>> {
    let staged = route.rows.as_deref();
    let column = |name: &str, spool: Option<&Arc<Spool>>, dtype: DType| match spool {
        Some(spool) => {
            let rows = spool.len() / dtype.size() as u64;
            array(name.into(), Backing::spooled(spool, 0), dtype, &[rows])
        }
        None => {
            let rows = feed.map(|feed| expected_rows(feed, route));
            array(name.into(), described(1, location(route), None), dtype, rows.as_slice())
        }
    };
    let mut all = BTreeMap::new();
    if let Some(feed) = feed {
        all.insert(feed.input, stack(feed, route));
        for (at, number) in feed.projection.numbers.iter().enumerate() {
            let spool = staged.map(|staged| &staged.numbers[at]);
            all.insert(number.input, column(&feed.name(), spool, DType::F64));
        }
    }
    let has_key_columns = feed.is_some_and(|feed| !feed.projection.keys.is_empty());
    if let Some(input) = keys
        && (route.keys.is_some() || has_key_columns)
    {
        all.insert(input, column("it", route.labels.as_ref(), DType::I32));
    }
    all
}
