//! What the planner is told of the reductions that a job will hold.

use aggplan_aggregators::{Description, Registry, ResultKind};
use aggplan_planner::{AggregateInfo, Catalog, Graph, NodeId, ReducerInfo};

use super::{
    descriptions::{OfAggregate, OfReducer},
    structure::Structure,
};

/// The bytes of a result before it is rounded: an f64, which may have an i128 beside it.
const FLOAT_RESULT_BYTES: u64 = 8;
const EXACT_RESULT_BYTES: u64 = 24;

pub(super) fn of(structure: &Structure, graph: &Graph, registry: &Registry) -> Catalog {
    let mut catalog = Catalog::default();
    for (&id, of_bands) in &structure.types.aggregates {
        let bands = structure.layout.bands_of(&graph[id]).into_iter();
        let infos =
            bands.map(|band| aggregate_info(structure, graph, registry, id, band, &of_bands[band]));
        catalog.aggregates.insert(id, infos.collect());
    }
    for (&id, of_reducer) in &structure.types.reducers {
        catalog.reducers.insert(id, reducer_info(structure, graph, id, of_reducer));
    }
    catalog
}

fn aggregate_info(
    structure: &Structure,
    graph: &Graph,
    registry: &Registry,
    id: NodeId,
    band: usize,
    descriptions: &OfAggregate,
) -> AggregateInfo {
    let types = &structure.types;
    let values = graph.operands(id).next().expect("an aggregate has values");
    let takes_floats = types.of(values, band).is_float();
    let is_host_only = !registry.is_builtin(&types.intrinsic(graph, id, band, 1).uri);
    let info = |description: &Description| AggregateInfo {
        mergeable: description.mergeable,
        fixed_bytes: description.state.fixed,
        column_bytes: description.state.per_column,
        scratch_bytes: description.scratch_bytes,
        result_bytes: result_bytes(takes_floats && description.result == ResultKind::Fraction),
        reads_tiles_in_place: description.reads_tiles_in_place,
        operations: description.operations,
        holds_groups: description.grouped_bytes.is_some(),
        takes_sparse: description.takes_sparse,
        sparse_bytes: description.sparse_bytes,
        takes_factors: false,
        folds_at_once: description.folds_at_once && !types.masked.contains(&id),
        is_masked: false,
        is_host_only,
        rounds: description.rounds.max(1),
        in_rounds: None,
    };
    let scales_floats =
        graph.scaled_operands(id).is_some_and(|[stack, _]| types.of(stack, band).is_float());
    AggregateInfo {
        in_rounds: descriptions.in_rounds.as_ref().map(|it| Box::new(info(it))),
        is_masked: types.masked.contains(&id),
        takes_factors: descriptions.usual.takes_factors && scales_floats,
        ..info(&descriptions.usual)
    }
}

fn reducer_info(
    structure: &Structure,
    graph: &Graph,
    id: NodeId,
    descriptions: &OfReducer,
) -> ReducerInfo {
    let OfReducer { by_rows, by_columns } = descriptions;
    let values = graph.operands(id).next().expect("a reduction has values");
    let bands = structure.layout.swept(graph[id].domain);
    let takes_floats = bands.into_iter().all(|band| structure.types.of(values, band).is_float());
    let gives_floats = match by_rows.result {
        ResultKind::Integer => takes_floats,
        result => result == ResultKind::Fraction,
    };
    ReducerInfo {
        mergeable: by_rows.mergeable,
        columns_at_once: by_rows.columns_at_once,
        bytes_at_once: by_rows.bytes_at_once,
        takes_sparse: by_rows.takes_sparse,
        lanes: by_rows.lanes as u64,
        operations_by_rows: by_rows.operations,
        operations_by_columns: by_columns.operations,
        starting_operations: by_rows.starting_operations,
        ending_operations: by_rows.ending_operations,
        row_bytes: by_rows.row_bytes,
        folded_bytes: by_rows.folded_bytes,
        partial_bytes: by_rows.partial_bytes,
        partner_bytes: by_rows.partner_bytes,
        result_bytes: result_bytes(gives_floats),
    }
}

fn result_bytes(is_float: bool) -> u64 {
    if is_float { FLOAT_RESULT_BYTES } else { EXACT_RESULT_BYTES }
}
