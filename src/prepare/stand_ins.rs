//! The arrays that a table and the keys are to a job: described from estimates, and after a staging real.

use std::sync::Arc;

use aggplan_planner::Location;

use super::Intake;
use crate::{
    Arrangement, DType,
    source::{Backing, Entry, Part, Tensors},
    stage::{Route, Spool, Stack, Staged},
    table::{Feed, Shape},
};

fn described(copies: u64, location: Location, density: Option<f64>) -> Backing<'static> {
    Backing::Described {
        copies: copies as usize,
        is_in_memory: location == Location::Memory,
        density: density.unwrap_or(1.0),
        is_sparse: density.is_some(),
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

pub(super) fn stack(feed: &Feed, staged: Option<&Staged>, location: Location) -> Tensors<'static> {
    let (schema, width) = (feed.schema(), feed.projection.stack.len() as u64);
    let rows = staged.map_or(schema.rows.max(1), |staged| staged.rows);
    let checkpoints = |parts, entries: &[Entry]| {
        Tensors::new(
            parts,
            !matches!(entries, [only] if only.name.is_empty()),
            Some(Arrangement::Stack),
        )
    };
    let (backing, width) = match (staged.map(|staged| &staged.stack), &schema.shape) {
        (Some(Stack::Dense(spool)), _) => (Backing::spooled(spool, 0), width),
        (Some(Stack::Sparse(stored)), _) => (Backing::Sparse(stored.clone()), stored.width),
        (Some(Stack::Checkpoints(spool, entries, names)), _) => {
            let part = |(name, row): (&String, u64)| {
                Part::new(
                    name.clone(),
                    Backing::spooled(spool, row * (spool.len() / rows)),
                    entries.clone(),
                )
            };
            return checkpoints(names.iter().zip(0..).map(part).collect(), entries);
        }
        (None, Shape::Columns) => (described(1, location, None), width),
        (None, &Shape::Sparse { width, entries, .. }) => (
            described(
                1,
                location,
                Some((entries as f64 / (rows as f64 * width.max(1) as f64)).min(1.0)),
            ),
            width,
        ),
        (None, Shape::Tensors(entries)) => {
            return checkpoints(
                vec![Part::new(feed.name(), described(rows, location, None), entries.clone())],
                entries,
            );
        }
    };
    Tensors {
        columns: feed.names(&feed.projection.stack),
        ..array(feed.name(), backing, DType::F64, &[rows, width])
    }
}

/// Each input that the table gives, and the keys once they are numbered.
pub(super) fn all(intake: &Intake<'_>, route: &Route) -> Vec<(usize, Tensors<'static>)> {
    // A pass that reads the table itself finds each block in memory.
    let (location, staged, mut all) =
        (route.location.unwrap_or(Location::Memory), route.rows.as_deref(), Vec::new());
    let column = |name: &str, spool: Option<&Arc<Spool>>, dtype: DType| {
        let rows = spool
            .map(|spool| spool.len() / dtype.size() as u64)
            .or(intake.feed.as_ref().map(|feed| feed.schema().rows.max(1)));
        let backing =
            spool.map_or(described(1, location, None), |spool| Backing::spooled(spool, 0));
        array(name.into(), backing, dtype, rows.as_slice())
    };
    if let Some(feed) = &intake.feed {
        all.push((feed.input, stack(feed, staged, location)));
        for (at, &(input, _)) in feed.projection.numbers.iter().enumerate() {
            all.push((
                input,
                column(&feed.name(), staged.map(|staged| &staged.numbers[at]), DType::F64),
            ));
        }
    }
    let keys = intake.keys.filter(|&input| route.keys.is_some() || intake.feeds(input));
    all.extend(keys.map(|input| {
        (input, column("it", route.keys.as_ref().map(|keys| &keys.labels), DType::I32))
    }));
    all
}
