//! Rounds results and hands them to outputs, kept copies and registers, or says why it cannot.

use std::sync::atomic::Ordering::Relaxed;

use aggplan_aggregators::{
    Buffer, Tile, Unrepresentable, Unrounded,
    internal::{round_floats, round_integers},
};
use aggplan_planner::{Action, Constraint, Instruction, Kind, NodeId, Op};
use itertools::Itertools;

use super::{
    Run, Stop,
    elementwise::{Scratch, compute},
    extra_axis, positions,
    round::{Round, Spot},
};
use crate::{
    DType, Diagnostic, Error, NonFinite, Result,
    error::{JobOption, diagnostic},
    runtime::lock,
};

impl Round<'_> {
    /// Hands part of an aggregate's result to its outputs and its kept copy, and leaves it in
    /// `register` if that is given. A `per_row` result is some whole rows, and any other so many `groups`.
    pub fn deliver(
        &self,
        step: &Instruction,
        (spot, groups): (Spot, usize),
        scratch: &mut Scratch,
        register: Option<&mut [u8]>,
    ) -> Result<(), Stop> {
        let Action::Aggregate { outputs, .. } = &step.action else {
            unreachable!("only aggregates have results")
        };
        let (run, kind, Scratch { result: [result], rounded, .. }) =
            (self.run, self[step.node].kind, scratch);
        let (spot, len) = (spot.within(kind), result.floats.len());
        let columns =
            if kind == Kind::PerRow { self[step.node].breadth() as usize } else { len / groups };
        let rows = len / columns;
        if result.suspect {
            let at = result.floats.iter().position(|value| !value.is_finite()).unwrap_or(0);
            run.suspect(step.node, spot.band, || run.place(kind, spot, columns, at))?;
        }
        for &output in outputs {
            run.write(output, spot, (rows, columns), rounded, |dtype, out| {
                result.round(dtype, out)
            })?;
        }
        let (dtype, filling) =
            (run.prepared.types.of(step.node, spot.band), self.filling.get(&step.node));
        if register.is_some() || filling.is_some() {
            let values = register.unwrap_or_else(|| rounded.reuse(len * dtype.size()));
            result
                .round(dtype, values)
                .map_err(|unfit| run.overflow(step.node, spot, columns, unfit))?;
            if dtype.is_float() && result.integers.iter().any(|&integer| is_rounded(integer)) {
                run.rounds_integers.fetch_min(step.node, Relaxed);
            }
            if let Some(filling) = filling {
                filling.write(spot, &Tile::strided(dtype, values, rows, columns, columns)?)?;
            }
        }
        Ok(())
    }

    /// Like [`deliver`](Self::deliver), for a `per_row` result that is in no aggregator.
    pub fn deliver_floats(
        &self,
        step: &Instruction,
        spot: Spot,
        values: &[f64],
        scratch: &mut Scratch,
        register: Option<&mut [u8]>,
    ) -> Result<(), Stop> {
        let [result] = &mut scratch.result;
        result.clear();
        result.reserve(values.len(), false);
        result.floats.extend_from_slice(values);
        result.suspect = !Tile::of_row(values).is_finite(self.run.level);
        if result.suspect && self.run.prepared.graph().rewrite.is_some() {
            // Products can overflow where the norms that they stand for do not.
            return Err(Stop::Unsound(Constraint::NoRewrite));
        }
        self.deliver(step, (spot, 1), scratch, register)
    }

    /// Refuses a result of another size than an aggregator was made for.
    pub fn finished(
        &self,
        id: NodeId,
        outcome: aggplan_aggregators::Result<()>,
        result: &Unrounded,
        width: usize,
    ) -> Result<()> {
        outcome.map_err(|cause| self.run.failure(id, &cause))?;
        let is_whole = result.floats.len() == width && [0, width].contains(&result.integers.len());
        if is_whole {
            Ok(())
        } else {
            Err(self.run.failure(id, &format!("the aggregator did not report {width} values")))
        }
    }
}

impl Run<'_> {
    /// Runs an element-wise node on the values at `spot`.
    pub(super) fn compute(
        &self,
        id: NodeId,
        (spot, shape): (Spot, (usize, usize)),
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
        out: &mut Buffer,
    ) -> Result<()> {
        let (op, dtype) = (&self.prepared.graph()[id].op, self.prepared.types.of(id, spot.band));
        let node = &self.prepared.graph()[id];
        self.note_rounding(id, operands, dtype.is_float());
        let spot = spot.within(node.kind);
        match op {
            Op::Index | Op::Random | Op::PerTensor(_) | Op::Expand => {
                positions::compute(node, &self.prepared.layout, (spot, shape), operands, out);
                Ok(())
            }
            Op::AlongExtra(_) | Op::Rank | Op::Scatter => {
                extra_axis::compute(self.level, node, dtype, (spot, shape), operands, out)
            }
            _ => compute(self.level, op, dtype, operands, shape, &mut scratch.operands, out),
        }
        .map_err(|unfit| self.overflow(id, spot, shape.1, unfit))
    }

    /// Remembers a node that takes as f64 an integer which has no f64.
    pub(super) fn note_rounding(&self, id: NodeId, operands: &[Tile<'_>], is_float: bool) {
        let has_large = |tile: &Tile<'_>| {
            (0..tile.rows()).any(|row| match tile.dtype() {
                DType::I64 => tile.row::<i64>(row).iter().any(|&it| is_rounded(it.into())),
                _ => tile.row::<u64>(row).iter().any(|&it| is_rounded(it.into())),
            })
        };
        let wide = operands
            .iter()
            .filter(|tile| is_float && matches!(tile.dtype(), DType::I64 | DType::U64));
        if wide
            .map(|tile| tile.reshaped(1, tile.rows() * tile.columns()).unwrap_or(*tile))
            .any(|it| has_large(&it))
        {
            self.rounds_integers.fetch_min(id, Relaxed);
        }
    }

    /// Writes computed values to an output node.
    pub(super) fn write_tile(
        &self,
        id: NodeId,
        spot: Spot,
        tile: &Tile<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (rows, columns, Scratch { result: [wide], rounded, .. }) =
            (tile.rows(), tile.columns(), scratch);
        self.write(id, spot, (rows, columns), rounded, |dtype, out| {
            if !tile.dtype().is_float() {
                return round_integers(integers(tile), dtype, out);
            }
            if let Some(flat) =
                tile.reshaped(1, rows * columns).filter(|flat| flat.dtype() == DType::F64)
            {
                return round_floats(flat.row(0), dtype, out);
            }
            wide.clear();
            wide.reserve(rows * columns, false);
            wide.floats.resize(rows * columns, 0.0);
            tile.widen(self.level, &mut wide.floats);
            wide.round(dtype, out)
        })
    }

    fn write(
        &self,
        id: NodeId,
        spot: Spot,
        (rows, columns): (usize, usize),
        buffer: &mut Buffer,
        round: impl FnOnce(DType, &mut [u8]) -> Result<(), Unrepresentable>,
    ) -> Result<()> {
        let node = &self.prepared.graph()[id];
        let Op::Output(position) = node.op else { unreachable!("only outputs are written") };
        let (part, spot) = (self.outbox.get(&id), spot.within(node.kind));
        let dtype = part
            .map_or_else(|| self.writer(id).output.dtypes[spot.band], |part| part.dtype(spot.band));
        let is_ieee = self.prepared.job.non_finite == NonFinite::Keep;
        let values = buffer.reuse(rows * columns * dtype.size());
        if let Err(unfit) = round(dtype, values)
            && !(is_ieee && dtype.is_float())
        {
            return Err(self.overflow(id, spot, columns, unfit));
        }
        let written = Tile::strided(dtype, values, rows, columns, columns)?;
        if !is_ieee && !written.is_finite(self.level) {
            let odd = (0..columns)
                .find(|&column| (0..rows).any(|row| !written.float(row, column).is_finite()));
            let place = (spot.band, spot.column + odd.unwrap_or(0) as u64);
            self.note_odd(position, place);
        }
        match part {
            Some(part) => part.write(spot, &written),
            None => self.writer(id).write(
                spot.band,
                spot.row,
                spot.column..spot.column + columns as u64,
                values,
            ),
        }
    }

    /// Remembers the first band and column in which an output is not finite.
    pub(super) fn note_odd(&self, position: usize, place: (usize, u64)) {
        lock(&self.odd_results)
            .entry(position)
            .and_modify(|first| *first = place.min(*first))
            .or_insert(place);
    }

    /// Where the value at `index` of a tile is, as people know it.
    fn place(&self, kind: Kind, spot: Spot, columns: usize, index: usize) -> Diagnostic {
        let (prepared, row, column) =
            (self.prepared, (index / columns) as u64, (index % columns) as u64);
        let tensor =
            kind.has_columns().then(|| prepared.layout.place(spot.band, spot.column + column));
        let rows = prepared.rows.of(prepared.layout.bands[spot.band].domain);
        let file = kind.has_rows().then(|| {
            let original = rows.original(spot.row + row);
            Diagnostic::from(format!(" for {}", prepared.stack().row_name(original)))
                .with_row(original)
        });
        diagnostic!(tensor.unwrap_or_default(), file.unwrap_or_default())
    }

    pub(super) fn overflow(
        &self,
        id: NodeId,
        spot: Spot,
        columns: usize,
        unfit: Unrepresentable,
    ) -> Error {
        let (graph, kind) = (self.prepared.graph(), self.prepared.graph()[id].kind);
        let (label, place) =
            (graph.label(id), self.place(kind, spot.within(kind), columns, unfit.index));
        let advice = match graph[id].op {
            Op::Output(_) if unfit.dtype.is_float() => {
                diagnostic!("; choose a wider ", JobOption::Dtype)
            }
            Op::Output(_) => {
                format!("; a program can ask for floats with `output {label}: f64 = ...`").into()
            }
            _ => "; divide an operand by 1 to compute in floats".into(),
        };
        Error::Overflow(diagnostic!(format!("`{label}`"), place, format!(": {unfit}"), advice))
    }

    pub(super) fn failure(&self, id: NodeId, cause: &dyn std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {cause}", self.prepared.graph().placed_label(id)))
    }
}

fn integers(tile: &Tile<'_>) -> impl Iterator<Item = i128> {
    (0..tile.rows())
        .cartesian_product(0..tile.columns())
        .filter_map(|(row, column)| tile.integer(row, column))
}

fn is_rounded(integer: i128) -> bool {
    integer.unsigned_abs() > 1 << 53
}
