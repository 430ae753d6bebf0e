//! A block of sparse rows, and the instructions on it. The whole block is one tile, and every tile
//! register holds values for the places that the stack stores.

use std::{collections::BTreeMap, ops::Range};

use aggplan_aggregators::{
    AnyTile, Buffer, SparseTile, Tile,
    internal::{RowReduction, SparseRows},
};
use aggplan_planner::{
    Action, Binary, Constraint, Format, Instruction, Kind, NodeId, Op, Order, Place,
    geometry::fill_block,
};

use super::{
    Stop,
    across_rows::Rows,
    cache::sparse_rows,
    call::Slot,
    elementwise::{Scratch, compute},
    registers::{Area, Registers},
    round::Round,
    sweeper::{Sweeper, lend, put_back},
};
use crate::{DType, Result, tensors::Block};

/// Zeros would not stay zeros, so the job must run on dense rows.
const NEEDS_DENSE: Stop = Stop::Unsound(Constraint::Format(Format::Dense));

#[derive(Default)]
pub(super) struct SparseBlock<'r> {
    /// The block's rows, if they lie in memory.
    cached: Option<SparseTile<'r>>,
    converted: Option<SparseRows>,
    dense: Block<'r>,
    /// The `per_column` operands as f64, and the sum of the squares of each.
    held: BTreeMap<NodeId, (Vec<f64>, f64)>,
    /// An operand's value for each stored place.
    expanded: Buffer,
    floats: Vec<f64>,
}

impl<'r> SparseBlock<'r> {
    /// Fetches the first of these rows, as many as fit but at least one, and returns their end.
    pub fn fetch(
        &mut self,
        round: &'r Round<'r>,
        rows: Range<u64>,
        staging: &mut Buffer,
    ) -> Result<u64, Stop> {
        let (run, configuration, band) = (round.run, &round.node.configuration, round.bands[0]);
        let id = *round
            .node
            .schedule
            .reads
            .iter()
            .find(|&&id| round[id].kind == Kind::Stack)
            .expect("a pass reads a stack");
        self.cached =
            run.sparse.as_ref().filter(|cache| (rows.start as usize) < cache.rows()).map(|cache| {
                let rest =
                    cache.tile().part(rows.start as usize..cache.rows().min(rows.end as usize));
                rest.part(0..rest.rows_within(configuration.block_values as usize))
            });
        let reader = run.reader(id).expect("only an input is made sparse");
        if let (Some(stored), None) = (reader.view.sparse(), self.cached) {
            let stretch = reader
                .selection
                .stretches(rows.clone())
                .next()
                .and_then(|rows| stored.borrow(rows));
            self.cached = stretch
                .map(|all| all.part(0..all.rows_within(configuration.block_values as usize)));
            if self.cached.is_none() {
                let made = || {
                    sparse_rows(stored.width, configuration.block_rows, configuration.block_values)
                };
                let mut copy = self.converted.take().map_or_else(made, Ok)?;
                copy.clear();
                reader.fetch_sparse(rows.clone(), &mut copy)?;
                self.converted = Some(copy);
            }
        } else if self.cached.is_none() {
            let (height, width) = fill_block(
                configuration.block_rows,
                configuration.block_columns,
                Order::AdjacentRows,
                Format::Sparse,
            );
            reader.fetch(
                band,
                rows.start..rows.end.min(rows.start + height),
                0..width,
                &mut self.dense,
                staging,
            )?;
            let mut converted = self
                .converted
                .take()
                .map_or_else(|| sparse_rows(width, height, height * width), Ok)?;
            converted.clear();
            converted.push_dense(run.level, &self.dense.tile()?, &mut self.expanded);
            self.converted = Some(converted);
        }
        let tile = tile(self.cached, &self.converted);
        if run.is_watching()
            && run.unverified.contains(&id)
            && !Tile::of_row(tile.values()).is_finite(run.level)
        {
            return Err(Stop::Suspect(None));
        }
        Ok(rows.start + tile.rows() as u64)
    }
}

fn tile<'t>(cached: Option<SparseTile<'t>>, converted: &'t Option<SparseRows>) -> SparseTile<'t> {
    cached
        .or(converted.as_ref().map(SparseRows::tile))
        .expect("a block is fetched before it is used")
}

/// What one instruction reads.
struct Operands<'o> {
    round: &'o Round<'o>,
    registers: &'o Registers<'o>,
    tiles: &'o [Buffer],
    area: &'o Area,
    stack: SparseTile<'o>,
    held: &'o mut BTreeMap<NodeId, (Vec<f64>, f64)>,
}

impl<'o> Operands<'o> {
    fn stack(&self, (id, place): (NodeId, Place)) -> Option<SparseTile<'o>> {
        match place {
            Place::Tile(register) => {
                Some(self.stack.with_values(bytemuck::cast_slice(&self.tiles[register])))
            }
            _ => (self.round[id].kind == Kind::Stack).then_some(self.stack),
        }
    }

    fn held(&mut self, operand: (NodeId, Place)) -> Result<&(Vec<f64>, f64), Stop> {
        if !self.held.contains_key(&operand.0) {
            let (tile, level) = (self.registers.operand(operand, self.area)?, self.round.run.level);
            if !tile.is_finite(level) {
                return Err(NEEDS_DENSE);
            }
            let mut values = vec![0.0; tile.rows() * tile.columns()];
            tile.widen(level, &mut values);
            let square = values.iter().map(|value| value * value).sum();
            self.held.insert(operand.0, (values, square));
        }
        Ok(&self.held[&operand.0])
    }

    /// An operand that is no stack, for each stored place or as one number. `op` is what it is for.
    fn expanded<'e>(
        &mut self,
        operand: (NodeId, Place),
        op: &Op,
        buffer: &'e mut Buffer,
    ) -> Result<Tile<'e>, Stop> {
        let keeps_zeros = |value: f64| match op {
            Op::Binary(Binary::Multiply) => value.is_finite(),
            Op::Binary(Binary::Divide) => value != 0.0 && !value.is_nan(),
            _ => true,
        };
        let (stack, kind, mut is_sound) = (self.stack, self.round[operand.0].kind, true);
        let out =
            buffer.reuse_as::<f64>(if kind == Kind::Scalar { 1 } else { stack.values().len() });
        if kind == Kind::PerColumn {
            let is_first = !self.held.contains_key(&operand.0) || self.area.rows.start == 0;
            let (values, _) = self.held(operand)?;
            is_sound = !is_first || values.iter().all(|&value| keeps_zeros(value));
            out.iter_mut()
                .zip(stack.columns())
                .for_each(|(out, &column)| *out = values[column as usize]);
        } else {
            let values = self.registers.operand(operand, self.area)?;
            for row in 0..values.rows() {
                let (value, span) = (
                    values.float(row, 0),
                    if kind == Kind::Scalar { 0..1 } else { stack.span(row..row + 1) },
                );
                is_sound &= keeps_zeros(value);
                out[span].fill(value);
            }
        }
        if is_sound { Ok(Tile::of_row(out)) } else { Err(NEEDS_DENSE) }
    }

    /// Runs an element-wise operator, of which at most one operand is no stack.
    fn compute(
        &mut self,
        op: &Op,
        step: &Instruction,
        (buffer, scratch): (&mut Buffer, &mut Scratch),
        out: &mut Buffer,
    ) -> Result<(), Stop> {
        let other = step.operands.iter().find(|&&operand| self.stack(operand).is_none());
        let other = other.map(|&operand| self.expanded(operand, op, buffer)).transpose()?;
        let operands = step
            .operands
            .iter()
            .filter_map(|&it| self.stack(it).map(|tile| Tile::of_row(tile.values())).or(other));
        let (operands, count): (Vec<_>, _) = (operands.collect(), self.stack.values().len());
        out.reuse(0);
        if count > 0 {
            compute(
                self.round.run.level,
                op,
                DType::F64,
                &operands,
                (1, count),
                &mut scratch.operands,
                out,
            )
            .expect("every float is a float");
        }
        Ok(())
    }
}

impl Sweeper<'_> {
    pub(super) fn on_sparse(
        &mut self,
        step: &Instruction,
        slot: usize,
        area: &Area,
    ) -> Result<(), Stop> {
        let Self { round, registers, tiles, slots, sparse, scratch, .. } = self;
        let SparseBlock { cached, converted, held, expanded, floats, .. } = sparse;
        let is_tile = step.action == Action::Compute;
        let mut result = lend(if is_tile { tiles } else { &mut registers.vectors }, step.result);
        let mut operands =
            Operands { round, registers, tiles, area, stack: tile(*cached, converted), held };
        let (op, values) = (&round[step.node].op, operands.stack(step.operands[0]));
        floats.clear();
        floats.reserve_exact(if is_tile { 0 } else { operands.stack.rows() });
        match (&mut slots[slot], values, step.operands.get(1).copied()) {
            (Slot::Across(strips), Some(values), _) => {
                let others =
                    step.operands[1..].iter().map(|&operand| registers.operand(operand, area));
                let others: Vec<_> = others.collect::<Result<_>>()?;
                if matches!(step.action, Action::Aggregate { is_scaled: true, .. })
                    && !others[0].is_finite(round.run.level)
                {
                    return Err(NEEDS_DENSE);
                }
                let rows = Rows::new(round, step, AnyTile::Sparse(values), &others, expanded);
                strips.feed(round, step.node, 0, &rows, &mut scratch.sorter)?;
            }
            (Slot::Pairs(pairs), Some(values), Some(partners)) => {
                operands.held(partners)?;
                let (reduction, mut totals) = (pairs.reduction, std::mem::take(&mut pairs.totals));
                totals.clear();
                totals.reserve_exact(values.rows() * round[step.node].breadth() as usize);
                let packed = pairs.pack(
                    round,
                    (0, &area.window),
                    &registers.operand(partners, area)?,
                    scratch,
                );
                packed.reduce_sparse(reduction, &values, &mut totals);
                let register =
                    result.as_mut().map(|(_, result)| result.reuse(size_of_val(&totals[..])));
                round.deliver_floats(step, area.spot(), &totals, scratch, register)?;
                pairs.totals = totals;
            }
            (Slot::Within(reducer), Some(values), partner) => {
                match partner {
                    None => values.reduce_rows(reducer.reduction, floats),
                    Some(partner) if operands.stack(partner).is_none() => {
                        match (reducer.reduction, operands.held(partner)?) {
                            (RowReduction::Sum, (dense, _)) => values.dot_rows(dense, floats),
                            (_, (dense, square)) => values.distances(dense, *square, floats),
                        }
                    }
                    Some(_) => {
                        let op = if reducer.reduction == RowReduction::Sum {
                            Binary::Multiply
                        } else {
                            Binary::Subtract
                        };
                        operands.compute(
                            &Op::Binary(op),
                            step,
                            (&mut Buffer::default(), scratch),
                            expanded,
                        )?;
                        values
                            .with_values(bytemuck::cast_slice(expanded))
                            .reduce_rows(reducer.reduction, floats);
                    }
                }
                let register =
                    result.as_mut().map(|(_, result)| result.reuse(size_of_val(&floats[..])));
                round.deliver_floats(step, area.spot(), floats, scratch, register)?;
            }
            _ => operands.compute(
                op,
                step,
                (expanded, scratch),
                &mut result.as_mut().expect("what is computed is used").1,
            )?,
        }
        put_back(if is_tile { tiles } else { &mut registers.vectors }, result);
        Ok(())
    }
}
