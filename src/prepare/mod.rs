//! Turns a job into the planner's problem, and keeps what a run needs beside the plan.

mod inputs;
mod layout;
mod types;
mod weights;

use std::{collections::BTreeMap, sync::Arc};

use aggplan_aggregators::{Level, ResultKind};
use aggplan_planner::{
    Binding, Bindings, Domain, Extent, Graph, Kind, NodeId, Op, Problem, Statistics,
};
use inputs::{Given, Inputs};
use itertools::Itertools;
pub(crate) use layout::{Band, Layout, Piece};
use types::Types;

use crate::{
    DType, Error, Job, NonFinite, Result, Runtime, Sink,
    error::{position, require},
    runtime::descriptor_quota,
    sink::{self, OutputLayout},
    source::{Selection, View},
};

pub(crate) struct Prepared<'j> {
    pub job: &'j Job<'j>,
    pub problem: Problem,
    pub layout: Arc<Layout>,
    /// For each of the program's inputs that is data.
    pub views: Vec<Option<View<'j>>>,
    pub types: Types,
    /// For each of the program's outputs that is wanted.
    pub outputs: BTreeMap<usize, OutputLayout>,
    pub rows: Rows,
    pub warnings: Vec<String>,
}

/// The rows that take part.
pub(crate) struct Rows {
    /// All but those that were dropped for a NaN or an infinity.
    pub finite: Selection,
    computed: Selection,
    carried: Selection,
}

impl Rows {
    pub fn of(&self, domain: Domain) -> &Selection {
        match domain {
            Domain::Computed => &self.computed,
            Domain::Carried => &self.carried,
        }
    }

    /// Checks every input that is used as weights, and leaves out the rows that cannot matter.
    fn weighed(
        job: &Job<'_>,
        graph: &Graph,
        views: &[Option<View<'_>>],
        finite: Selection,
        level: Level,
    ) -> Result<Self> {
        let mut rows = Self { computed: finite.clone(), carried: finite.clone(), finite };
        let has_output = |kind| {
            graph.ids().any(|id| matches!(graph[id].op, Op::Output(_)) && graph[id].kind == kind)
        };
        for weights in graph.ids().filter_map(|id| graph.weights(id)).unique() {
            let Op::Input(input) = graph[weights].op else { continue };
            let (name, view) =
                (&job.program.inputs()[input].name, views[input].as_ref().expect("it is bound"));
            let weighed =
                weights::weighed_rows(name, view, first_stack(job, views), &rows.finite, level)?;
            if graph.common_weights() == Some(input) && !has_output(Kind::Stack) {
                if !has_output(Kind::PerRow) {
                    rows.computed = weighed.clone();
                }
                rows.carried = weighed;
            }
        }
        Ok(rows)
    }
}

fn first_stack<'v, 'j>(job: &Job<'_>, views: &'v [Option<View<'j>>]) -> &'v View<'j> {
    let stacks =
        job.program.inputs().iter().zip(views).filter(|(input, _)| input.kind == Kind::Stack);
    stacks.filter_map(|(_, view)| view.as_ref()).next().expect("the first stack is data")
}

impl<'j> Prepared<'j> {
    /// `finite` has the rows that are left, once a run has dropped some.
    pub fn new(runtime: &Runtime, job: &'j Job<'j>, finite: Option<Selection>) -> Result<Self> {
        let (runtime, mut warnings) = (&*runtime.0, Vec::new());
        let level = runtime.registry.level();
        check_options(job)?;
        let sinks = sinks(job)?;
        let Inputs { layout, rows, given, carrier } = inputs::align(job, &mut warnings)?;
        let finite = finite.unwrap_or(Selection::all(rows));
        let extent = |domain, rows: &Selection| Extent {
            rows: rows.len(),
            bands: layout.swept(domain).into_iter().map(|band| layout.bands[band].width).collect(),
        };
        let (inputs, views): (Vec<_>, Vec<_>) = (job.program.inputs().iter().zip(given))
            .map(|(input, given)| bind_input(job, input, given, level))
            .collect::<Result<_>>()?;
        let (graph, more) = job.program.bind(&Bindings {
            inputs,
            parameters: job
                .program
                .parameters()
                .iter()
                .map(|it| job.parameters.get(&it.name).map(|value| value.0))
                .collect(),
            outputs: sinks.iter().map(|sinks| !sinks.is_empty()).collect(),
            rows: finite.len(),
            columns: extent(Domain::Computed, &finite).columns(),
            carried: carrier.filter(|_| !layout.swept(Domain::Carried).is_empty()),
        })?;
        warnings.extend(more);
        let rows = Rows::weighed(job, &graph, &views, finite, level)?;
        let types = Types::infer(&graph, &layout, &views, &runtime.registry, |domain| {
            rows.of(domain).len()
        })?;
        let problem = Problem {
            statistics: Statistics {
                computed: extent(Domain::Computed, &rows.computed),
                carried: extent(Domain::Carried, &rows.carried),
                ..Statistics::default()
            },
            catalog: types.catalog(&graph, &layout),
            graph,
            machine: runtime.machine.clone(),
            budget: runtime.budget.total,
            threads: runtime.threads,
            constraints: job.constraints.clone(),
        };
        let mut prepared =
            Self { job, problem, layout, views, types, outputs: BTreeMap::new(), rows, warnings };
        prepared.describe_inputs();
        prepared.describe_outputs(&sinks)?;
        Ok(prepared)
    }

    pub fn graph(&self) -> &Graph {
        &self.problem.graph
    }

    pub fn stack(&self) -> &View<'j> {
        first_stack(self.job, &self.views)
    }

    /// The position and the view of a node that is an input.
    pub fn input(&self, id: NodeId) -> Option<(usize, &View<'j>)> {
        let Op::Input(input) = self.graph()[id].op else { return None };
        Some((input, self.views[input].as_ref()?))
    }

    /// The bands that a node has values in.
    pub fn bands(&self, id: NodeId) -> Vec<usize> {
        let node = &self.graph()[id];
        if node.kind.has_columns() { self.layout.swept(node.domain) } else { vec![0] }
    }

    fn describe_inputs(&mut self) {
        let files: usize = self.views.iter().flatten().map(View::file_count).sum();
        let reopened = files.saturating_sub(descriptor_quota()) as f64 / files.max(1) as f64;
        let inputs = self.graph().ids().filter_map(|id| {
            let node = &self.graph()[id];
            let rows = if node.kind.has_rows() { self.rows.of(node.domain).len() } else { 1 };
            Some((id, self.input(id)?.1.statistics(&self.bands(id), rows, reopened)))
        });
        self.problem.statistics.inputs = inputs.collect();
        let selections =
            [&self.rows.finite, &self.rows.computed, &self.rows.carried].map(Selection::heap_bytes);
        let headers =
            self.views.iter().flatten().map(View::heap_bytes).chain([self.layout.heap_bytes()]);
        // A run holds a few words for each node, scalars among them.
        let nodes = 256 * self.graph().ids().len() as u64;
        self.problem.statistics.resident_bytes =
            headers.chain(selections).fold(nodes, u64::saturating_add);
    }

    fn describe_outputs(&mut self, sinks: &[Vec<Sink>]) -> Result<()> {
        for id in self.graph().ids() {
            let Op::Output(position) = self.graph()[id].op else { continue };
            if !self.outputs.contains_key(&position) {
                let output = self.output_layout(id, position, sinks[position].clone())?;
                let resident = &mut self.problem.statistics.resident_bytes;
                *resident = resident.saturating_add(output.resident_bytes());
                self.outputs.insert(position, output);
            }
            let statistics = self.outputs[&position].statistics(&self.bands(id));
            self.problem.statistics.outputs.insert(id, statistics);
        }
        Ok(())
    }

    fn output_layout(&self, id: NodeId, position: usize, sinks: Vec<Sink>) -> Result<OutputLayout> {
        let (graph, declared) = (self.graph(), &self.job.program.outputs()[position]);
        let layout = if declared.kind.has_columns() {
            self.layout.clone()
        } else {
            Arc::new(Layout::single())
        };
        let asked = declared.dtype.as_deref().map(str::parse::<DType>).transpose()?;
        let value = graph.operands(id).next().expect("an output has a value");
        let checkpoints = self
            .views
            .iter()
            .flatten()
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
                _ if layout.bands[band].domain == Domain::Carried => {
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
            asked.or(self.job.dtype.filter(|_| natural.is_float())).unwrap_or(natural)
        };
        let dtypes = (0..layout.bands.len()).map(dtype).collect();
        let rows = declared.kind.has_rows().then(|| self.rows.computed.len());
        OutputLayout::new(&declared.name, layout.clone(), rows, dtypes, sinks)
    }
}

fn check_options(job: &Job<'_>) -> Result<()> {
    let inputs = job.program.inputs().iter().map(|input| &*input.name);
    let parameters = job.program.parameters().iter().map(|parameter| &*parameter.name);
    for name in job.inputs.keys() {
        require!(
            !parameters.clone().contains(&&**name),
            "`{name}` is a parameter, not an input; give it with -p"
        );
        position("input", name, inputs.clone())?;
    }
    for (name, value) in &job.parameters {
        require!(
            !inputs.clone().contains(&&**name),
            "`{name}` is an input, not a parameter; give it with -i"
        );
        position("parameter", name, parameters.clone())?;
        require!(!value.0.is_nan(), "the parameter `{name}` is NaN");
    }
    require!(job.dtype.is_none_or(DType::is_float), "--dtype must be f16, bf16, f32 or f64");
    Ok(())
}

/// The sinks of each of the program's outputs.
fn sinks(job: &Job<'_>) -> Result<Vec<Vec<Sink>>> {
    let outputs = job.program.outputs();
    let default = if job.outputs.is_empty() { vec![Sink::memory()] } else { Vec::new() };
    let mut sinks = vec![default; outputs.len()];
    for (name, sink) in &job.outputs {
        sinks[position("output", name, outputs.iter().map(|output| &*output.name))?]
            .push(sink.clone());
    }
    sink::check_distinct(
        sinks.iter().flatten().filter_map(Sink::path).chain(job.report.as_deref()),
    )?;
    Ok(sinks)
}

fn bind_input<'j>(
    job: &Job<'_>,
    input: &aggplan_planner::language::Input,
    given: Given<'j>,
    level: Level,
) -> Result<(Binding, Option<View<'j>>)> {
    let mut number = 0.0;
    match given {
        Given::Absent => return Ok((Binding::Absent, None)),
        Given::Data(view) if input.kind != Kind::Scalar => return Ok((Binding::Data, Some(view))),
        Given::Number(given) => number = given,
        Given::Data(view) => {
            weights::for_each_value(&view, &Selection::all(1), level, |_, value| {
                number = value;
                Ok(())
            })?
        }
    }
    if !number.is_finite() && job.non_finite != NonFinite::Keep {
        return Err(Error::NonFinite(format!("the input `{}` is {number}", input.name)));
    }
    Ok((Binding::Number(number), None))
}
