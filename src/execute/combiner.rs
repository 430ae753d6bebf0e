//! The master of a round. It cuts the sweep into tasks, combines their states, and delivers the
//! aggregates that only the end of the sweep finishes.

use std::ops::Range;

use aggplan_aggregators::{
    Buffer,
    internal::{RowPartial, RowReduction},
};
use aggplan_planner::{Axis, Domain, Instruction, Kind, NodeId};
use itertools::Itertools;

use super::{
    Stop,
    elementwise::Scratch,
    groups::Groups,
    pairwise::Pairwise,
    round::{Round, Spot, Window},
    within_rows::reduction,
};
use crate::{
    Tensor,
    coordinator::{Master, Verdict},
    prepare::Prepared,
};

/// The aggregates of a round that are scalars.
pub(super) type Scalars = Vec<(NodeId, Tensor)>;

/// Some whole rows, or some whole columns.
#[derive(serde::Serialize, serde::Deserialize)]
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
    /// The aggregators of each strip.
    AcrossRows(Vec<Groups>),
    /// A sum for each partner of each row.
    Pairs(Vec<f64>),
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
                        .map(|(a, b)| a.merged(b))
                        .try_collect()?;
                }
                (Partial::WithinRows(reduction, left), Partial::WithinRows(_, right)) => {
                    left.iter_mut()
                        .zip(right)
                        .for_each(|(left, right)| *left = reduction.combine(*left, right));
                }
                (Partial::Pairs(left), Partial::Pairs(right)) => {
                    left.iter_mut().zip(right).for_each(|(left, right)| *left += right)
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
pub(super) fn cut(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> + Clone {
    range
        .clone()
        .step_by(length as usize)
        .map(move |start| start..range.end.min(start.saturating_add(length)))
}

/// The tasks of a sweep along an axis of a domain.
pub(super) fn tasks<'p>(
    prepared: &'p Prepared<'_>,
    (axis, domain): (Axis, Domain),
    length: u64,
) -> Box<dyn Iterator<Item = Task> + Send + 'p> {
    let of_band = move |band: usize| {
        cut(0..prepared.layout.bands[band].width, length)
            .map(move |columns| Task::Columns(Window { band, columns }))
    };
    match axis {
        Axis::Rows => Box::new(cut(0..prepared.rows.of(domain).len(), length).map(Task::Rows)),
        _ => Box::new(prepared.layout.swept(domain).into_iter().flat_map(of_band)),
    }
}

impl<'r> Combiner<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let node = round.node;
        let tasks =
            tasks(round.run.prepared, (node.axis, node.domain), node.configuration.task_length);
        Self { round, tasks, band: Default::default(), earlier_bands: None }
    }

    fn close_band(&mut self) -> aggplan_aggregators::Result<()> {
        let bands = self.earlier_bands.take().into_iter().chain(self.band.1.take(State::merged)?);
        self.earlier_bands =
            bands.map(Ok).reduce(|left, right| left?.merged(right?)).transpose()?;
        Ok(())
    }

    /// Delivers an aggregate from what its tasks left. Without columns there were none.
    fn deliver(
        &self,
        step: &Instruction,
        partial: Option<Partial>,
        scratch: &mut Scratch,
        mut scalar: Option<&mut [u8]>,
    ) -> Result<(), Stop> {
        let (round, node) = (self.round, &self.round[step.node]);
        // The results of a scalar come in order, so each takes the front of what is left.
        let mut register = |values: usize| {
            scalar.as_mut().and_then(|rest| rest.split_off_mut(..values * size_of::<f64>()))
        };
        let at_once = round.node.configuration.block_values.min(1024);
        let at = |row: u64| Spot { row, ..Spot::default() };
        match (partial, reduction(&node.op)) {
            (Some(Partial::AcrossRows(strips)), _) => {
                let windows = round.windows().collect_vec();
                for (strip, mut groups) in round.strips(step.node, &windows).zip(strips) {
                    let is_whole = !node.kind.has_columns()
                        || strip.width() as u64
                            == round.run.prepared.layout.bands[strip.band].width;
                    for batch in groups.batches(is_whole) {
                        round.run.session.go_on()?;
                        groups.finish(
                            round,
                            step.node,
                            (batch.clone(), strip.band),
                            &mut scratch.result,
                        )?;
                        let spot = Spot {
                            band: strip.band,
                            row: round.first_group(step.node) + batch.start as u64,
                            column: strip.columns.start,
                        };
                        round.deliver(
                            step,
                            (spot, batch.len()),
                            scratch,
                            register(batch.len() * strip.width()),
                        )?;
                    }
                }
            }
            (partial, Some(reduction)) => {
                for rows in
                    cut(0..if node.kind.has_rows() { round.rows } else { node.breadth() }, at_once)
                {
                    let (start, end) = (rows.start as usize, rows.end as usize);
                    match &partial {
                        Some(Partial::WithinRows(_, all)) => {
                            reduction.finish(&all[start..end], &mut scratch.result[0])
                        }
                        _ => reduction.finish(
                            &vec![reduction.of_nothing(); end - start],
                            &mut scratch.result[0],
                        ),
                    }
                    round.deliver(step, (at(rows.start), 1), scratch, register(end - start))?;
                }
            }
            (partial, None) => {
                let width = node.breadth() as usize;
                let zeros = vec![0.0; if partial.is_none() { width } else { 0 }];
                for row in 0..round.rows {
                    let totals = if let Some(Partial::Pairs(all)) = &partial {
                        &all[row as usize * width..][..width]
                    } else {
                        &zeros
                    };
                    round.deliver_floats(step, at(row), totals, scratch, None)?;
                }
            }
        }
        Ok(())
    }
}

impl Master for Combiner<'_> {
    type Task = Task;
    type State = State;
    type Result = Scalars;
    type Error = Stop;

    fn end_round(&mut self) -> Result<Verdict<Scalars>, Stop> {
        self.close_band()?;
        let round = self.round;
        let mut partials = self.earlier_bands.take().into_iter().flat_map(|state| state.partials);
        let (mut scalars, mut scratch) = (Vec::new(), Scratch::default());
        for step in round.across_sweep() {
            let node = &round[step.node];
            let mut scalar = (node.kind == Kind::Scalar)
                .then(|| Buffer::zeroed(node.breadth() as usize * size_of::<f64>()));
            self.deliver(step, partials.next(), &mut scratch, scalar.as_deref_mut())?;
            scalars.extend(
                scalar
                    .map(|values| round.run.scalar(step.node, values))
                    .transpose()?
                    .map(|it| (step.node, it)),
            );
        }
        Ok(Verdict::Halt(scalars))
    }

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
