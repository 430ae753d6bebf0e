//! The instructions of one stage on a block of sparse rows. The whole block is one tile, and every tile
//! register holds values for the places that the stack stores.

use std::collections::BTreeMap;

use aggplan_aggregators::{Buffer, SparseTile, Tile};
use aggplan_planner::{
    Binary, Constraint, Format, Instruction, Kind, NodeId, Op, Operand, Place, TermKind,
};

use super::{
    registers::{Bank, Registers},
    slot::Slot,
    sparse_block::{DenseRow, SparseBlock},
};
use crate::{
    DType, Result,
    execute::{
        kernels::{Scratch, elementwise},
        ranges::{Area, TileShape},
        reductions::{Feeding, SparseOperands},
        round::Round,
        stop::Stop,
    },
};

/// Zeros would not stay zeros, so the job must run on dense rows.
const NEEDS_DENSE: Stop = Stop::Unsound(Constraint::Format(Format::Dense));

pub(super) struct SparseScan<'s, 'r> {
    pub round: &'r Round<'r>,
    pub registers: &'s Registers<'r>,
    pub tiles: &'s mut Bank,
    pub scratch: &'s mut Scratch,
    pub block: &'s mut SparseBlock<'r>,
    pub area: &'s Area,
}

impl SparseScan<'_, '_> {
    pub fn call(&mut self, slot: &mut Slot<'_>) -> Result<(), Stop> {
        let Self { round, registers, area, .. } = *self;
        let instruction = slot.instruction;
        let op = &round[instruction.node].op;
        let mut result =
            if slot.only_computes() { self.tiles.lend(instruction.result) } else { None };
        let SparseBlock { rows, dense_rows, expanded } = &mut *self.block;
        let mut operands =
            Operands { round, registers, tiles: self.tiles, area, stack: rows.tile(), dense_rows };
        let Some(reduction) = &mut slot.reduction else {
            let out = &mut result.as_mut().expect("what is computed is used").buffer;
            operands.compute(op, instruction, expanded, self.scratch, out)?;
            self.tiles.put_back(result);
            return Ok(());
        };
        let rows =
            operands.stack(instruction.operands[0]).expect("an aggregate of a scan takes a stack");
        let mut others = Vec::new();
        let mut fed = SparseOperands { rows, others: &[], dense_row: None };
        match (op.reduction().map(|reduction| reduction.terms), &instruction.operands[1..]) {
            (Some(TermKind::Fused(op)), &[partner]) if operands.stack(partner).is_some() => {
                operands.compute(
                    &Op::Binary(op),
                    instruction,
                    &mut Buffer::default(),
                    self.scratch,
                    expanded,
                )?;
                fed.rows = rows.with_values(bytemuck::cast_slice(expanded));
            }
            (Some(_), &[partner]) => {
                let DenseRow { values, square } = operands.dense_row(partner)?;
                fed.dense_row = Some((values, *square));
            }
            (_, rest) => {
                for &operand in rest {
                    others.push(registers.operand(operand, area)?);
                }
                fed.others = &others;
            }
        }
        if let Feeding::Tiles { partners: Some(partners) } = reduction.describe() {
            reduction.pack(round, area, &registers.operand(partners, area)?, self.scratch);
        }
        reduction.feed_sparse(round, &fed, self.scratch)
    }
}

/// What one instruction reads.
struct Operands<'o> {
    round: &'o Round<'o>,
    registers: &'o Registers<'o>,
    tiles: &'o Bank,
    area: &'o Area,
    stack: SparseTile<'o>,
    dense_rows: &'o mut BTreeMap<NodeId, DenseRow>,
}

impl<'o> Operands<'o> {
    /// The values of an operand that is a stack.
    fn stack(&self, operand: Operand) -> Option<SparseTile<'o>> {
        match operand.place {
            Place::Tile(register) => {
                Some(self.stack.with_values(bytemuck::cast_slice(self.tiles.get(register))))
            }
            _ => (self.round[operand.node].kind == Kind::Stack).then_some(self.stack),
        }
    }

    /// The values of a `per_column` operand, which must be finite.
    fn dense_row(&mut self, operand: Operand) -> Result<&DenseRow, Stop> {
        if !self.dense_rows.contains_key(&operand.node) {
            let level = self.round.env.level();
            let tile = self.registers.operand(operand, self.area)?;
            if !tile.is_finite(level) {
                return Err(NEEDS_DENSE);
            }
            let mut values = vec![0.0; tile.rows() * tile.columns()];
            tile.widen(level, &mut values);
            let square = values.iter().map(|value| value * value).sum();
            self.dense_rows.insert(operand.node, DenseRow { values, square });
        }
        Ok(&self.dense_rows[&operand.node])
    }

    /// An operand that is no stack, for each stored place or as one number. `op` is what it is for.
    fn expanded<'e>(
        &mut self,
        operand: Operand,
        op: &Op,
        buffer: &'e mut Buffer,
    ) -> Result<Tile<'e>, Stop> {
        let keeps_zeros = |value: f64| match op {
            Op::Binary(Binary::Multiply) => value.is_finite(),
            Op::Binary(Binary::Divide) => value != 0.0 && !value.is_nan(),
            _ => true,
        };
        let stack = self.stack;
        let kind = self.round[operand.node].kind;
        let out =
            buffer.reuse_as::<f64>(if kind == Kind::Scalar { 1 } else { stack.values().len() });
        if kind == Kind::PerColumn {
            // It is the same in every block, so most need not look at it.
            let must_look =
                !self.dense_rows.contains_key(&operand.node) || self.area.rows.start == 0;
            let values = &self.dense_row(operand)?.values;
            if must_look && !values.iter().all(|&value| keeps_zeros(value)) {
                return Err(NEEDS_DENSE);
            }
            for (out, &column) in out.iter_mut().zip(stack.columns()) {
                *out = values[column as usize];
            }
            return Ok(Tile::of_row(out));
        }
        let values = self.registers.operand(operand, self.area)?;
        for row in 0..values.rows() {
            let value = values.float(row, 0);
            if !keeps_zeros(value) {
                return Err(NEEDS_DENSE);
            }
            let places = if kind == Kind::Scalar { 0..1 } else { stack.span(row..row + 1) };
            out[places].fill(value);
        }
        Ok(Tile::of_row(out))
    }

    /// Runs an element-wise operator, of which at most one operand is no stack. That one is expanded in `buffer`.
    fn compute(
        &mut self,
        op: &Op,
        instruction: &Instruction,
        buffer: &mut Buffer,
        scratch: &mut Scratch,
        out: &mut Buffer,
    ) -> Result<(), Stop> {
        let other = instruction.operands.iter().find(|&&operand| self.stack(operand).is_none());
        let other = other.map(|&operand| self.expanded(operand, op, buffer)).transpose()?;
        let stored =
            |&operand: &Operand| self.stack(operand).map(|stack| Tile::of_row(stack.values()));
        let operands: Vec<_> =
            instruction.operands.iter().filter_map(|operand| stored(operand).or(other)).collect();
        let shape = TileShape { rows: 1, columns: self.stack.values().len() };
        out.reuse(0);
        if shape.columns > 0 {
            elementwise::compute(
                self.round.env.level(),
                op,
                DType::F64,
                &operands,
                shape,
                &mut scratch.operands,
                out,
            )
            .expect("every float is a float");
        }
        Ok(())
    }
}
