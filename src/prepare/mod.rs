//! Turns a job into the planner's problem, and keeps what a run needs beside the plan.

mod assumptions;
mod binding;
mod catalog;
mod density;
mod inputs;
mod intake;
mod models;
mod outputs;
mod patterns;
mod rows;
mod stand_ins;
mod statistics;
mod types;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::{
    BindError, Binding, Bindings, Constraint, Constraints, Domain, Extent, Graph, Kind, NodeId, Op,
    Problem, Statistics, Subject, language::Input,
};
use inputs::Inputs;
pub(crate) use intake::{Intake, stage_early};
pub(crate) use rows::Rows;
pub(crate) use types::Types;

use crate::{
    Error, Job, Result, Runtime,
    error::{JobOption, diagnostic, require},
    layout::Layout,
    sink::OutputLayout,
    source::Content,
    stage::{Allowance, Route},
    table::{Shape, Usage},
    tensors::{Selection, View},
};

/// The groups that a plan assumes until they are counted.
const ASSUMED_GROUPS: u64 = 1000;

/// What a job is planned from.
#[derive(Clone)]
pub(crate) struct Setup<'j> {
    pub runtime: Runtime,
    pub job: &'j Job<'j>,
    pub intake: Arc<Intake<'j>>,
    pub budget: u64,
    pub constraints: Constraints,
    /// The rows that are left, once a run has dropped some.
    pub finite: Option<Selection>,
}

impl<'j> Setup<'j> {
    pub fn new(runtime: &Runtime, job: &'j Job<'j>) -> Result<Self> {
        binding::check_options(job)?;
        outputs::sinks(job)?;
        outputs::check_overwriting(job)?;
        require!(
            runtime.0.cluster.is_some()
                || !job.constraints.has(Constraint::Exec(crate::Exec::Cluster)),
            "no valid plan is left by exec=cluster: there is no cluster, which only the library and the Python package can be given"
        );
        let (intake, constraints) = (Intake::open(runtime, job)?.into(), job.constraints.clone());
        Ok(Self {
            runtime: runtime.clone(),
            job,
            intake,
            budget: runtime.0.budget.total,
            constraints,
            finite: None,
        })
    }

    /// The world of its plans, with no graph yet.
    pub fn problem(&self) -> Problem {
        let (runtime, (graph, statistics, catalog)) = (&self.runtime.0, Default::default());
        Problem {
            graph,
            statistics,
            catalog,
            machine: runtime.machine.clone(),
            budget: self.budget,
            threads: runtime.threads,
            cluster: runtime.cluster.as_ref().map(|it| it.1),
            constraints: self.constraints.clone(),
        }
    }
}

pub(crate) struct Prepared<'j> {
    pub job: &'j Job<'j>,
    pub setup: Setup<'j>,
    pub route: Route,
    /// For its staging, if it has one.
    pub allowance: Option<Allowance>,
    pub usage: Usage,
    pub problem: Problem,
    pub layout: Arc<Layout>,
    /// For each of the program's inputs that is data.
    pub views: Arc<[Option<View<'j>>]>,
    /// Which of those is the first stack.
    pub stack_input: usize,
    /// The inputs that are one number, by name.
    pub numbers: BTreeMap<String, f64>,
    pub types: Types,
    /// For each of the program's outputs that is wanted.
    pub outputs: BTreeMap<usize, OutputLayout>,
    pub rows: Arc<Rows>,
    pub warnings: Vec<String>,
}

impl<'j> Prepared<'j> {
    /// The job on a route, or only its part in one `domain`. It gives nothing if the program cannot
    /// be checked against an estimate of a table's size.
    pub fn new(setup: &Setup<'j>, route: Route, domain: Option<Domain>) -> Result<Option<Self>> {
        let (Setup { runtime, job, intake, .. }, declared) = (setup, setup.job.program.inputs());
        let (level, mut warnings, contents) =
            (runtime.0.registry.level(), intake.warnings.clone(), intake.contents(job, &route));
        let shape =
            intake.feed.as_ref().filter(|_| route.rows.is_none()).map(|feed| &feed.schema().shape);
        let (is_estimate, lacks_width) =
            (shape.is_some(), matches!(shape, Some(Shape::Sparse { has_known_size: false, .. })));
        let is_wide = |(input, content): &(&Input, &Option<Content<'_>>)| {
            input.kind.has_columns() && matches!(content, Some(Content::Tensors(_)))
        };
        if lacks_width && declared.iter().zip(&contents).filter(is_wide).count() > 1 {
            return Ok(None);
        }
        let (mut parameters, carrying) = binding::parameters(job, &contents)?;
        if intake.is_on_arrival()
            && let Some(staged) = &route.rows
            && staged.dropped.count > 0
        {
            binding::discount_faulty(&job.program, staged.dropped.count, &mut parameters);
        }
        let Inputs { layout, rows, given, carrier } =
            inputs::align(&job.program, &carrying, &contents, is_estimate)?;
        let finite = setup
            .finite
            .clone()
            .or(route.rows.as_ref().map(|staged| staged.kept.clone()))
            .unwrap_or(Selection::all(rows));
        let extent = |domain, rows: &Selection| Extent {
            rows: rows.len(),
            bands: layout.swept(domain).into_iter().map(|band| layout.bands[band].width).collect(),
        };
        let (inputs, views): (Vec<_>, Vec<_>) = declared
            .iter()
            .zip(given)
            .map(|(input, given)| binding::input(job, input, given, level))
            .collect::<Result<_>>()?;
        let numbers = declared.iter().zip(&inputs).filter_map(|(input, binding)| match *binding {
            Binding::Number(number) => Some((input.name.clone(), number)),
            _ => None,
        });
        let numbers = numbers.collect();
        let bindings = Bindings {
            inputs,
            outputs: outputs::sinks(job)?.iter().map(|sinks| !sinks.is_empty()).collect(),
            rows: finite.len(),
            columns: extent(Domain::Computed, &finite).columns(),
            groups: route
                .keys
                .as_ref()
                .map(|keys| keys.count)
                .or(intake.keys.map(|_| rows.min(ASSUMED_GROUPS)))
                .unwrap_or(0),
            tensors: layout
                .segments
                .iter()
                .filter(|it| layout.bands[it.band].domain == Domain::Computed)
                .map(|it| (it.name.clone(), it.len))
                .collect(),
            carried: carrier
                .filter(|_| !layout.swept(Domain::Carried).is_empty())
                .map(|input| (input, carrying.integers.unwrap_or_default())),
            ..parameters
        };
        let is_doubtful = is_estimate && job.program.counts_rows() || lacks_width;
        let (mut graph, more) = match job.program.bind(&bindings) {
            // Contributions cannot be counted before they come, so their expected number is trusted.
            Err(BindError::Requirement(_))
                if is_doubtful && !matches!(shape, Some(Shape::Tensors(_))) =>
            {
                return Ok(None);
            }
            bound => bound?,
        };
        warnings.extend(more.into_iter().filter(|_| !is_doubtful));
        warnings.extend(route.keys.as_ref().map(|keys| keys.look_alikes()).transpose()?.flatten());
        let rows = Rows::new(job, &graph, &views, (finite, is_estimate), level)?;
        if !rows.weight_scales.is_empty() {
            graph = job
                .program
                .bind(&Bindings { weight_scales: rows.weight_scales.clone(), ..bindings })?
                .0;
        }
        if let Some(domain) =
            domain.or((is_estimate && route.location.is_none()).then_some(Domain::Computed))
        {
            graph = graph.of_domain(domain);
        }
        let statistics = Statistics {
            computed: extent(Domain::Computed, rows.of(Domain::Computed)),
            carried: extent(Domain::Carried, rows.of(Domain::Carried)),
            ..Statistics::default()
        };
        let problem = Problem { graph, statistics, ..setup.problem() };
        let stack_input = job.program.first_stack();
        let (views, rows, (allowance, usage, types, outputs)) =
            (views.into(), rows.into(), Default::default());
        let mut prepared = Self {
            job,
            setup: setup.clone(),
            route,
            allowance,
            usage,
            problem,
            layout,
            views,
            stack_input,
            numbers,
            types,
            outputs,
            rows,
            warnings,
        };
        prepared.describe()?;
        prepared.warnings.extend(binding::disorder(&prepared, &contents));
        prepared.sample_density(level)?;
        Ok(Some(prepared))
    }

    /// Whether the number of rows is only an estimate.
    pub fn is_estimate(&self) -> bool {
        self.setup.intake.feed.is_some() && self.route.rows.is_none()
    }

    /// Whether passes read the table themselves.
    pub fn is_direct(&self) -> bool {
        self.is_estimate() && self.route.location.is_none()
    }

    /// Whether a staging has yet to run.
    pub fn awaits_staging(&self) -> bool {
        self.route.location.is_some()
            && (self.is_estimate() || self.setup.intake.keys.is_some() && self.route.keys.is_none())
    }

    /// Whether a node is an input whose values were checked as they were read, or are group numbers.
    pub fn is_screened(&self, id: NodeId) -> bool {
        self.is_fed(id)
            || self.input(id).is_some_and(|(input, _)| self.setup.intake.keys == Some(input))
    }

    /// Whether a node is an input that the table gives.
    pub fn is_fed(&self, id: NodeId) -> bool {
        self.input(id).is_some_and(|(input, _)| self.setup.intake.feeds(input))
    }

    /// Whether its plans could run. A pass that reads the table itself must be there to take its rows,
    /// and writes rows of one tensor alone, since it cannot know where a second would start.
    pub fn is_possible(&self) -> bool {
        let reads_rows =
            self.stack_node().is_some() && self.problem.statistics.computed.columns() > 0;
        !self.is_direct()
            || reads_rows
                && self
                    .outputs
                    .values()
                    .all(|it| !it.kind.has_rows() || it.layout.segments.len() == 1)
    }

    /// The same job as each rewrite makes it.
    pub fn rewritten(&self) -> Result<Vec<Self>> {
        let is_allowed = !self.is_direct() && !self.problem.constraints.has(Constraint::NoRewrite);
        let Some(node) = self.stack_node().filter(|_| is_allowed) else { return Ok(Vec::new()) };
        let extent = &self.problem.statistics.computed;
        let subject = Subject {
            node,
            rows: extent.rows,
            columns: extent.columns(),
            is_of_floats: self
                .bands(node)
                .into_iter()
                .all(|band| self.types.of(node, band).is_float()),
        };
        let density = self.problem.statistics.inputs[&node].density;
        self.graph().rewritten(subject).map(|graph| self.with_graph(graph, density)).collect()
    }

    fn with_graph(&self, graph: Graph, density: Option<f64>) -> Result<Self> {
        let mut rewritten = Self {
            problem: Problem { graph, ..self.problem.clone() },
            setup: self.setup.clone(),
            route: self.route.clone(),
            allowance: None,
            usage: Usage::default(),
            layout: self.layout.clone(),
            views: self.views.clone(),
            numbers: self.numbers.clone(),
            types: Types::default(),
            outputs: self.outputs.clone(),
            rows: self.rows.clone(),
            warnings: self.warnings.clone(),
            ..*self
        };
        rewritten.describe()?;
        rewritten.set_density(density);
        Ok(rewritten)
    }

    /// Fills in all that depends on the graph.
    fn describe(&mut self) -> Result<()> {
        let (feed, has_missing) = (
            self.setup.intake.feed.as_ref(),
            self.route.rows.as_ref().is_some_and(|staged| staged.has_missing),
        );
        let (usage, mut masked) =
            feed.map(|feed| usage::of(self.graph(), feed)).unwrap_or_default();
        if has_missing && usage.needs_whole_rows {
            let problem = diagnostic!(
                &*self.stack().parts[0].name,
                ": a value is missing, and the program needs whole rows; ",
                JobOption::Missing.set_to("drop"),
                " leaves such rows out"
            );
            return Err(Error::invalid(problem).with_input(self.job.stack_name()));
        }
        let may_be_missing =
            self.is_direct() && !usage.needs_whole_rows && !self.layout.is_checkpoint;
        masked.retain(|_| has_missing || may_be_missing);
        let rows = |domain| self.rows.of(domain).len();
        self.types = Types::infer(
            self.graph(),
            &self.layout,
            &self.views,
            &self.setup.runtime.0.registry,
            rows,
            masked,
        )?;
        (self.usage, self.problem.catalog) =
            (usage, self.types.catalog(self.graph(), &self.layout, &self.setup.runtime.0.registry));
        self.describe_inputs()?;
        self.describe_outputs(&outputs::sinks(self.job)?)?;
        self.warnings.extend(
            self.outputs
                .values()
                .filter_map(OutputLayout::warning)
                .map(|it| it.worded(self.job.wording))
                .filter(|it| !self.warnings.contains(it))
                .collect::<Vec<_>>(),
        );
        Ok(())
    }

    /// The node of the computed columns of the first stack that is used.
    pub fn stack_node(&self) -> Option<NodeId> {
        let is_stack = |id: NodeId| {
            (self.graph()[id].kind, self.graph()[id].domain) == (Kind::Stack, Domain::Computed)
        };
        self.problem.statistics.inputs.keys().copied().find(|&id| is_stack(id))
    }

    pub fn graph(&self) -> &Graph {
        &self.problem.graph
    }

    pub fn stack(&self) -> &View<'j> {
        self.views[self.stack_input].as_ref().expect("the first stack is data")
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
}
