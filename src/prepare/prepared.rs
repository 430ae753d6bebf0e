//! One form of a job: as it was written, or as a rewrite makes it.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::{Constraint, Domain, Graph, NamedRows, Problem, Statistics, Subject};

use super::{
    catalog, density, disorder, input_statistics, named_rows, outputs,
    routed::{self, Bound, Routed, Unprepared, stack_node},
    setup::Setup,
    staging,
    structure::{Data, DirectTable, InputRole, Structure},
    types::{TypeContext, Types},
    usage::{self, TableUse},
};
use crate::{
    Error, Result,
    error::{JobOption, diagnostic},
    sink::OutputLayout,
    stage::{Allowance, Route},
    table::Usage,
    tensors::View,
};

pub(crate) struct Prepared<'j> {
    pub routed: Arc<Routed<'j>>,
    pub problem: Problem,
    pub structure: Structure,
    /// How its graph uses the table.
    pub usage: Usage,
    /// For its staging, if it has one.
    pub allowance: Option<Allowance>,
    /// For each of the program's outputs that is wanted, by its position.
    pub outputs: BTreeMap<usize, OutputLayout>,
    pub warnings: Vec<String>,
}

/// What a rewritten form takes over from the written one.
struct Inherited {
    outputs: BTreeMap<usize, OutputLayout>,
    density: Option<f64>,
    rows: NamedRows,
    warnings: Vec<String>,
}

impl<'j> Prepared<'j> {
    /// The job as it was written, on a route, or only its part in one `domain`.
    pub fn new(
        setup: &Setup<'j>,
        route: Route,
        domain: Option<Domain>,
    ) -> Result<Self, Unprepared> {
        let Bound { routed, graph, mut warnings } = routed::bind(setup, route, domain)?;
        let (structure, usage) = describe(&routed, &graph)?;
        input_statistics::check_groups(&routed, &graph)?;
        let outputs = outputs::layouts(&routed, &graph, &structure.types)?;
        for warning in outputs.values().filter_map(OutputLayout::warning) {
            let warning = warning.worded(setup.job.wording);
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings.extend(disorder::warning(&routed, &graph, &structure.types));
        let density = density::of_stack(&routed, &graph)?;
        let rows = named_rows::of(&routed, &graph, setup.runtime.0.registry.level())?;
        let inherited = Inherited { outputs, density, rows, warnings };
        Ok(Self::assemble(routed.into(), graph, structure, usage, inherited))
    }

    /// The same job as each rewrite makes it.
    pub fn rewritten(&self) -> Result<Vec<Self>> {
        let graph = self.graph();
        let Some(node) = stack_node(graph) else { return Ok(Vec::new()) };
        if self.routed.is_direct() || self.problem.constraints.has(Constraint::NoRewrite) {
            return Ok(Vec::new());
        }
        let statistics = &self.problem.statistics;
        let bands = self.routed.layout.bands_of(&graph[node]);
        let subject = Subject {
            node,
            rows: statistics.computed.rows,
            columns: statistics.computed.columns(),
            is_of_floats: bands
                .into_iter()
                .all(|band| self.structure.types.of(node, band).is_float()),
        };
        let form = |graph: Graph| {
            let (structure, usage) = describe(&self.routed, &graph)?;
            let inherited = Inherited {
                outputs: self.outputs.clone(),
                density: statistics.inputs[&node].density,
                rows: statistics.rows.clone(),
                warnings: self.warnings.clone(),
            };
            Ok(Self::assemble(self.routed.clone(), graph, structure, usage, inherited))
        };
        graph.rewritten(subject).map(form).collect()
    }

    fn assemble(
        routed: Arc<Routed<'j>>,
        graph: Graph,
        structure: Structure,
        usage: Usage,
        inherited: Inherited,
    ) -> Self {
        let Inherited { outputs, density, rows, warnings } = inherited;
        let setup = &routed.setup;
        let runtime = &setup.runtime.0;
        let staged = staging::describe(&routed, &usage);
        let resident = [input_statistics::resident_bytes(&routed, &graph), staged.held_bytes];
        let resident =
            resident.into_iter().chain(outputs.values().map(OutputLayout::resident_bytes));
        let statistics = Statistics {
            computed: structure.extent(Domain::Computed),
            carried: structure.extent(Domain::Carried),
            inputs: input_statistics::of_graph(&routed, &graph, density),
            outputs: outputs::statistics(&routed, &graph, &outputs),
            resident_bytes: resident.fold(0, u64::saturating_add),
            header_bytes: input_statistics::header_bytes(&routed),
            staging: staged.staging,
            saves_loops: setup.job.resume_dir.is_some(),
            rows,
        };
        let of_table = setup.intake.feed.iter().map(|feed| feed.schema().bytes);
        let file_bytes = routed.views.iter().flatten().map(View::file_bytes).chain(of_table).max();
        let problem = Problem {
            catalog: catalog::of(&structure, &graph, &runtime.registry),
            graph,
            statistics,
            machine: runtime.machine.with_files(file_bytes.unwrap_or(0)),
            budget: setup.budget,
            threads: runtime.threads,
            cluster: runtime.cluster.as_ref().map(|cluster| cluster.profile),
            constraints: setup.constraints.clone(),
        };
        Self { routed, problem, structure, usage, allowance: staged.allowance, outputs, warnings }
    }

    pub fn graph(&self) -> &Graph {
        &self.problem.graph
    }

    /// What a run of one of its plans is given.
    pub fn data(&self) -> Data<'_> {
        let rules = self.routed.setup.job.value_rules();
        let table =
            self.routed.direct_table().map(|feed| DirectTable { feed, rules, usage: &self.usage });
        Data { views: &self.routed.views, table }
    }

    /// Whether its plans could run. A pass that reads the table itself must be there to take its rows,
    /// and writes rows of one tensor alone, since it cannot know where a second would start.
    pub fn is_possible(&self) -> bool {
        if !self.routed.is_direct() {
            return true;
        }
        let reads_rows =
            stack_node(self.graph()).is_some() && self.problem.statistics.computed.columns() > 0;
        let can_grow =
            |output: &OutputLayout| !output.kind.has_rows() || output.layout.segments.len() == 1;
        reads_rows && self.outputs.values().all(can_grow)
    }
}

/// What a graph makes of the job's inputs.
fn describe(routed: &Routed<'_>, graph: &Graph) -> Result<(Structure, Usage)> {
    let Setup { runtime, job, intake, .. } = &routed.setup;
    let TableUse { usage, mut may_skip_missing } = match &intake.feed {
        Some(feed) => usage::of(graph, feed),
        None => TableUse::default(),
    };
    let has_missing = routed.route.rows.as_ref().is_some_and(|staged| staged.has_missing);
    if has_missing && usage.needs_whole_rows {
        let problem = diagnostic!(
            &*routed.stack().parts[0].name,
            ": a value is missing, and the program needs whole rows; ",
            JobOption::Missing.set_to("drop"),
            " leaves such rows out"
        );
        return Err(Error::invalid(problem).with_input(job.stack_name()));
    }
    let may_be_missing =
        routed.is_direct() && !usage.needs_whole_rows && !routed.layout.is_checkpoint;
    if !has_missing && !may_be_missing {
        may_skip_missing.clear();
    }
    let context = TypeContext {
        graph,
        layout: &routed.layout,
        rows: &routed.rows,
        registry: &runtime.0.registry,
    };
    let inputs = job.program.inputs().iter().enumerate().map(|(position, input)| InputRole {
        name: input.name.clone(),
        is_fed: intake.feeds(position),
        is_screened: intake.feeds(position) || intake.keys == Some(position),
    });
    let structure = Structure {
        layout: routed.layout.clone(),
        types: Types::infer(context, &routed.views, may_skip_missing)?,
        rows: routed.rows.clone(),
        inputs: inputs.collect(),
        stack_input: job.program.first_stack(),
        non_finite: job.non_finite,
    };
    Ok((structure, usage))
}
