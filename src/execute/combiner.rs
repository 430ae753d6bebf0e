//! The master of a round. It cuts the sweep into tasks, combines their states, and delivers the
//! aggregates that only the end of the sweep finishes.

use std::ops::Range;

use aggplan_aggregators::{Aggregator, Buffer, RowPartial, RowReduction};
use aggplan_planner::{Action, Instruction, Kind, NodeId};
use itertools::Itertools;

use super::{
    Stop,
    accumulate::{merged, reduction, strips},
    elementwise::Scratch,
    pairwise::Pairwise,
    round::{Round, Spot, Window},
};
use crate::{Tensor, coordinator::Master};

/// Some whole rows, or some whole columns.
pub(super) enum Task {
    Rows(Range<u64>),
    Columns(Window),
}

/// What a task leaves: one partial for each aggregate across the sweep, in the schedule's order.
pub(super) struct State {
    pub band: usize,
    pub partials: Vec<Partial>,
}

pub(super) enum Partial {
    /// An aggregator for each strip.
    AcrossRows(Vec<Aggregator>),
    /// A reduction for each row.
    WithinRows(RowReduction, Vec<RowPartial>),
}

impl State {
    fn merged(mut self, later: Self) -> aggplan_aggregators::Result<Self> {
        for pair in self.partials.iter_mut().zip(later.partials) {
            match pair {
                (Partial::AcrossRows(earlier), Partial::AcrossRows(later)) => {
                    *earlier = std::mem::take(earlier)
                        .into_iter()
                        .zip(later)
                        .map(|(a, b)| merged(a, b))
                        .try_collect()?;
                }
                (Partial::WithinRows(reduction, left), Partial::WithinRows(_, right)) => {
                    left.iter_mut()
                        .zip(right)
                        .for_each(|(left, right)| *left = reduction.combine(*left, right));
                }
                _ => unreachable!("all tasks of a round have one schedule"),
            }
        }
        Ok(self)
    }
}

pub(super) struct Combiner<'r> {
    round: &'r Round<'r>,
    tasks: Box<dyn Iterator<Item = Task> + Send + 'r>,
    /// The tasks of the current band are combined pairwise, and the bands from left to right.
    band: (usize, Pairwise<State>),
    earlier_bands: Option<State>,
}

/// `range` in pieces of `length`.
pub(super) fn cut(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    range
        .clone()
        .step_by(length as usize)
        .map(move |start| start..range.end.min(start.saturating_add(length)))
}

impl<'r> Combiner<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let length = round.node.configuration.task_length;
        let by_columns = move |Window { band, columns }| {
            cut(columns, length).map(move |columns| Task::Columns(Window { band, columns }))
        };
        let tasks: Box<dyn Iterator<Item = Task> + Send> = match round.by_rows {
            true => Box::new(cut(0..round.rows, length).map(Task::Rows)),
            false => Box::new(round.windows().flat_map(by_columns)),
        };
        Self { round, tasks, band: Default::default(), earlier_bands: None }
    }

    fn close_band(&mut self) -> aggplan_aggregators::Result<()> {
        let bands = self.earlier_bands.take().into_iter().chain(self.band.1.take(State::merged)?);
        self.earlier_bands =
            bands.map(Ok).reduce(|left, right| left?.merged(right?)).transpose()?;
        Ok(())
    }

    /// Returns the aggregates that are scalars.
    pub fn finish(mut self) -> Result<Vec<(NodeId, Tensor)>, Stop> {
        self.close_band()?;
        let round = self.round;
        let mut partials = self.earlier_bands.take().into_iter().flat_map(|state| state.partials);
        let (mut scalars, mut scratch) = (Vec::new(), Scratch::default());
        let is_across =
            |step: &&Instruction| matches!(step.action, Action::Aggregate { is_along: false, .. });
        for step in round.node.schedule.instructions().filter(is_across) {
            let (kind, dtype) = (round.kind(step.node), round.run.prepared.types.of(step.node, 0));
            let mut scalar = (kind == Kind::Scalar).then(|| Buffer::zeroed(dtype.size()));
            if let Some(reduction) = reduction(&round.run.prepared.graph()[step.node].op) {
                // Without columns there were no tasks.
                let of_tasks = if let Some(Partial::WithinRows(_, rows)) = partials.next() {
                    Some(rows)
                } else {
                    None
                };
                let rows = if kind.has_rows() { round.rows } else { 1 };
                for rows in cut(0..rows, round.node.configuration.block().min(1024)) {
                    let of_nothing =
                        || vec![reduction.of_nothing(); (rows.end - rows.start) as usize];
                    match &of_tasks {
                        Some(all) => reduction.finish(
                            &all[rows.start as usize..rows.end as usize],
                            &mut scratch.result[0],
                        ),
                        None => reduction.finish(&of_nothing(), &mut scratch.result[0]),
                    }
                    round.deliver(
                        step,
                        Spot { row: rows.start, ..Spot::default() },
                        &mut scratch,
                        scalar.as_deref_mut(),
                    )?;
                }
            } else if let Some(Partial::AcrossRows(aggregators)) = partials.next() {
                let windows =
                    if kind.has_columns() { round.windows().collect() } else { vec![Window::NONE] };
                for (strip, aggregator) in strips(&windows).zip(aggregators) {
                    round.run.monitor.go_on()?;
                    let outcome = aggregator.unrounded(&mut scratch.result);
                    round.finished(step.node, outcome, &scratch.result[0], strip.width())?;
                    let spot = Spot { band: strip.band, row: 0, column: strip.columns.start };
                    round.deliver(step, spot, &mut scratch, scalar.as_deref_mut())?;
                }
            }
            scalars.extend(
                scalar
                    .map(|value| Tensor::from_buffer(dtype, &[], value))
                    .transpose()?
                    .map(|it| (step.node, it)),
            );
        }
        Ok(scalars)
    }
}

impl Master for Combiner<'_> {
    type Task = Task;
    type State = State;
    type Error = Stop;

    fn next_task(&mut self) -> Option<Task> {
        self.tasks.next()
    }

    fn combine(&mut self, state: State) -> Result<(), Stop> {
        if std::mem::replace(&mut self.band.0, state.band) != state.band {
            self.close_band()?;
        }
        Ok(self.band.1.push(state, State::merged)?)
    }
}
