//! The dtypes of a graph's values, and the descriptions of its reductions. Each depends on the other.

use std::collections::{BTreeMap, BTreeSet};

use aggplan_aggregators::{Description, Intrinsic, Registry};
use aggplan_planner::{Graph, NodeId, Op, Slot};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    descriptions::{self, OfAggregate, OfReducer, RowIntake},
    dtypes::{DTypes, band_count, exact_if},
    rows::ActiveRows,
};
use crate::{DType, Result, error::invalid, layout::Layout, tensors::View};

/// A graph with all that its types depend on, but for the dtypes of its inputs.
#[derive(Clone, Copy)]
pub(super) struct TypeContext<'s> {
    pub graph: &'s Graph,
    pub layout: &'s Layout,
    pub rows: &'s ActiveRows,
    pub registry: &'s Registry,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Types {
    dtypes: DTypes,
    /// The aggregates that pass over the stack's missing values.
    pub masked: BTreeSet<NodeId>,
    /// For each aggregate across rows, one for each band.
    #[serde(skip)]
    pub(super) aggregates: BTreeMap<NodeId, Vec<OfAggregate>>,
    #[serde(skip)]
    pub(super) reducers: BTreeMap<NodeId, OfReducer>,
}

/// The bands in which each slot holds floats. A slot holds integers only if it gets nothing else.
type FloatSlots = BTreeMap<Slot, BTreeSet<usize>>;

impl Types {
    pub(super) fn infer(
        context: TypeContext<'_>,
        views: &[Option<View<'_>>],
        masked: BTreeSet<NodeId>,
    ) -> Result<Self> {
        let mut types = Self { masked, ..Self::default() };
        let mut float_slots = FloatSlots::new();
        // A slot that turns out to hold floats changes what was computed from it.
        loop {
            let known = float_slots.clone();
            types.dtypes = DTypes::default();
            for id in context.graph.ids() {
                types.describe(context, id)?;
                let op = &context.graph[id].op;
                let dtypes = match (op, op.slot()) {
                    (&Op::Input(input), _) => {
                        views[input].as_ref().expect("a bound input has a view").dtypes.clone()
                    }
                    (_, Some(slot)) => types.of_slot(context, id, slot, &mut float_slots),
                    _ => types.of_computed(context, id),
                };
                types.dtypes.push(dtypes);
            }
            if float_slots == known {
                return Ok(types);
            }
        }
    }

    /// Asks the registry about a node, if it is a reduction. The dtypes of its operands must be known.
    pub(super) fn describe(&mut self, context: TypeContext<'_>, id: NodeId) -> Result<()> {
        let TypeContext { graph, layout, registry, .. } = context;
        let node = &graph[id];
        let rows = context.rows.of(node.domain).len();
        match node.op {
            Op::AcrossRows { is_weighted, .. } | Op::AcrossExtra { is_weighted, .. } => {
                let values = &graph[graph.operands(id).next().expect("an aggregate has values")];
                let is_across_rows = values.kind.has_rows();
                let intake = RowIntake {
                    rows: if is_across_rows { rows } else { values.breadth() },
                    is_weighted,
                    groups: graph.groups(id),
                    is_masked: self.masked.contains(&id),
                    has_list: graph.results(id).is_some(),
                };
                let of_band = |band: usize| {
                    if node.kind.has_columns() && layout.bands[band].domain != node.domain {
                        return Ok(OfAggregate::unused());
                    }
                    OfAggregate::new(registry, self.intrinsic(graph, id, band, 1), intake)
                        .map_err(|cause| invalid!("{}: {cause}", graph.placed_label(id)))
                };
                let mut of_bands: Vec<_> =
                    (0..band_count(graph, layout, id)).map(of_band).try_collect()?;
                if !is_across_rows {
                    // A block has all of an extra axis.
                    of_bands.iter_mut().for_each(|it| it.in_rounds = None);
                }
                self.aggregates.insert(id, of_bands);
            }
            Op::WithinRows(_) if !self.reducers.contains_key(&id) => {
                let extent = layout.extent(node.domain, rows);
                self.reducers.insert(id, OfReducer::new(registry, graph, id, &extent)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn of_computed(&self, context: TypeContext<'_>, id: NodeId) -> Vec<DType> {
        let TypeContext { graph, layout, .. } = context;
        match &graph[id].op {
            Op::AcrossRows { .. } => {
                let values = graph.operands(id).next().expect("an aggregate has values");
                let bands = self.aggregates[&id].iter().enumerate();
                bands
                    .map(|(band, it)| self.dtypes.across_rows(values, band, it.usual.result))
                    .collect()
            }
            Op::WithinRows(reduction) => {
                let operands = graph.operands(id).take(reduction.operand_count()).collect_vec();
                let bands = layout.swept(graph[id].domain);
                vec![self.dtypes.within_rows(
                    graph,
                    &operands,
                    &bands,
                    self.reducers[&id].by_rows.result,
                )]
            }
            _ => self.dtypes.of_operation(graph, layout, id),
        }
    }

    fn of_slot(
        &self,
        context: TypeContext<'_>,
        id: NodeId,
        slot: Slot,
        float_slots: &mut FloatSlots,
    ) -> Vec<DType> {
        let graph = context.graph;
        let bands = 0..band_count(graph, context.layout, id);
        let fills = |&it: &NodeId| {
            graph[it].op == Op::Enter(slot) || it == id && graph[id].op == Op::Next(slot)
        };
        for value in graph.ids().filter(fills).flat_map(|it| graph.operands(it)) {
            for band in bands.clone() {
                if value >= id || self.of(value, band).is_float() {
                    float_slots.entry(slot).or_default().insert(band);
                }
            }
        }
        let holds_floats = |band| float_slots.get(&slot).is_some_and(|bands| bands.contains(&band));
        bands.map(|band| exact_if(!holds_floats(band))).collect()
    }

    pub fn of(&self, id: NodeId, band: usize) -> DType {
        self.dtypes.of(id, band)
    }

    /// What holds one group of a node that is an aggregate across rows.
    pub fn description(&self, id: NodeId, band: usize) -> Option<&Description> {
        let bands = self.aggregates.get(&id)?;
        Some(&bands[band.min(bands.len() - 1)].usual)
    }

    /// What holds a group of so many rows, of a node that is an aggregate across rows.
    pub fn of_one_group(
        &self,
        graph: &Graph,
        registry: &Registry,
        id: NodeId,
        band: usize,
        rows: u64,
    ) -> Result<OfAggregate> {
        let of = |rows| {
            let is_masked = self.masked.contains(&id);
            let has_list = graph.results(id).is_some();
            let is_weighted = graph.weights(id).is_some();
            let intake = RowIntake { rows, groups: None, is_masked, is_weighted, has_list };
            OfAggregate::new(registry, self.intrinsic(graph, id, band, 1), intake)
        };
        // Too few rows, such as fewer than are trimmed, have no description, and take no more room.
        let mut rows = rows.max(1);
        loop {
            match of(rows) {
                Ok(described) => return Ok(described),
                Err(_) if rows < 1 << 48 => rows *= 2,
                Err(cause) => return Err(invalid!("{}: {cause}", graph.placed_label(id))),
            }
        }
    }

    /// Whether a node is a reduction whose result is suspect whenever a value was NaN or infinite.
    pub fn notices_non_finite(&self, id: NodeId, band: usize) -> bool {
        match self.description(id, band) {
            Some(description) => description.notices_non_finite,
            None => self.reducers.get(&id).is_some_and(|it| it.by_rows.notices_non_finite),
        }
    }

    /// What the registry is asked for, to aggregate `width` columns of a band.
    pub fn intrinsic(&self, graph: &Graph, id: NodeId, band: usize, width: usize) -> Intrinsic {
        descriptions::intrinsic(&self.dtypes, graph, id, band, width)
    }
}
