//! One form of a job: as it was written, or as a rewrite makes it.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use aggplan_planner::{
    Constraint, Domain, Graph, NamedRows, Node, Op, Problem, Statistics, Subject,
};

use super::{
    catalog, density, disorder,
    finishing::{self, Finishings},
    input_statistics, named_rows, outputs,
    routed::{self, Bound, Routed, Unprepared, stack_node},
    setup::Setup,
    staging,
    structure::{Data, DirectTable, InputRole, Structure},
    types::{TypeContext, Types},
    usage::{self, TableUse},
};
use crate::{
    Error, Job, Result,
    error::{JobOption, diagnostic},
    sink::OutputLayout,
    stage::{Allowance, Route},
    table::Usage,
    tensors::View,
};

pub(crate) struct Form<'j> {
    pub routed: Arc<Routed<'j>>,
    /// For the outputs that the passes do not write themselves.
    pub finishings: Finishings<'j>,
    pub(super) blueprint: Arc<Blueprint>,
}

/// All of a form that borrows no data.
pub(crate) struct Blueprint {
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

impl Deref for Form<'_> {
    type Target = Blueprint;

    fn deref(&self) -> &Blueprint {
        &self.blueprint
    }
}

/// What a rewritten form takes over from the written one.
struct Inherited<'j> {
    outputs: BTreeMap<usize, OutputLayout>,
    finishings: Finishings<'j>,
    density: Option<f64>,
    rows: NamedRows,
    warnings: Vec<String>,
}

impl<'j> Form<'j> {
    /// The job as it was written, on a route, or only its part in one `domain`. Nothing, if that route is
    /// to cores and the job needs more than those.
    pub fn new(
        setup: &Setup<'j>,
        route: Route,
        domain: Option<Domain>,
    ) -> Result<Option<Self>, Unprepared> {
        // Cores stand in for the tensors of a job that is bound as if it had none.
        let to_cores = route.is_on_cores.then(|| route.clone());
        let route = if route.is_on_cores { Route::default() } else { route };
        let Bound { mut routed, mut graph, mut warnings } = routed::bind(setup, route, domain)?;
        check_resumable(setup.job, &graph)?;
        let (mut structure, mut usage) = describe(&routed, &graph)?;
        input_statistics::check_groups(&routed, &graph)?;
        let mut outputs = outputs::layouts(&routed, &graph, &structure.types)?;
        let spans = routed.find_spans().map(Arc::new);
        let mut on_cores = None;
        if let Some((spans, route)) = spans.as_ref().zip(to_cores) {
            on_cores = routed.on_cores(&graph, spans, route);
            if on_cores.is_none() {
                return Ok(None);
            }
        }
        let mut finishings = Finishings::new();
        if let Some(spans) = &spans {
            finishings =
                finishing::of_outputs(&routed, &graph, spans, &outputs, on_cores.is_some())?;
        }
        if let Some(substituted) = on_cores {
            (routed, graph) = substituted;
            (structure, usage) = describe(&routed, &graph)?;
        }
        for (position, output) in &mut outputs {
            let finishing = finishings.get(position);
            finishing.map_or(&*output, |it| &it.largest).check()?;
            if let Some(finishing) = finishing {
                *output = finishing.interim(&routed);
            }
        }
        for warning in outputs.values().filter_map(OutputLayout::warning) {
            let warning = warning.worded(setup.job.wording);
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings.extend(disorder::warning(&routed, &graph, &structure.types));
        let density = density::of_stack(&routed, &graph)?;
        let rows = named_rows::of(&routed, &graph, setup.runtime.0.registry.level())?;
        let inherited = Inherited { outputs, finishings, density, rows, warnings };
        Ok(Some(Self::assemble(routed.into(), graph, structure, usage, inherited)))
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
                finishings: self.finishings.clone(),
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
        inherited: Inherited<'j>,
    ) -> Self {
        let Inherited { outputs, finishings, density, rows, warnings } = inherited;
        let setup = &routed.setup;
        let runtime = &setup.runtime.0;
        let written = outputs.values().chain(finishings.values().map(|it| &it.largest));
        let resident = written.map(OutputLayout::resident_bytes);
        let resident =
            resident.fold(input_statistics::resident_bytes(&routed, &graph), u64::saturating_add);
        let staged = staging::describe(&routed, &usage, resident);
        let resident_bytes = resident.saturating_add(staged.held_bytes);
        let statistics = Statistics {
            computed: structure.extent(Domain::Computed),
            carried: structure.extent(Domain::Carried),
            inputs: input_statistics::of_graph(&routed, &graph, density),
            outputs: outputs::statistics(&routed, &graph, &outputs),
            resident_bytes,
            finishing: finishing::describe(&routed, finishings.values(), resident_bytes),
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
        let allowance = staged.allowance;
        let blueprint = Blueprint { problem, structure, usage, allowance, outputs, warnings };
        Self { routed, finishings, blueprint: blueprint.into() }
    }

    /// Adds a warning to a form that has just been made.
    pub fn warn(&mut self, warning: String) {
        Arc::get_mut(&mut self.blueprint).expect("it is not yet shared").warnings.push(warning);
    }

    pub fn graph(&self) -> &Graph {
        &self.problem.graph
    }

    /// What a run of one of its plans is given.
    pub fn data(&self) -> Data<'_> {
        let rules = self.routed.setup.job.value_rules();
        let Routed { setup, route, .. } = &*self.routed;
        let table = self.routed.direct_table().map(|feed| DirectTable {
            feed,
            rules,
            usage: &self.usage,
            census: route.census(),
            shared: setup.intake.shared.as_ref(),
            keys: route.keys.as_deref(),
        });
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

/// A run that resumes has a new key, so it would draw other noise than its saved loop has seen.
fn check_resumable(job: &Job<'_>, graph: &Graph) -> Result<()> {
    let is_of_loop = |node: &Node| node.scope > 0 || matches!(node.op, Op::Repeat(_));
    if job.resume_dir.is_some() && graph.has_draw_for(|draw| draw.scope == 0, is_of_loop) {
        return Err(Error::invalid(diagnostic!(
            JobOption::ResumeDir,
            " cannot save a loop that uses noise from before it; draw that in the loop"
        )));
    }
    Ok(())
}

/// What a graph makes of the job's inputs.
fn describe(routed: &Routed<'_>, graph: &Graph) -> Result<(Structure, Usage)> {
    let Setup { runtime, job, intake, .. } = &routed.setup;
    let TableUse { usage, mut may_skip_missing } = match &intake.feed {
        Some(feed) => usage::of(graph, feed, routed.needs_complete_table),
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
