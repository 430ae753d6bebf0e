//! What the registry is asked for each reduction of a graph, and what it says.

use aggplan_aggregators::{
    Description, Intrinsic, Registry, Size, TensorSpec,
    internal::{MOST_NETWORK_ROWS, Reducer, ReducerDescription, ReducerSpec},
};
use aggplan_planner::{Axis, Domain, Extent, Graph, NodeId, Op, TermKind};
use itertools::Itertools;

use super::dtypes::DTypes;
use crate::{Result, Tensor};

/// With missing values, each column has an aggregator of its own, and its rows are picked out for it.
const AGGREGATOR_BYTES: u64 = 512;
const MASKING_OPERATIONS: f64 = 100.0;

/// What holds one group of an aggregate across rows, in one band.
#[derive(Clone)]
pub(crate) struct OfAggregate {
    pub usual: Description,
    /// That of the aggregator with less state and more rounds, if there is one.
    pub in_rounds: Option<Description>,
}

/// A reduction within rows, in each sweep.
#[derive(Clone)]
pub(super) struct OfReducer {
    pub by_rows: ReducerDescription,
    pub by_columns: ReducerDescription,
}

/// How an aggregate takes its rows.
#[derive(Clone, Copy)]
pub(super) struct RowIntake {
    pub rows: u64,
    pub groups: Option<u64>,
    /// Whether it passes over missing values.
    pub is_masked: bool,
    pub is_weighted: bool,
    /// Whether it has several results for each column.
    pub has_list: bool,
}

impl OfAggregate {
    /// For a band that is never computed, and needs no aggregator that takes it.
    pub fn unused() -> Self {
        Self { usual: Description::new(Size::new(0, 0), 0.0), in_rounds: None }
    }

    pub(super) fn new(
        registry: &Registry,
        mut intrinsic: Intrinsic,
        intake: RowIntake,
    ) -> aggplan_aggregators::Result<Self> {
        let mut usual = registry.describe(&intrinsic, intake.rows)?;
        if intake.groups.is_some() || intake.is_masked {
            // A group may have any number of rows, and a sorting network needs the most room.
            let rows = intake.rows.min(MOST_NETWORK_ROWS as u64);
            if let Ok(of_fewer) = registry.describe(&intrinsic, rows) {
                usual.scratch_bytes = usual.scratch_bytes.max(of_fewer.scratch_bytes);
            }
        }
        let mut in_rounds = None;
        if let Some(uri) = &usual.in_rounds
            && intake.groups.is_none()
        {
            intrinsic.uri = uri.clone();
            in_rounds = Some(as_held(registry.describe(&intrinsic, intake.rows)?, intake));
        }
        Ok(Self { usual: as_held(usual, intake), in_rounds })
    }
}

/// The description of what holds one group. It keeps its `grouped_bytes` only if one accumulator is to
/// hold them all.
fn as_held(mut description: Description, intake: RowIntake) -> Description {
    let RowIntake { rows, groups, is_masked, has_list, .. } = intake;
    let is_plain = groups.is_none() && !is_masked;
    let Size { fixed, per_column, .. } = description.state;
    if is_plain || has_list || !description.mergeable {
        description.grouped_bytes = None;
    }
    description.state = match (description.grouped_bytes, groups) {
        (Some(bytes), _) => Size::new(8, bytes + 8 * u64::from(is_masked)),
        // Together they hold each row once, in vectors that double as they grow.
        (None, Some(groups)) if description.reads_tiles_in_place => {
            let weights = if intake.is_weighted { fixed.min(8 * rows) } else { 0 };
            Size::new(
                fixed - weights + (3 * weights).div_ceil(groups) + weights.min(64),
                per_column.saturating_mul(3) / groups + 64,
            )
        }
        (None, _) => description.state,
    };
    if is_masked && description.grouped_bytes.is_none() {
        description.state =
            Size::new(0, description.state.per_column.saturating_add(fixed + AGGREGATOR_BYTES));
        description.operations += MASKING_OPERATIONS;
    }
    description.reads_tiles_in_place &= is_plain;
    description.takes_factors &= !is_masked;
    description.takes_sparse &= !is_masked;
    description.folds_at_once &= !has_list;
    description
}

/// What the registry is asked for, to aggregate `width` columns of a band across rows.
pub(super) fn intrinsic(
    dtypes: &DTypes,
    graph: &Graph,
    id: NodeId,
    band: usize,
    width: usize,
) -> Intrinsic {
    let (Op::AcrossRows { uri, is_weighted, parameters, .. }
    | Op::AcrossExtra { uri, is_weighted, parameters }) = &graph[id].op
    else {
        unreachable!("only an aggregator has an intrinsic")
    };
    let mut operands = graph.operands(id);
    let dtype = dtypes.of(operands.next().expect("an aggregate has values"), band);
    // The rule for carried tensors is one for integers.
    let is_carried_float = graph[id].domain == Domain::Carried && dtype.is_float();
    let of_list = graph.results(id).map(|length| length as usize);
    let result_shape = [width].into_iter().chain(of_list).collect_vec();
    let mut intrinsic = Intrinsic::new(if is_carried_float { "federated_median" } else { uri })
        .input(TensorSpec::new("values", dtype, &[width]))
        .output(TensorSpec::new("result", dtype, &result_shape));
    if *is_weighted {
        let weights = operands.next().expect("a weighted aggregate has weights");
        let shape = Vec::from_iter(graph.weight_matrix(id).and(of_list));
        intrinsic.inputs.push(TensorSpec::new("weight", dtypes.of(weights, band), &shape));
    }
    if graph.weighs_by_itself(id) {
        intrinsic.parameters.push(Tensor::scalar(1.0).named("symmetric"));
    }
    if graph.groups(id).is_some() {
        operands.next();
    }
    for (name, operand) in parameters.iter().zip(operands) {
        intrinsic.parameters.push(parameter(graph, operand).named(name));
    }
    intrinsic
}

fn parameter(graph: &Graph, id: NodeId) -> Tensor {
    let Some(list) = graph.list(id) else {
        return Tensor::scalar(graph.constant(id).expect("parameters are constants"));
    };
    let numbers = list.iter().map(|number| number.get()).collect_vec();
    Tensor::new(&[numbers.len()], &numbers).expect("the shape is that of the numbers")
}

impl OfReducer {
    pub fn new(registry: &Registry, graph: &Graph, id: NodeId, extent: &Extent) -> Result<Self> {
        let describe = |axis| {
            create_reducer(registry, graph, id, extent, axis, false)
                .map(|reducer| reducer.describe())
        };
        Ok(Self { by_rows: describe(Axis::Rows)?, by_columns: describe(Axis::Columns)? })
    }
}

/// Makes the reducer of a reduction within rows, for a sweep along an axis.
pub(crate) fn create_reducer(
    registry: &Registry,
    graph: &Graph,
    id: NodeId,
    extent: &Extent,
    axis: Axis,
    has_room: bool,
) -> Result<Box<dyn Reducer>> {
    let reduction = graph[id].op.reduction().expect("the node reduces within rows");
    let is_pairwise = reduction.terms == TermKind::Pairs;
    let spec = ReducerSpec {
        longest: extent.longest(reduction.level),
        partners: if is_pairwise { graph[id].breadth() as usize } else { 0 },
        is_symmetric: is_pairwise && axis == Axis::Columns && graph.is_symmetric(id),
        has_room,
    };
    Ok(registry.create_reducer(&reduction.name, &spec)?)
}
