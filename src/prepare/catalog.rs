//! What the planner is told of the aggregators that a job will hold.

use std::collections::BTreeMap;

use aggplan_aggregators::{Description, Registry, ResultKind, Size};
use aggplan_planner::{AggregateInfo, Graph, NodeId};

use super::Types;
use crate::layout::Layout;

/// With missing values, each column has an aggregator of its own, and its rows are picked out for it.
const AGGREGATOR_BYTES: u64 = 512;
const MASKING_OPERATIONS: f64 = 100.0;

impl Types {
    /// The descriptions as the planner takes them.
    pub(super) fn catalog(
        &self,
        graph: &Graph,
        layout: &Layout,
        registry: &Registry,
    ) -> BTreeMap<NodeId, Vec<AggregateInfo>> {
        let infos = self.descriptions.iter().map(|(&id, descriptions)| {
            let bands =
                if graph[id].kind.has_columns() { layout.swept(graph[id].domain) } else { vec![0] };
            let of_band = |band: usize| {
                let takes_floats =
                    graph.operands(id).take(1).all(|values| self.of(values, band).is_float());
                let (usual, in_rounds) = &descriptions[band];
                let is_host_only = !registry.is_builtin(&self.intrinsic(graph, id, band, 1).uri);
                let in_rounds = in_rounds
                    .as_ref()
                    .map(|it| Box::new(AggregateInfo { is_host_only, ..info(it, takes_floats) }));
                let scales_floats = graph
                    .scaled_operands(id)
                    .is_some_and(|[stack, _]| self.of(stack, band).is_float());
                AggregateInfo {
                    in_rounds,
                    is_host_only,
                    is_masked: self.masked.contains(&id),
                    takes_factors: usual.takes_factors && scales_floats,
                    ..info(usual, takes_floats)
                }
            };
            (id, bands.into_iter().map(of_band).collect())
        });
        infos.collect()
    }
}

/// The description of what holds one group. It keeps its `grouped_bytes` only if one accumulator is to
/// hold them all.
pub(super) fn as_held(
    mut description: Description,
    groups: Option<u64>,
    is_masked: bool,
) -> Description {
    let Size { fixed, per_column, .. } = description.state;
    description.grouped_bytes.take_if(|_| groups.is_none() && !is_masked || !description.mergeable);
    description.state = match (description.grouped_bytes, groups) {
        (Some(bytes), _) => Size::new(8, bytes + 8 * u64::from(is_masked)),
        // Together they hold each row once, in vectors that double as they grow.
        (None, Some(groups)) if description.reads_tiles_in_place => {
            Size::new(fixed, per_column.saturating_mul(3) / groups + 64)
        }
        (None, _) => description.state,
    };
    if is_masked && description.grouped_bytes.is_none() {
        description.state =
            Size::new(0, description.state.per_column.saturating_add(fixed + AGGREGATOR_BYTES));
        description.operations += MASKING_OPERATIONS;
    }
    description.reads_tiles_in_place &= groups.is_none() && !is_masked;
    description.takes_factors &= !is_masked;
    description.takes_sparse &= !is_masked;
    description
}

fn info(description: &Description, takes_floats: bool) -> AggregateInfo {
    AggregateInfo {
        mergeable: description.mergeable,
        fixed_bytes: description.state.fixed,
        column_bytes: description.state.per_column,
        scratch_bytes: description.scratch_bytes,
        result_bytes: if takes_floats && description.result == ResultKind::Fraction {
            8
        } else {
            24
        },
        reads_tiles_in_place: description.reads_tiles_in_place,
        operations: description.operations,
        holds_groups: description.grouped_bytes.is_some(),
        takes_sparse: description.takes_sparse,
        takes_factors: false,
        is_masked: false,
        is_host_only: false,
        rounds: description.rounds.max(1),
        in_rounds: None,
    }
}
