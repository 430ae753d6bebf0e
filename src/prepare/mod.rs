//! Turns a job into the planner's problem, and keeps what a run needs beside the plan.

mod density;
mod inputs;
mod layout;
mod outputs;
mod rows;
mod types;

use std::{collections::BTreeMap, sync::Arc};

use aggplan_aggregators::Level;
use aggplan_planner::{
    Binding, Bindings, Constraint, Constraints, Count, Domain, Extent, Format, Graph, Kind, NodeId,
    Op, Problem, Statistics, language::Input,
};
use inputs::{Given, Inputs};
use itertools::Itertools;
pub(crate) use layout::{Band, Layout, Piece};
use rows::Rows;
use types::Types;

use crate::{
    DType, Error, Job, NonFinite, Result, Runtime,
    error::{position, require},
    execute::RESUME_BYTES,
    runtime::descriptor_quota,
    sink::OutputLayout,
    source::{OpenFiles, Reader, Selection, View},
};

/// Headers exist before a run reserves anything. This much of them is left to the 32 MiB that a
/// process has beside its budget.
const UNCOUNTED_HEADER_BYTES: u64 = 8 << 20;

pub(crate) struct Prepared<'j> {
    pub job: &'j Job<'j>,
    pub problem: Problem,
    pub layout: Arc<Layout>,
    /// For each of the program's inputs that is data.
    pub views: Arc<[Option<View<'j>>]>,
    /// The inputs that are one number, by name.
    pub numbers: BTreeMap<String, f64>,
    pub types: Types,
    /// For each of the program's outputs that is wanted.
    pub outputs: BTreeMap<usize, OutputLayout>,
    pub rows: Arc<Rows>,
    pub warnings: Vec<String>,
}

fn first_stack<'v, 'j>(job: &Job<'_>, views: &'v [Option<View<'j>>]) -> &'v View<'j> {
    let stacks =
        job.program.inputs().iter().zip(views).filter(|(input, _)| input.kind == Kind::Stack);
    stacks.filter_map(|(_, view)| view.as_ref()).next().expect("the first stack is data")
}

impl<'j> Prepared<'j> {
    /// `finite` has the rows that are left, once a run has dropped some.
    pub fn new(
        runtime: &Runtime,
        job: &'j Job<'j>,
        finite: Option<Selection>,
        constraints: &Constraints,
    ) -> Result<Self> {
        let (level, mut warnings) = (runtime.0.registry.level(), Vec::new());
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
        let numbers =
            job.program.inputs().iter().zip(&inputs).filter_map(
                |(input, binding)| match *binding {
                    Binding::Number(number) => Some((input.name.clone(), number)),
                    _ => None,
                },
            );
        let numbers = numbers.collect();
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
        let statistics = Statistics {
            computed: extent(Domain::Computed, rows.of(Domain::Computed)),
            carried: extent(Domain::Carried, rows.of(Domain::Carried)),
            ..Statistics::default()
        };
        let problem = Problem {
            graph,
            statistics,
            catalog: BTreeMap::new(),
            machine: runtime.0.machine.clone(),
            budget: runtime.0.budget.total,
            threads: runtime.0.threads,
            constraints: constraints.clone(),
        };
        let (views, rows, types, outputs) =
            (views.into(), rows.into(), Types::default(), BTreeMap::new());
        let mut prepared =
            Self { job, problem, layout, views, numbers, types, outputs, rows, warnings };
        prepared.describe(runtime)?;
        prepared.sample_density(level)?;
        Ok(prepared)
    }

    /// The same job in the Gram form, if it has one. With more rows than columns, the products of
    /// the rows would be larger than the stack.
    pub fn in_gram_form(&self, runtime: &Runtime) -> Result<Option<Self>> {
        let (graph, extent) = (self.graph(), &self.problem.statistics.computed);
        let is_of_floats = |&id: &NodeId| {
            self.bands(id).into_iter().all(|band| self.types.of(id, band).is_float())
        };
        let may_pay =
            extent.rows <= extent.columns() && !self.problem.constraints.has(Constraint::NoRewrite);
        let stack = self.stack_node().filter(|_| may_pay).filter(is_of_floats);
        let Some(graph) = stack.and_then(|stack| graph.in_gram_form(stack, extent.rows)) else {
            return Ok(None);
        };
        let mut rewritten = Self {
            problem: Problem { graph, ..self.problem.clone() },
            layout: self.layout.clone(),
            views: self.views.clone(),
            numbers: self.numbers.clone(),
            types: Types::default(),
            outputs: self.outputs.clone(),
            rows: self.rows.clone(),
            warnings: self.warnings.clone(),
            ..*self
        };
        rewritten.describe(runtime)?;
        let density = stack.and_then(|stack| self.problem.statistics.inputs[&stack].density);
        rewritten.set_density(density);
        Ok(Some(rewritten))
    }

    /// Fills in all that depends on the graph.
    fn describe(&mut self, runtime: &Runtime) -> Result<()> {
        let rows = |domain| self.rows.of(domain).len();
        self.types =
            Types::infer(self.graph(), &self.layout, &self.views, &runtime.0.registry, rows)?;
        self.problem.catalog = self.types.catalog(self.graph(), &self.layout);
        self.describe_inputs()?;
        self.describe_outputs(&outputs::sinks(self.job)?)
    }

    /// The node of the computed columns of the first stack that is used.
    fn stack_node(&self) -> Option<NodeId> {
        let is_stack = |id: NodeId| {
            (self.graph()[id].kind, self.graph()[id].domain) == (Kind::Stack, Domain::Computed)
        };
        self.problem.statistics.inputs.keys().copied().find(|&id| is_stack(id))
    }

    /// Only a loop reads a stack often enough to pay for making it sparse.
    fn sample_density(&mut self, level: Level) -> Result<()> {
        let has = |format| self.problem.constraints.has(Constraint::Format(format));
        let is_pinned_sparse = self.job.pinned.as_ref().is_some_and(|it| it.0.is_sparse());
        let is_wanted = has(Format::Sparse)
            || is_pinned_sparse
            || self.graph().has_loop() && !has(Format::Dense);
        if let Some(id) = self.stack_node().filter(|_| is_wanted)
            && let (Some((_, view)), &[band]) = (self.input(id), &self.bands(id)[..])
            && view.dtypes[band].is_float()
            && u32::try_from(self.layout.bands[band].width).is_ok()
        {
            let (files, selection) =
                (&OpenFiles::new(view.parts.len()), self.rows.of(Domain::Computed));
            let order = self.problem.statistics.inputs[&id].order;
            let density = density::sample(Reader { view, files, selection, level }, band, order)?;
            self.set_density(Some(density));
        }
        Ok(())
    }

    fn set_density(&mut self, density: Option<f64>) {
        if let Some(input) =
            self.stack_node().and_then(|id| self.problem.statistics.inputs.get_mut(&id))
        {
            input.density = density;
        }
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

    fn describe_inputs(&mut self) -> Result<()> {
        let files: usize = self.views.iter().flatten().map(View::file_count).sum();
        let reopened = files.saturating_sub(descriptor_quota()) as f64 / files.max(1) as f64;
        let inputs =
            self.graph().ids().filter_map(|id| Some((id, self.input(id)?.1))).map(|(id, view)| {
                let node = &self.graph()[id];
                require!(
                    node.extra.is_none() || view.rows() == node.breadth(),
                    "`{}` needs a row for each of {}, but {} has {}",
                    self.graph().label(id),
                    Count(node.breadth()).of("group"),
                    if view.parts.len() == 1 { &view.parts[0].name } else { "it" },
                    Count(view.rows())
                );
                let rows = if node.kind.has_rows() {
                    self.rows.of(node.domain).len()
                } else {
                    node.breadth()
                };
                Ok((id, view.statistics(&self.bands(id), rows, reopened)))
            });
        self.problem.statistics.inputs = inputs.collect::<Result<_>>()?;

        let headers =
            self.views.iter().flatten().map(View::heap_bytes).chain([self.layout.heap_bytes()]);
        let headers = headers.fold(0, u64::saturating_add).saturating_sub(UNCOUNTED_HEADER_BYTES);
        // A run holds a few words for each node, scalars among them, and a handle for each part.
        let parts: usize = self.views.iter().flatten().map(|view| view.parts.len()).sum();
        let bookkeeping = (256 * self.graph().ids().len() + 16 * parts) as u64;
        let to_resume = if self.job.resume_dir.is_some() { RESUME_BYTES } else { 0 };
        self.problem.statistics.resident_bytes =
            headers + bookkeeping + to_resume + self.rows.heap_bytes(self.job);
        Ok(())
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
    require!(job.save_every != Some(0), "--save-every must be 1 or more");
    require!(
        job.save_every.is_none() || job.resume_dir.is_some(),
        "--save-every needs --resume-dir"
    );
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
