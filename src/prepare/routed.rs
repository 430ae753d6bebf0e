//! A job on one route: its inputs are lined up, and its program is bound to their sizes.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::{BindError, Binding, Bindings, Domain, Graph, Kind, NodeId, Op, TensorShape};

use super::{
    binding,
    cores::OnCores,
    inputs::{self, Inputs},
    rows::ActiveRows,
    setup::Setup,
    sinks, usage,
};
use crate::{
    Error, Program, Result,
    layout::{Layout, Segment},
    source::Content,
    stage::Route,
    table::{Feed, Shape, Usage},
    tensors::{Selection, View},
};

/// The groups that a plan assumes until they are counted.
pub(super) const ASSUMED_GROUPS: u64 = 1000;

/// What all forms of a job share, whichever rewrite makes them.
pub(crate) struct Routed<'j> {
    pub setup: Setup<'j>,
    pub route: Route,
    pub layout: Arc<Layout>,
    /// For each of the program's inputs that is data.
    pub views: Vec<Option<View<'j>>>,
    /// The inputs that are one number, by name.
    pub numbers: BTreeMap<String, f64>,
    pub rows: Arc<ActiveRows>,
    /// Whether its first stack is a table of which the program says `complete`.
    pub needs_complete_table: bool,
    /// What its layout and its views stand for, if it is on cores.
    pub on_cores: Option<Arc<OnCores<'j>>>,
}

/// A [`Routed`] job with its program as it was written.
pub(super) struct Bound<'j> {
    pub routed: Routed<'j>,
    pub graph: Graph,
    pub warnings: Vec<String>,
}

/// Why a job cannot be planned as it is.
pub(crate) enum Unprepared {
    Failed(Error),
    /// Its program cannot be checked against an estimate of the table's size. The table must be
    /// staged first, for this usage.
    NeedsCount(Usage),
}

impl From<Error> for Unprepared {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The job on a route, or only its part in one `domain`.
pub(super) fn bind<'j>(
    setup: &Setup<'j>,
    route: Route,
    domain: Option<Domain>,
) -> Result<Bound<'j>, Unprepared> {
    let Setup { runtime, job, intake, .. } = setup;
    let level = runtime.0.registry.level();
    let mut contents = intake.contents(job, &route);
    if let Some(class) = &setup.class {
        for (input, content) in job.program.inputs().iter().zip(&mut contents) {
            if input.kind.has_columns()
                && let Some(content) = content
            {
                class.narrow(content);
            }
        }
    }
    let uncounted = if route.rows.is_some() { None } else { intake.feed.as_ref() };
    let estimated = uncounted.map(|feed| &feed.schema().shape);
    let is_estimate = uncounted.is_some();
    let lacks_width = matches!(estimated, Some(Shape::Sparse { has_known_size: false, .. }));
    if let Some(feed) = uncounted
        && lacks_width
        && count_wide_inputs(setup, &contents) > 1
    {
        return Err(Unprepared::NeedsCount(usage::plain(feed)));
    }

    let (mut parameters, carrying) = binding::parameters(job, &contents)?;
    let is_complete = |feed: &Feed| job.program.needs_complete_rows(&parameters, feed.input);
    let needs_complete_table = intake.feed.as_ref().is_some_and(is_complete);
    if intake.is_on_arrival()
        && let Some(staged) = &route.rows
        && staged.dropped.count > 0
    {
        binding::discount_faulty(&job.program, staged.dropped.count, &mut parameters);
    }
    let Inputs { layout, rows, given, carrier } =
        inputs::align(&job.program, &carrying, &contents, is_estimate)?;
    let finite = match (&setup.finite, &route.rows) {
        (Some(finite), _) => finite.clone(),
        (None, Some(staged)) => staged.kept.clone(),
        (None, None) => Selection::all(rows),
    };
    let groups = match (&route.keys, intake.keys) {
        (Some(keys), _) => keys.count,
        (None, Some(_)) => rows.min(intake.stated_groups.unwrap_or(ASSUMED_GROUPS)),
        (None, None) => 0,
    };

    let mut inputs = Vec::new();
    let mut views = Vec::new();
    let mut numbers = BTreeMap::new();
    for (declared, given) in job.program.inputs().iter().zip(given) {
        let (input, view) = binding::input(job, declared, given, level)?;
        if let Binding::Number(number) = input {
            numbers.insert(declared.name.clone(), number);
        }
        inputs.push(input);
        views.push(view);
    }
    let carrier = if layout.swept(Domain::Carried).is_empty() { None } else { carrier };
    let shape = |it: &Segment| TensorShape { name: it.name.clone(), shape: it.shape.clone() };
    let tensors: Vec<_> = layout.tensors(Domain::Computed).map(shape).collect();
    let varying = binding::varying(job, &tensors, (!is_estimate).then_some(rows), &finite)?;
    let mut row_names = Vec::new();
    if let Some(stack) = views[job.program.first_stack()].as_ref().filter(|_| !varying.is_empty()) {
        row_names.extend((0..finite.len()).map(|row| stack.row_name(finite.original(row))));
    }
    let bindings = Bindings {
        inputs,
        varying,
        row_names,
        outputs: sinks::are_wanted(job)?,
        rows: finite.len(),
        columns: layout.extent(Domain::Computed, finite.len()).columns(),
        whole_columns: setup.class.as_ref().map(|class| class.columns),
        groups,
        tensors,
        carried: carrier.map(|input| (input, carrying.integers.unwrap_or_default())),
        ..parameters
    };

    let is_doubtful = is_estimate && job.program.counts_rows() || lacks_width;
    // Contributions cannot be counted before they come, so their expected number is trusted.
    let can_be_counted = !matches!(estimated, Some(Shape::Tensors(_)));
    let (mut graph, of_program) = match (job.program.bind(&bindings), uncounted) {
        (Err(BindError::Requirement(_) | BindError::Failed(_)), Some(feed))
            if is_doubtful && can_be_counted =>
        {
            return Err(Unprepared::NeedsCount(usage_before_counting(
                &job.program,
                bindings,
                feed,
            )));
        }
        (bound, _) => bound.map_err(Error::from)?,
    };
    let mut warnings = intake.warnings.clone();
    if !is_doubtful {
        warnings.extend(of_program);
    }
    if let Some(keys) = &route.keys {
        warnings.extend(keys.look_alikes()?);
    }

    let unweighed = ActiveRows::unweighed(&graph, finite, is_estimate);
    let rows = unweighed.weigh(job, &views, level)?;
    if !rows.weight_scales.is_empty() {
        let scaled = Bindings { weight_scales: rows.weight_scales.clone(), ..bindings };
        (graph, _) = job.program.bind(&scaled).map_err(Error::from)?;
    }
    let routed = Routed {
        setup: setup.clone(),
        route,
        layout,
        views,
        numbers,
        rows: rows.into(),
        needs_complete_table,
        on_cores: None,
    };
    // A pass that reads a table itself only stores the carried tensors, for a plan of their own.
    let domain = if routed.is_direct() { Some(Domain::Computed) } else { domain };
    if let Some(domain) = domain {
        graph = graph.of_domain(domain);
    }
    Ok(Bound { routed, graph, warnings })
}

/// How a program will use a table if its requirements hold for the true size.
fn usage_before_counting(program: &Program, estimated: Bindings, feed: &Feed) -> Usage {
    let is_declared_complete = program.needs_complete_rows(&estimated, feed.input);
    match program.bind(&Bindings { waives_requirements: true, ..estimated }) {
        Ok((graph, _)) => usage::of(&graph, feed, is_declared_complete).usage,
        // The estimate gives a loop no valid count, or the like.
        Err(_) => usage::plain(feed),
    }
}

/// The inputs of data that have columns.
fn count_wide_inputs(setup: &Setup<'_>, contents: &[Option<Content<'_>>]) -> usize {
    let inputs = setup.job.program.inputs().iter().zip(contents);
    inputs
        .filter(|(input, content)| {
            input.kind.has_columns() && matches!(content, Some(Content::Tensors(_)))
        })
        .count()
}

impl<'j> Routed<'j> {
    /// The table, as long as its rows have not been counted.
    pub fn uncounted_table(&self) -> Option<&Feed> {
        if self.route.rows.is_some() { None } else { self.setup.intake.feed.as_ref() }
    }

    /// The table, if passes read it themselves.
    pub fn direct_table(&self) -> Option<&Feed> {
        if self.route.location.is_some() { None } else { self.uncounted_table() }
    }

    /// Whether the number of rows is only an estimate.
    pub fn is_estimate(&self) -> bool {
        self.uncounted_table().is_some()
    }

    /// Whether passes read the table themselves.
    pub fn is_direct(&self) -> bool {
        self.direct_table().is_some()
    }

    /// Whether a staging or a survey has yet to run.
    pub fn awaits_staging(&self) -> bool {
        let awaits_keys = self.setup.intake.keys.is_some() && self.route.keys.is_none();
        let awaits_cores = self.route.is_on_cores && self.route.cores.is_none();
        let awaits_survey = self.route.survey.is_some() && self.route.census().is_none();
        awaits_survey
            || self.route.location.is_some() && (self.is_estimate() || awaits_keys || awaits_cores)
    }

    /// The view of the first stack.
    pub fn stack(&self) -> &View<'j> {
        self.views[self.setup.job.program.first_stack()].as_ref().expect("the first stack is data")
    }

    /// The position and the view of a node that is an input.
    pub(super) fn input(&self, graph: &Graph, id: NodeId) -> Option<(usize, &View<'j>)> {
        let Op::Input(input) = graph[id].op else { return None };
        Some((input, self.views[input].as_ref()?))
    }
}

/// The node of the computed columns of the first stack that a graph uses.
pub(super) fn stack_node(graph: &Graph) -> Option<NodeId> {
    graph.ids().find(|&id| {
        let node = &graph[id];
        matches!(node.op, Op::Input(_))
            && node.kind == Kind::Stack
            && node.domain == Domain::Computed
    })
}
