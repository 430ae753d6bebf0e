//! The arithmetic of the nodes that are no aggregates, a tile at a time.

pub(super) mod chain;
pub(super) mod dense;
pub(super) mod elementwise;
mod extra_axis;
mod integers;
pub(super) mod labels;
pub(super) mod lines;
mod loops;
pub(super) mod noise;
mod positions;
mod product;
mod rank;

use aggplan_aggregators::{Buffer, Level, Tile, Unrepresentable, Unrounded};
use aggplan_planner::{Node, Op, geometry::WIDENED_OPERANDS};
use labels::Labels;

use super::ranges::{TileOrigin, TileShape};
use crate::{DType, layout::Layout};

/// What a thread needs only for the length of one instruction.
#[derive(Default)]
pub(super) struct Scratch {
    /// Operands as f64, a tile each.
    pub operands: [Buffer; WIDENED_OPERANDS],
    pub strips: Buffer,
    pub result: Unrounded,
    /// Values on their way to a sink.
    pub rounded: Buffer,
    pub labels: Labels,
    /// For an accumulator of groups.
    pub grouping: Buffer,
    /// The factors of a sparse block's rows, of which there may be more than a tile has values.
    pub sparse_factors: Buffer,
}

/// The values of one node that are to be computed.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'w> {
    pub node: &'w Node,
    /// One of 64 bits.
    pub dtype: DType,
    pub origin: TileOrigin,
    pub shape: TileShape,
    /// The tensor that the values with a number for each tensor start with.
    pub first_tensor: usize,
}

pub(super) fn compute(
    level: Level,
    layout: &Layout,
    wanted: Wanted<'_>,
    operands: &[Tile<'_>],
    scratch: &mut Scratch,
    out: &mut Buffer,
) -> Result<(), Unrepresentable> {
    let Wanted { node, dtype, origin, shape, first_tensor } = wanted;
    let values = shape.values();
    match &node.op {
        Op::Index => positions::index(layout, node.kind, origin, out.reuse_as(values)),
        Op::Random => positions::random(
            level,
            layout,
            node.kind,
            origin,
            shape,
            operands,
            out.reuse_as(values),
        ),
        Op::PerTensor(numbers) if !node.kind.has_columns() => {
            for (out, number) in
                out.reuse_as::<f64>(values).iter_mut().zip(&numbers[first_tensor..])
            {
                *out = number.get();
            }
        }
        Op::PerTensor(numbers) => {
            let number = |_, tensor: usize| numbers[tensor].get().to_bits();
            positions::by_tensor(layout, origin, shape, number, out.reuse_as(values));
        }
        Op::List { numbers, .. } => {
            for (out, number) in out.reuse_as::<f64>(values).iter_mut().zip(numbers) {
                *out = number.get();
            }
        }
        Op::PerRow(known) => {
            for (out, row) in
                out.reuse_as::<f64>(values).chunks_mut(shape.columns).zip(origin.row..)
            {
                for (out, tensor) in out.iter_mut().zip(first_tensor..) {
                    *out = known.get(row as usize, tensor);
                }
            }
        }
        Op::UpTo => positions::up_to(layout, origin, shape, &operands[0], out.reuse_as(values)),
        Op::Expand => {
            // A scalar has its groups and its tensors side by side.
            let each = &operands[0];
            let tensors = each.rows() * each.columns() / shape.rows;
            let each = each.reshaped(shape.rows, tensors).unwrap_or(*each);
            let number = |row, tensor: usize| each.row::<u64>(row)[tensor - first_tensor];
            positions::by_tensor(layout, origin, shape, number, out.reuse_as(values));
        }
        &Op::AlongExtra(fold) => {
            let runs_down = node.kind.has_columns();
            return extra_axis::fold(
                level,
                fold,
                dtype,
                &operands[0],
                runs_down,
                out.reuse_as(values),
            );
        }
        Op::Rank => rank::rank(level, &operands[0], operands.get(1), out.reuse_as(values)),
        Op::Product => product::multiply(level, &operands[0], &operands[1], out.reuse_as(values)),
        Op::ScatterColumns => {
            let first = (layout.bands[origin.band].start + origin.column) as usize;
            let all = &operands[0];
            let width = all.rows() * all.columns() / shape.rows;
            let all = all.reshaped(shape.rows, width).expect("a scalar lies side by side");
            all.part(0..shape.rows, first..first + shape.columns)
                .widen(level, out.reuse_as(values));
        }
        Op::Scatter if node.kind.has_columns() => {
            let first = origin.row as usize;
            let own = operands[0].part(first..first + shape.rows, 0..shape.columns);
            own.widen(level, out.reuse_as(values));
        }
        Op::Scatter => extra_axis::scatter(&operands[0], origin.row, shape, out.reuse_as(values)),
        op => {
            return elementwise::compute(
                level,
                op,
                dtype,
                operands,
                shape,
                &mut scratch.operands,
                out,
            );
        }
    }
    Ok(())
}
