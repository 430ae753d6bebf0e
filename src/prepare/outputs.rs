//! The sinks, shapes and dtypes of a job's outputs.

use std::sync::Arc;

use aggplan_aggregators::ResultKind;
use aggplan_planner::{Domain, Extra, Kind, NodeId, Op};

use super::{Prepared, usage};
use crate::{
    DType, Job, Result, Sink,
    error::{position, require},
    layout::Layout,
    sink::{self, OutputLayout},
    state::is_fed_back,
    tensors::MAX_VALUES,
};

/// The sinks of each of the program's outputs.
pub(super) fn sinks(job: &Job<'_>) -> Result<Vec<Vec<Sink>>> {
    let outputs = job.program.outputs();
    let default = if job.outputs.is_empty() { vec![Sink::memory()] } else { Vec::new() };
    let mut sinks = vec![default; outputs.len()];
    for (name, sink) in &job.outputs {
        sinks[position("output", name, outputs.iter().map(|output| &*output.name))?]
            .push(sink.clone());
    }
    for (output, sinks) in
        outputs.iter().zip(&mut sinks).filter(|it| is_fed_back(&job.program, &it.0.name))
    {
        sinks.extend(job.state.iter().map(|state| Sink::file(state.file(&output.name))));
    }
    let of_state: Vec<_> = job.state.iter().flat_map(|state| state.own_files()).collect();
    let others = of_state.iter().chain(&job.report).map(|path| &**path);
    sink::check_distinct(sinks.iter().flatten().filter_map(Sink::path).chain(others))?;
    Ok(sinks)
}

/// Refuses to write over what looks like a row of the stack.
pub(super) fn check_overwriting(job: &Job<'_>) -> Result<()> {
    if job.is_forced {
        return Ok(());
    }
    let inputs = job.input_paths();
    let outputs = job.outputs.iter().filter_map(|(_, sink)| sink.path());
    outputs.chain(job.report.as_deref()).try_for_each(|path| sink::check_spares_rows(path, &inputs))
}

impl Prepared<'_> {
    pub(super) fn describe_outputs(&mut self, sinks: &[Vec<Sink>]) -> Result<()> {
        self.problem.statistics.outputs.clear();
        for id in self.graph().ids() {
            let Op::Output(position) = self.graph()[id].op else { continue };
            // A rewritten form has the outputs of the written one.
            if !self.outputs.contains_key(&position) {
                let output = self.output_layout(id, position, sinks[position].clone())?;
                self.outputs.insert(position, output);
            }
            let statistics = self.outputs[&position].statistics(&self.bands(id));
            self.problem.statistics.outputs.insert(id, statistics);
        }
        let resident = &mut self.problem.statistics.resident_bytes;
        *resident = self
            .outputs
            .values()
            .map(OutputLayout::resident_bytes)
            .fold(*resident, u64::saturating_add);
        Ok(())
    }

    fn output_layout(&self, id: NodeId, position: usize, sinks: Vec<Sink>) -> Result<OutputLayout> {
        let (graph, declared) = (self.graph(), &self.job.program.outputs()[position]);
        let extra = graph[id].extra.map(Extra::length);
        let layout = if declared.kind.has_columns() {
            self.layout.clone()
        } else {
            Arc::new(Layout::single(extra.map(|length| length as usize).as_slice()))
        };
        let asked = declared.dtype.as_deref().map(str::parse::<DType>).transpose()?;
        let value = graph.operands(id).next().expect("an output has a value");
        // What is fed back, such as a momentum in f32, must not widen the other results.
        let views =
            self.job.program.inputs().iter().zip(&*self.views).filter(|it| {
                it.0.name == declared.name || !is_fed_back(&self.job.program, &it.0.name)
            });
        let checkpoints = views
            .filter_map(|it| it.1.as_ref())
            .filter(|view| !view.has_many_rows && Arc::ptr_eq(&view.layout, &layout));
        let named = checkpoints.filter(|view| {
            !view.parts[0].entries[0].name.is_empty() || layout.segments[0].name.is_empty()
        });
        let dtype = |band: usize| {
            let is_count = self
                .types
                .description(value, band)
                .is_some_and(|it| it.result == ResultKind::Count);
            let natural = match self.types.of(id, band) {
                _ if layout.bands[band].domain == Domain::Carried
                    && !self.stack().dtypes[band].is_float() =>
                {
                    return self.stack().dtypes[band];
                }
                _ if layout.is_checkpoint && !is_count => {
                    (named.clone().map(|view| view.dtypes[band]))
                        .fold(self.stack().dtypes[band], |widest, dtype| {
                            widest.widest(dtype).unwrap_or(widest)
                        })
                }
                DType::U64 => DType::U64,
                dtype if dtype.is_float() => DType::F64,
                _ => DType::I64,
            };
            let wished = self.job.dtype.filter(|_| natural.is_float());
            match asked {
                Some(least) if declared.may_be_wider => [natural]
                    .into_iter()
                    .chain(wished)
                    .fold(least, |widest, it| widest.widest(it).unwrap_or(widest)),
                _ => asked.or(wished).unwrap_or(natural),
            }
        };
        let (models, mut dtypes) =
            (&self.setup.intake.models, (0..layout.bands.len()).map(dtype).collect::<Vec<_>>());
        let is_model = declared.kind == Kind::PerColumn
            && extra.is_none()
            && !is_fed_back(&self.job.program, &declared.name);
        let copied = models.copied.as_ref().filter(|_| is_model);
        dtypes.extend(
            copied
                .iter()
                .flat_map(|view| &view.dtypes)
                .map(|&own| self.job.dtype.filter(|_| own.is_float()).unwrap_or(own)),
        );
        let rows = declared.kind.has_rows().then(|| self.rows.of(Domain::Computed).len());
        let rows = rows.or(extra.filter(|_| declared.kind.has_columns()));
        let values = layout
            .bands
            .iter()
            .map(|band| band.width)
            .sum::<u64>()
            .saturating_mul(rows.unwrap_or(1));
        require!(values <= MAX_VALUES, "the output `{}` has more than 2^56 values", declared.name);
        let is_keyed = !declared.kind.has_rows()
            && self.setup.intake.keys.is_some_and(|keys| usage::keyed(graph, keys).contains(&id));
        OutputLayout {
            name: declared.name.clone(),
            kind: declared.kind,
            layout: copied.map_or(layout.clone(), |view| layout.followed_by(&view.layout).into()),
            has_copies: copied.is_some(),
            companions: models.companions.clone(),
            tied: Vec::new(),
            shard_bytes: self.job.shard_bytes,
            rows,
            dtypes,
            sinks,
            is_open_ended: self.is_direct() && declared.kind.has_rows(),
            is_keyed,
            keys: self.route.keys.clone().filter(|_| is_keyed),
        }
        .with_ties(models.ties.copies())
        .checked()
    }
}
