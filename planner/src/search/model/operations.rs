//! The operations that one node takes, where a vectorized addition costs 1.

use crate::{
    AggregateInfo, Axis, Binary, Fold, Graph, Kind, LineFunction, Machine, NodeId, Op,
    PRODUCT_OPERATIONS, Problem, ReducerInfo, Unary, geometry::LANES,
};

/// To start on one row of a tile, in a fold or an element-wise kernel.
const STARTING_OPERATIONS: f64 = 8.0;
/// To set up, finish, round and hand on the result of one column.
pub(super) const FINISH_OPERATIONS: f64 = 12.0;
/// The same without a state.
pub(super) const AT_ONCE_OPERATIONS: f64 = 5.0;
/// To load an operand from beyond the first cache and store a result there, which a chain does only at its ends.
pub(super) const STORING_OPERATIONS: f64 = 1.2;

/// For one row of one dense tile.
pub(super) fn to_start(problem: &Problem, id: NodeId, axis: Axis) -> f64 {
    let Some(info) = problem.catalog.reducers.get(&id) else { return STARTING_OPERATIONS };
    // By columns, a run has many tiles of each row.
    let ending = if axis == Axis::Rows { info.ending_operations } else { 0.0 };
    (info.starting_operations + ending) * factor_of_reducer(&problem.machine, info)
}

/// For one value of anything but an aggregator across rows.
///
/// What libm computes is not vectorized.
pub(super) fn of_value(problem: &Problem, id: NodeId, axis: Axis) -> f64 {
    let Machine { elementwise_cost, function_cost, .. } = problem.machine;
    match &problem.graph[id].op {
        Op::WithinRows(_) => {
            let info = &problem.catalog.reducers[&id];
            let operations = match axis {
                Axis::Rows => info.operations_by_rows,
                Axis::Columns => info.operations_by_columns,
            };
            operations * factor_of_reducer(&problem.machine, info)
        }
        Op::Unary(Unary::Exp | Unary::Sigmoid) => 14.0 * elementwise_cost,
        Op::Binary(Binary::Power) if is_square(&problem.graph, id) => elementwise_cost,
        Op::Unary(
            Unary::Log | Unary::Log1p | Unary::Sin | Unary::Cos | Unary::Acos | Unary::Erfc,
        ) => 80.0 * function_cost,
        Op::Binary(Binary::Power) | Op::Rank => 400.0 * function_cost,
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Divide) => 3.0 * elementwise_cost,
        Op::Unary(_) | Op::Binary(_) | Op::Where => elementwise_cost,
        Op::AlongExtra(Fold::ArgMin) => 6.0 * elementwise_cost,
        Op::Product => 2.0 + PRODUCT_OPERATIONS * problem.graph.terms(id) as f64,
        Op::AcrossExtra { .. } => {
            let infos = problem.catalog.aggregates[&id].iter();
            infos.map(|info| info.operations).fold(0.0, f64::max)
        }
        Op::GatherColumns | Op::ScatterColumns => 2.0 * elementwise_cost,
        Op::Scatter if problem.graph[id].kind == Kind::Stack => 2.0 * elementwise_cost,
        Op::AlongExtra(_) | Op::Index | Op::Scatter => 20.0 * function_cost,
        Op::AlongLines(along) if along.function == LineFunction::Rank => 80.0 * function_cost,
        Op::AlongLines(_) => 20.0 * function_cost,
        Op::Random => 7.0 * elementwise_cost,
        Op::Gaussian(_) => 200.0 * function_cost,
        Op::ShiftScale | Op::Enter(_) | Op::Next(_) => elementwise_cost,
        Op::Output(_) | Op::Gather => 4.0 * elementwise_cost,
        _ => 0.0,
    }
}

fn is_square(graph: &Graph, power: NodeId) -> bool {
    graph.operands(power).nth(1).and_then(|exponent| graph.constant(exponent)) == Some(2.0)
}

/// A kernel takes whole vectors, however narrow the tile.
pub(super) fn padded(columns: u64) -> u64 {
    columns.next_multiple_of(LANES as u64)
}

/// The cost of each value that an aggregator takes, of a band that is padded to whole vectors.
pub(super) fn of_aggregate(machine: &Machine, info: &AggregateInfo, width: u64) -> f64 {
    match info {
        AggregateInfo { mergeable: true, .. } => info.operations,
        AggregateInfo { rounds: 1, in_rounds: None, .. } => info.operations * machine.sort_cost,
        // It takes a value at a time, and so none of the padding.
        _ => {
            info.operations * machine.select_cost * width as f64
                / width.max(1).next_multiple_of(LANES as u64) as f64
        }
    }
}

/// The factor on the operations of a reducer's family of kernels.
fn factor_of_reducer(machine: &Machine, info: &ReducerInfo) -> f64 {
    match info {
        ReducerInfo { mergeable: false, .. } => machine.select_cost,
        ReducerInfo { partner_bytes: 0, .. } => machine.row_cost,
        _ => machine.pair_cost,
    }
}
