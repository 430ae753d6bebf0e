//! An aggregate across rows, as strips of columns that each fold their rows by the grouped contract.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{AnyTile, Buffer, GroupedRows, Grouping, Tile, Unrounded};
use aggplan_planner::{
    Action, Constraint, Format, Instruction, NodeId, Op,
    geometry::{TILE_COLUMNS, TILE_VALUES, leaf_rows},
};

use super::{
    contract::{Position, Reduction, SparseOperands, check_size, downcast},
    strip::{Blueprint, Strip},
};
use crate::{
    Result,
    execute::{
        delivery::Delivery,
        kernels::{Scratch, labels::Labels},
        ranges::{ColumnRange, Section, TileOrigin, cut, len},
        round::Round,
        stop::Stop,
    },
};

/// About how many results of several groups are handed on at once.
pub(super) const VALUES_AT_ONCE: usize = 1024;

pub(super) struct AcrossRows {
    aggregate: Aggregate,
    /// The columns that it is begun on. Those of a `per_row` value are its extra axis.
    ranges: Vec<ColumnRange>,
    /// The strips of each of those, one after the other.
    strips: Vec<Strip>,
    first_strips: Vec<usize>,
}

/// What its instruction says.
#[derive(Clone)]
pub(super) struct Aggregate {
    pub id: NodeId,
    operands: usize,
    is_along: bool,
    is_in_rounds: bool,
    is_scaled: bool,
    is_weighted: bool,
    /// The groups that this round is for.
    pub groups: Option<Range<u64>>,
    /// For each group and column: one, or one for each number of a list or each weight of a row.
    results: u64,
    strip_columns: u64,
}

/// Some rows, and the column of their groups' numbers if they have one.
struct Labelled<'t> {
    rows: GroupedRows<'t>,
    labels: Option<Tile<'t>>,
}

impl Aggregate {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let id = instruction.node;
        let (
            &Action::Aggregate { is_along, is_in_rounds, is_scaled, .. },
            &Op::AcrossRows { is_weighted, is_grouped, .. },
        ) = (&instruction.action, &round[id].op)
        else {
            unreachable!("it is an aggregate across rows")
        };
        // A sparse row cannot be cut.
        let is_one_strip = round.is_sparse() && round[id].kind.has_columns();
        let results = round.env.graph.results(id).unwrap_or(1);
        let places = round.slice_of(id);
        Self {
            id,
            operands: instruction.operands.len(),
            is_along,
            is_in_rounds,
            is_scaled,
            is_weighted,
            groups: is_grouped.then(|| places.start / results..places.end / results),
            results,
            strip_columns: if is_one_strip { u64::MAX } else { TILE_COLUMNS as u64 },
        }
    }

    pub fn blueprint(&self, round: &Round<'_>, strip: &ColumnRange) -> Blueprint {
        let env = round.env;
        let node = &round[self.id];
        let types = &env.structure.types;
        let description =
            types.description(self.id, strip.band).expect("an aggregate is described");
        let mut intrinsic = types.intrinsic(env.graph, self.id, strip.band, strip.width());
        if self.is_in_rounds
            && let Some(uri) = &description.in_rounds
        {
            intrinsic.uri = uri.clone();
        }
        let has_missing = types.masked.contains(&self.id);
        let columns =
            if node.kind.has_columns() { env.statistics.extent(node.domain).columns() } else { 1 };
        let is_grouped = self.groups.is_some();
        Blueprint {
            intrinsic: intrinsic.into(),
            grouping: (is_grouped || has_missing)
                .then(|| Grouping::new(self.group_count(), has_missing)),
            holds_groups: description.grouped_bytes.is_some(),
            leaf_rows: description.mergeable.then(|| leaf_rows(columns, env.graph.groups(self.id))),
            expected_rows: (!description.mergeable && !is_grouped).then(|| len(&round.whole.rows)),
        }
    }

    pub fn group_count(&self) -> usize {
        self.groups.as_ref().map_or(1, len)
    }

    fn first_group(&self) -> u64 {
        self.groups.as_ref().map_or(0, |groups| groups.start)
    }

    /// `others` are the operands after the values. Factors are widened in `buffer`.
    fn rows<'t>(
        &self,
        round: &Round<'_>,
        values: AnyTile<'t>,
        others: &[Tile<'t>],
        buffer: &'t mut Buffer,
    ) -> Labelled<'t> {
        let mut rows = GroupedRows::new(values);
        let mut others = others.iter().copied();
        if self.is_scaled {
            let factors = buffer.reuse_as(values.rows());
            others.next().expect("it has factors").widen(round.env.level(), factors);
            rows.factors = Some(factors);
        } else if self.is_weighted {
            rows.weights = others.next();
        }
        Labelled { rows, labels: others.next() }
    }

    fn fold(
        &self,
        round: &Round<'_>,
        strip: &mut Strip,
        all: &Labelled<'_>,
        scratch: &mut FoldingScratch<'_>,
    ) -> Result<()> {
        let failure = |cause: crate::error::OwnError| round.env.failure(self.id, cause);
        let count = all.rows.values.rows();
        let mut done = 0;
        while done < count && !strip.is_complete() {
            let room = strip.room().map_err(|cause| failure(cause.into()))?;
            let some = done..done + room.min(TILE_VALUES.min(count - done) as u64) as usize;
            let mut rows = all.rows.part(some.clone());
            if let Some(labels) = all.labels {
                let labels = labels.part(some.clone(), 0..1);
                let count = round[self.id].breadth() / self.results;
                let groups = scratch.labels.read(&labels, self.first_group(), count);
                rows.groups = Some(groups.map_err(|cause| failure(cause.into()))?);
            }
            strip
                .fold(round.env.registry(), &rows, scratch.grouping)
                .map_err(|cause| failure(cause.into()))?;
            done = some.end;
        }
        Ok(())
    }

    /// Replaces `result` with that of some groups of a strip, counted from the first that it holds.
    pub fn finish(
        &self,
        round: &Round<'_>,
        strip: &mut Strip,
        range: &ColumnRange,
        groups: Range<usize>,
        result: &mut Unrounded,
    ) -> Result<()> {
        let env = round.env;
        result.clear();
        let accumulator =
            strip.accumulator(env.registry()).map_err(|cause| env.failure(self.id, cause))?;
        accumulator.finish(groups.clone(), result).map_err(|cause| env.failure(self.id, cause))?;
        let width = range.width() * self.results as usize;
        if !env.dtype(self.id, range.band).is_float()
            && let Some(empty) = result.floats.iter().position(|value| value.is_nan())
        {
            let group = self.first_group() + (groups.start + empty / width) as u64;
            let advice = "divide the values by 1 to get NaN for such a group";
            return Err(env.failure(
                self.id,
                format!("in group {group}, there are no contributions; {advice}"),
            ));
        }
        check_size(round, self.id, result, groups.len() * width)
    }
}

struct FoldingScratch<'s> {
    labels: &'s mut Labels,
    grouping: &'s mut Buffer,
}

impl AcrossRows {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let aggregate = Aggregate::new(round, instruction);
        Self { aggregate, ranges: Vec::new(), strips: Vec::new(), first_strips: Vec::new() }
    }

    /// Frees the old strips. The new ones allocate nothing until they are fed, so those of all the
    /// aggregates of a block are freed first.
    fn make_strips(&mut self, round: &Round<'_>) {
        let strip_columns = self.aggregate.strip_columns;
        self.strips = Vec::new();
        self.strips
            .reserve_exact(self.ranges.iter().map(|range| range.cut(strip_columns).count()).sum());
        self.first_strips.clear();
        for range in &self.ranges {
            self.first_strips.push(self.strips.len());
            let mut of_full_width = None;
            for strip in range.cut(strip_columns) {
                let make = || Arc::new(self.aggregate.blueprint(round, &strip));
                let is_full = strip.width() as u64 == strip_columns;
                let blueprint =
                    if is_full { of_full_width.get_or_insert_with(make).clone() } else { make() };
                self.strips.push(Strip::new(blueprint));
            }
        }
    }

    fn close(&mut self, round: &Round<'_>) -> Result<()> {
        let closed = self.strips.iter_mut().try_for_each(Strip::close);
        closed.map_err(|cause| round.env.failure(self.aggregate.id, cause))
    }

    /// Delivers each group's results for adjacent strips as one piece.
    fn deliver(
        aggregate: &Aggregate,
        strips: &mut [Strip],
        range: &ColumnRange,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), Stop> {
        let round = delivery.round;
        let at_once = match strips {
            [only] if only.blueprint.holds_groups => (VALUES_AT_ONCE / range.width()).max(1),
            _ => 1,
        };
        let mut of_strip = Unrounded::default();
        for groups in cut(0..aggregate.group_count() as u64, at_once as u64) {
            let held = groups.start as usize..groups.end as usize;
            let result = &mut delivery.scratch.result;
            if let [only] = strips {
                aggregate.finish(round, only, range, held, result)?;
            } else {
                result.clear();
                for (strip, own) in strips.iter_mut().zip(range.cut(aggregate.strip_columns)) {
                    aggregate.finish(round, strip, &own, held.clone(), &mut of_strip)?;
                    result.reserve(range.width(), !of_strip.integers.is_empty());
                    result.append(&of_strip);
                }
            }
            if aggregate.results > 1 {
                // With a list, groups come one at a time, and each result of a column starts a row.
                result.transpose(0, range.width());
            }
            let row = (aggregate.first_group() + groups.start) * aggregate.results;
            delivery.deliver(
                TileOrigin { band: range.band, row, column: range.columns.start },
                len(&groups) * aggregate.results as usize,
            )?;
            if !aggregate.is_along {
                round.env.session.go_on()?;
            }
        }
        Ok(())
    }
}

impl Reduction for AcrossRows {
    fn begin(&mut self, round: &Round<'_>, section: &Section) {
        let node = &round[self.aggregate.id];
        let of_row = [ColumnRange::of_breadth(if self.aggregate.groups.is_some() {
            1
        } else {
            round.env.breadth(self.aggregate.id) / self.aggregate.results
        })];
        let ranges = if node.kind.has_columns() { &section.columns[..] } else { &of_row };
        let is_alike = |old: &ColumnRange, new: &ColumnRange| {
            old.band == new.band && old.width() == new.width()
        };
        let fits = matches!((&self.ranges[..], ranges), ([old], [new]) if is_alike(old, new));
        self.ranges.clear();
        self.ranges.extend_from_slice(ranges);
        if fits {
            self.strips.iter_mut().for_each(Strip::reset);
        } else {
            self.make_strips(round);
        }
    }

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let aggregate = &self.aggregate;
        let Scratch { operands: [factors, ..], labels, grouping, .. } = scratch;
        let (own, presence) = operands.split_at(aggregate.operands);
        let (values, others) = own.split_first().expect("an aggregate has values");
        if aggregate.is_scaled {
            round.run.observations.note_widening(aggregate.id, others);
        }
        let mut first_strip = 0;
        if round[aggregate.id].kind.has_columns() {
            let column = position.origin.column - self.ranges[position.range].columns.start;
            first_strip = self.first_strips[position.range] + column as usize / TILE_COLUMNS;
        }
        // Only an extra axis makes the values wider than a strip.
        let starts = (0..values.columns()).step_by(TILE_COLUMNS);
        for (start, strip) in starts.zip(&mut self.strips[first_strip..]) {
            let part =
                values.part(0..values.rows(), start..values.columns().min(start + TILE_COLUMNS));
            let mut all = aggregate.rows(round, AnyTile::Dense(part), others, factors);
            all.rows.presence = presence.first().copied();
            aggregate.fold(round, strip, &all, &mut FoldingScratch { labels, grouping })?;
        }
        Ok(())
    }

    fn feed_sparse(
        &mut self,
        round: &Round<'_>,
        operands: &SparseOperands<'_>,
        scratch: &mut Scratch,
    ) -> Result<(), Stop> {
        let aggregate = &self.aggregate;
        // Zeros times such a factor would not stay zeros.
        let has_factors =
            aggregate.is_scaled || round.env.graph.weight_matrix(aggregate.id).is_some();
        if has_factors && !operands.others[0].is_finite(round.env.level()) {
            return Err(Stop::Unsound(Constraint::Format(Format::Dense)));
        }
        let Scratch { sparse_factors, labels, grouping, .. } = scratch;
        let all =
            aggregate.rows(round, AnyTile::Sparse(operands.rows), operands.others, sparse_factors);
        Ok(aggregate.fold(
            round,
            &mut self.strips[0],
            &all,
            &mut FoldingScratch { labels, grouping },
        )?)
    }

    fn pass_over(&mut self, rows: u64) -> bool {
        if !self.strips.iter().all(|strip| strip.fits_in_leaf(rows)) {
            return false;
        }
        for strip in &mut self.strips {
            strip.pass_over(rows);
        }
        true
    }

    fn next_round(&mut self) -> bool {
        let mut goes_on = false;
        for strip in &mut self.strips {
            goes_on |= strip.next_round();
        }
        goes_on
    }

    fn partial(&mut self, round: &Round<'_>) -> Result<Box<dyn Reduction>> {
        self.close(round)?;
        Ok(Box::new(Self {
            aggregate: self.aggregate.clone(),
            ranges: std::mem::take(&mut self.ranges),
            strips: std::mem::take(&mut self.strips),
            first_strips: std::mem::take(&mut self.first_strips),
        }))
    }

    fn merge(&mut self, round: &Round<'_>, later: Box<dyn Reduction>) -> Result<()> {
        for (earlier, later) in self.strips.iter_mut().zip(downcast::<Self>(later).strips) {
            earlier.merge(later).map_err(|cause| round.env.failure(self.aggregate.id, cause))?;
        }
        Ok(())
    }

    fn save(&mut self, _: &Round<'_>, bytes: &mut Vec<u8>) -> Result<()> {
        Ok(self.strips.iter_mut().try_for_each(|strip| strip.save(bytes))?)
    }

    fn load(&mut self, round: &Round<'_>, bytes: &mut &[u8]) -> Result<()> {
        Ok(self.strips.iter_mut().try_for_each(|strip| strip.load(round.env.registry(), bytes))?)
    }

    fn copy_out(
        &mut self,
        round: &Round<'_>,
        take: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.close(round)?;
        for strip in &mut self.strips {
            let mut bytes = Vec::new();
            strip.save(&mut bytes)?;
            strip.load(round.env.registry(), &mut &bytes[..])?;
            take(bytes)?;
        }
        Ok(())
    }

    fn copy_in(
        &mut self,
        round: &Round<'_>,
        next: &mut dyn FnMut() -> Result<Vec<u8>>,
    ) -> Result<()> {
        self.close(round)?;
        for strip in &mut self.strips {
            let mut later = Strip::new(strip.blueprint.clone());
            later.load(round.env.registry(), &mut &next()?[..])?;
            strip.merge(later).map_err(|cause| round.env.failure(self.aggregate.id, cause))?;
        }
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        self.close(delivery.round)?;
        let aggregate = &self.aggregate;
        if aggregate.is_along {
            // A block is then one write, and not one for each strip.
            return Self::deliver(aggregate, &mut self.strips, &self.ranges[0], delivery);
        }
        // Each strip is freed once it is delivered.
        let ranges = self.ranges.iter().flat_map(|range| range.cut(aggregate.strip_columns));
        for (strip, range) in self.strips.drain(..).zip(ranges) {
            Self::deliver(aggregate, &mut [strip], &range, delivery)?;
        }
        Ok(())
    }
}
