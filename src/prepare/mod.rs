//! Turns a job into the planner's problem, and keeps what a run needs beside the plan.

mod inputs;
mod layout;
mod outputs;
mod rows;
mod types;

use std::{collections::BTreeMap, sync::Arc};

use aggplan_aggregators::Level;
use aggplan_planner::{
    Binding, Bindings, Domain, Extent, Graph, Kind, NodeId, Op, Problem, Statistics,
    language::Input,
};
use inputs::{Given, Inputs};
use itertools::Itertools;
pub(crate) use layout::{Band, Layout, Piece};
use rows::Rows;
use types::Types;

use crate::{
    DType, Error, Job, NonFinite, Result, Runtime,
    error::{position, require},
    runtime::descriptor_quota,
    sink::OutputLayout,
    source::{Selection, View},
};

/// Headers exist before a run reserves anything. This much of them is left to the 32 MiB that a
/// process has beside its budget.
const UNCOUNTED_HEADER_BYTES: u64 = 8 << 20;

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
        let sinks = outputs::sinks(job)?;
        let Inputs { layout, rows, given, carrier } = inputs::align(job, &mut warnings)?;
        let finite = finite.unwrap_or(Selection::all(rows));
        let extent = |domain, rows: &Selection| Extent {
            rows: rows.len(),
            bands: layout.swept(domain).into_iter().map(|band| layout.bands[band].width).collect(),
        };
        let (inputs, views): (Vec<_>, Vec<_>) = (job.program.inputs().iter().zip(given))
            .map(|(input, given)| bind_input(job, input, given, level))
            .collect::<Result<_>>()?;
        let bindings = Bindings {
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
            weight_scales: BTreeMap::new(),
        };
        let (mut graph, more) = job.program.bind(&bindings)?;
        warnings.extend(more);
        let rows = Rows::new(job, &graph, &views, finite, level)?;
        if !rows.weight_scales.is_empty() {
            graph = job
                .program
                .bind(&Bindings { weight_scales: rows.weight_scales.clone(), ..bindings })?
                .0;
        }
        let types = Types::infer(&graph, &layout, &views, &runtime.registry, |domain| {
            rows.of(domain).len()
        })?;
        let problem = Problem {
            statistics: Statistics {
                computed: extent(Domain::Computed, rows.of(Domain::Computed)),
                carried: extent(Domain::Carried, rows.of(Domain::Carried)),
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

        let headers =
            self.views.iter().flatten().map(View::heap_bytes).chain([self.layout.heap_bytes()]);
        let headers = headers.fold(0, u64::saturating_add).saturating_sub(UNCOUNTED_HEADER_BYTES);
        // A run holds a few words for each node, scalars among them, and a handle for each part.
        let parts: usize = self.views.iter().flatten().map(|view| view.parts.len()).sum();
        let bookkeeping = (256 * self.graph().ids().len() + 16 * parts) as u64;
        self.problem.statistics.resident_bytes =
            headers + bookkeeping + self.rows.heap_bytes(self.job);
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

fn bind_input<'j>(
    job: &Job<'_>,
    input: &Input,
    given: Given<'j>,
    level: Level,
) -> Result<(Binding, Option<View<'j>>)> {
    let mut number = 0.0;
    match given {
        Given::Absent => return Ok((Binding::Absent, None)),
        Given::Data(view) if input.kind != Kind::Scalar => return Ok((Binding::Data, Some(view))),
        Given::Number(given) => number = given,
        Given::Data(view) => rows::for_each_value(&view, &Selection::all(1), level, |_, value| {
            number = value;
            Ok(())
        })?,
    }
    if !number.is_finite() && job.non_finite != NonFinite::Keep {
        return Err(Error::NonFinite(format!("the input `{}` is {number}", input.name)));
    }
    Ok((Binding::Number(number), None))
}
