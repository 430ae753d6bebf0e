//! The shapes and dtypes of a job's outputs.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_aggregators::ResultKind;
use aggplan_planner::{Domain, Extra, Graph, Kind, NodeId, Op, OutputStatistics, language::Output};

use super::{routed::Routed, setup::Setup, sinks, types::Types, usage};
use crate::{
    DType, Result, Sink, error::require, layout::Layout, outputs::List, sink::OutputLayout,
    state::is_fed_back, tensors::MAX_VALUES,
};

/// For each of the program's outputs that is wanted, by its position.
pub(super) fn layouts(
    routed: &Routed<'_>,
    graph: &Graph,
    types: &Types,
) -> Result<BTreeMap<usize, OutputLayout>> {
    let job = routed.setup.job;
    let sinks = sinks::of_outputs(job)?;
    let mut layouts = BTreeMap::new();
    for id in graph.ids() {
        // An output has a node for each domain, and the first decides.
        if let Op::Output(position) = graph[id].op
            && !layouts.contains_key(&position)
        {
            let node =
                OutputNode { routed, graph, types, id, declared: &job.program.outputs()[position] };
            layouts.insert(position, node.layout(sinks[position].clone())?);
        }
    }
    Ok(layouts)
}

/// For each output node, where it goes.
pub(super) fn statistics(
    routed: &Routed<'_>,
    graph: &Graph,
    layouts: &BTreeMap<usize, OutputLayout>,
) -> BTreeMap<NodeId, OutputStatistics> {
    let of_node = |id: NodeId| {
        let Op::Output(position) = graph[id].op else { return None };
        Some((id, layouts[&position].statistics(&routed.layout.bands_of(&graph[id]))))
    };
    graph.ids().filter_map(of_node).collect()
}

/// The node that writes an output.
struct OutputNode<'o> {
    routed: &'o Routed<'o>,
    graph: &'o Graph,
    types: &'o Types,
    id: NodeId,
    declared: &'o Output,
}

fn wider(one: DType, other: DType) -> DType {
    one.widest(other).unwrap_or(one)
}

impl OutputNode<'_> {
    fn layout(&self, sinks: Vec<Sink>) -> Result<OutputLayout> {
        let Self { routed, graph, id, declared, .. } = *self;
        let Setup { job, intake, class, .. } = &routed.setup;
        let extra = graph[id].extra.map(Extra::length);
        let kind = graph[id].kind;
        let has_tensors = routed.layout.segments.iter().any(|tensor| !tensor.name.is_empty());
        let is_for_each_tensor = declared.kind != kind && has_tensors;
        let mut layout = if kind.has_columns() {
            routed.layout.clone()
        } else if is_for_each_tensor {
            Arc::new(routed.layout.of_one_number_each())
        } else {
            Arc::new(Layout::single(&graph[id].extra.map(Extra::shape).unwrap_or_default()))
        };
        let mut dtypes = (0..layout.bands.len())
            .map(|band| self.dtype(&layout, band))
            .collect::<Result<Vec<_>>>()?;
        let rows = match kind {
            Kind::Stack | Kind::PerRow => Some(routed.rows.of(Domain::Computed).len()),
            Kind::PerColumn => extra,
            _ => None,
        };
        let columns: u64 = layout.bands.iter().map(|band| band.width).sum();
        let values = columns.saturating_mul(rows.unwrap_or(1));
        require!(values <= MAX_VALUES, "the output `{}` has more than 2^56 values", declared.name);

        // Only a model gets the tensors that the job leaves out.
        let is_model = kind == Kind::PerColumn
            && extra.is_none()
            && !is_fed_back(&job.program, &declared.name);
        let copied = if is_model && class.is_none() { intake.models.copied.as_ref() } else { None };
        if let Some(copied) = copied {
            let wished = |own: DType| if own.is_float() { job.dtype.unwrap_or(own) } else { own };
            dtypes.extend((0..copied.dtypes.len()).map(|band| wished(copied.result_dtype(band))));
            layout = layout.followed_by(&copied.layout).into();
        }
        let is_keyed = !kind.has_rows()
            && matches!(graph[id].extra, Some(Extra::Groups(_) | Extra::List { .. }))
            && intake.keys.is_some_and(|keys| usage::keyed(graph, keys).contains(&id));
        require!(
            !(is_keyed && job.state.is_some() && is_fed_back(&job.program, &declared.name)),
            "`{}` has a row for each key, and a state folder keeps no keys; group by labels, with `groups = k`",
            declared.name
        );
        let output = OutputLayout {
            name: declared.name.clone(),
            kind,
            tensor_titles: is_for_each_tensor.then(|| self.tensor_titles()),
            layout,
            has_copies: copied.is_some(),
            is_interim: class.is_some(),
            companions: intake.models.companions.clone(),
            tied: Vec::new(),
            shard_bytes: job.shard_bytes,
            rows,
            dtypes,
            sinks,
            is_open_ended: routed.is_direct() && kind.has_rows(),
            is_keyed,
            key_widths: intake.feed.as_ref().map(|feed| feed.key_widths()).unwrap_or_default(),
            list: self.list(),
            keys: if is_keyed { routed.route.keys.clone() } else { None },
        };
        Ok(output.with_ties(intake.models.ties.copies()))
    }

    /// The list that it has a line for each number of.
    fn list(&self) -> Option<Arc<List>> {
        let node = &self.graph[self.id];
        let Some(Extra::List { parameter, length, groups }) = node.extra else { return None };
        if node.kind.has_rows() {
            return None;
        }
        let job = self.routed.setup.job;
        let (mut name, numbers) = match parameter.map(|it| &job.program.parameters()[it].name) {
            Some(name) => (name.clone(), job.parameters[name].numbers().collect()),
            None => ("index".into(), (0..length).map(|place| place as f64).collect()),
        };
        // A table must not have two columns of one name.
        let keys = self.routed.route.keys.iter().flat_map(|keys| keys.names.iter());
        let titles = keys.chain(self.routed.layout.columns.iter());
        while titles.clone().any(|title| *title == name) {
            name.push('_');
        }
        Some(List { name, numbers, groups }.into())
    }

    /// What a table with a line for each tensor calls the values of a line.
    fn tensor_titles(&self) -> Arc<[String]> {
        if !self.graph[self.id].kind.has_rows() {
            return [self.declared.name.clone()].into();
        }
        let rows = self.routed.rows.of(Domain::Computed);
        (0..rows.len()).map(|at| self.routed.stack().row_name(rows.original(at))).collect()
    }

    /// The dtype that a band is written in.
    fn dtype(&self, layout: &Arc<Layout>, band: usize) -> Result<DType> {
        let asked = self.declared.dtype.as_deref().map(str::parse::<DType>).transpose()?;
        if layout.bands[band].domain == Domain::Carried {
            let own = self.routed.stack().dtypes[band];
            if !own.is_float() {
                return Ok(own);
            }
        }
        let natural = self.natural_dtype(layout, band);
        let wished = if natural.is_float() { self.routed.setup.job.dtype } else { None };
        Ok(match asked {
            Some(least) if self.declared.may_be_wider => {
                [natural].into_iter().chain(wished).fold(least, wider)
            }
            _ => asked.or(wished).unwrap_or(natural),
        })
    }

    /// The dtype of a band if neither the program nor the job names one.
    fn natural_dtype(&self, layout: &Arc<Layout>, band: usize) -> DType {
        let value = self.graph.operands(self.id).next().expect("an output has a value");
        let is_count =
            self.types.description(value, band).is_some_and(|it| it.result == ResultKind::Count);
        if layout.is_checkpoint && !is_count {
            return self.widest_of_checkpoints(layout, band);
        }
        match self.types.of(self.id, band) {
            DType::U64 => DType::U64,
            dtype if dtype.is_float() => DType::F64,
            _ => DType::I64,
        }
    }

    fn widest_of_checkpoints(&self, layout: &Arc<Layout>, band: usize) -> DType {
        let program = &self.routed.setup.job.program;
        let mut widest = self.routed.stack().result_dtype(band);
        for (input, view) in program.inputs().iter().zip(&self.routed.views) {
            let Some(view) = view else { continue };
            // What is fed back, such as a momentum in f32, must not widen the other results.
            let is_other_state =
                input.name != self.declared.name && is_fed_back(program, &input.name);
            if is_other_state || view.has_many_rows || !Arc::ptr_eq(&view.layout, layout) {
                continue;
            }
            let is_named = !view.parts[0].entries[0].name.is_empty();
            if is_named || layout.segments[0].name.is_empty() {
                widest = wider(widest, view.result_dtype(band));
            }
        }
        widest
    }
}
