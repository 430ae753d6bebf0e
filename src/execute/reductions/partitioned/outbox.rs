//! Hands on the results of a partition's groups, many at a time, since each delivery may be a write to a file.

use std::{ops::Range, sync::Mutex};

use aggplan_aggregators::Unrounded;
use aggplan_planner::Instruction;

use crate::{
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{ColumnRange, TileOrigin, cut},
        reductions::{
            across_rows::{Aggregate, VALUES_AT_ONCE},
            strip::Strip,
        },
        round::Round,
        stop::Stop,
    },
    runtime::lock,
};

/// The numbers of an aggregate that is a scalar, which all threads fill in.
pub(super) type Register<'r> = Mutex<&'r mut [u8]>;

pub(super) struct Outbox<'o, 'r> {
    round: &'o Round<'o>,
    instruction: &'o Instruction,
    range: &'o ColumnRange,
    register: Option<&'o Register<'r>>,
    /// The rows of results that each group has: one, or one for each number of a list.
    rows_of_group: u64,
    /// The groups whose results wait in the scratch's `result`.
    waiting: Range<u64>,
    scratch: Scratch,
    next: Unrounded,
}

impl<'o, 'r> Outbox<'o, 'r> {
    /// For some columns of the groups from `first_group` on.
    pub fn new(
        round: &'o Round<'o>,
        instruction: &'o Instruction,
        range: &'o ColumnRange,
        register: Option<&'o Register<'r>>,
        first_group: u64,
    ) -> Self {
        Self {
            round,
            instruction,
            range,
            register,
            rows_of_group: round.env.graph.results(instruction.node).unwrap_or(1),
            waiting: first_group..first_group,
            scratch: Scratch::default(),
            next: Unrounded::default(),
        }
    }

    /// Takes the results of all the groups of a strip, which are the next ones.
    pub fn push(&mut self, aggregate: &Aggregate, strip: &mut Strip) -> Result<(), Stop> {
        let of_group = self.range.width() * self.rows_of_group as usize;
        let most_groups = (VALUES_AT_ONCE / of_group).max(1) as u64;
        let at_once = if strip.blueprint.holds_groups { most_groups } else { 1 };
        for groups in cut(0..aggregate.group_count() as u64, at_once) {
            let count = groups.end - groups.start;
            let held = groups.start as usize..groups.end as usize;
            aggregate.finish(self.round, strip, self.range, held, &mut self.next)?;
            if self.rows_of_group > 1 {
                self.next.transpose(0, self.range.width());
            }
            // A group without a result lacks the exact values that others have beside their floats.
            let goes_alone = self.next.floats.iter().any(|value| value.is_nan());
            if goes_alone || self.waiting.end - self.waiting.start + count > most_groups {
                self.flush()?;
            }
            let result = &mut self.scratch.result;
            result.reserve(most_groups as usize * of_group, !self.next.integers.is_empty());
            result.append(&self.next);
            self.waiting.end += count;
            if goes_alone {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Stop> {
        let Self { round, instruction, range, .. } = *self;
        let Range { start, end } = self.waiting;
        if start == end {
            return Ok(());
        }
        let mut numbers = self.register.map(lock);
        let row = start * self.rows_of_group;
        let offset = row as usize * round.env.dtype(instruction.node, range.band).size();
        let register = numbers.as_mut().map(|numbers| &mut numbers[offset..]);
        let origin = TileOrigin { band: range.band, row, column: range.columns.start };
        let mut delivery = Delivery { round, instruction, scratch: &mut self.scratch, register };
        delivery.deliver(origin, ((end - start) * self.rows_of_group) as usize)?;
        self.scratch.result.clear();
        self.waiting = end..end;
        Ok(round.env.session.go_on()?)
    }
}
