//! A job's tables. That of the first stack is opened and left to the plan. Any other is staged at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use aggplan_planner::{Constraints, Kind, Location, Splits, language::Input};

use super::{
    inputs::has_many_rows,
    models::{BASE, Models, adapters},
    patterns, row_labels, side_tables, stand_ins, state_columns, usage,
};
use crate::{
    Adapters, Error, Job, Mismatch, Result, Runtime,
    coordinator::Session,
    error::{JobOption, diagnostic, require},
    source::{Content, SharedTable, TableSource, Tensors, value_list::ValueList},
    stage::{Allowance, Demand, Route, Stager},
    table::{ColumnInput, EmptyRows, Feed, Origin, Projection, Shape, Usage, ValueRules},
    tensors::{Backing, Entry, adapter::are_factors, pytorch},
};

/// What is staged before there is a plan stays in memory up to this size.
const EARLY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Intake<'j> {
    pub models: Models<'j>,
    pub feed: Option<Feed>,
    /// The files of that table, if executors can share them.
    pub shared: Option<SharedTable>,
    /// The input that is keys, if they are data.
    pub keys: Option<usize>,
    /// The number of groups, if the keys are described with it.
    pub stated_groups: Option<u64>,
    /// What stands for the other tables, and what they hold.
    others: BTreeMap<usize, Content<'static>>,
    /// The inputs that are a CSV with a value for each row.
    pub value_lists: BTreeSet<usize>,
    pub memory_bytes: u64,
    /// The rounds that the job's state had, if it has one.
    pub rounds: Option<u64>,
    pub warnings: Vec<String>,
    /// What was chosen for the user.
    pub notices: Vec<String>,
}

/// The inputs that are columns of the first stack's table.
fn column_inputs<'c>(job: &'c Job<'_>) -> Vec<ColumnInput<'c>> {
    let mut inputs = Vec::new();
    for (position, declared) in job.program.inputs().iter().enumerate() {
        if let Some(Content::Columns(names)) = job.content(&declared.name) {
            inputs.push(ColumnInput { position, declared, names });
        }
    }
    inputs
}

/// The empty lines of the first stack are rows if an output or another input has a value for each row.
fn empty_rows_of_stack(job: &Job<'_>) -> EmptyRows {
    let is_lined_up = |name: &String| {
        !matches!(job.content(name), None | Some(Content::Number(_) | Content::Columns(_)))
    };
    let inputs = job.program.inputs().iter();
    let lined_up = inputs.filter(|it| it.kind.has_rows() && is_lined_up(&it.name)).count();
    let mut outputs = job.program.outputs().iter();
    // The stack is one of those inputs.
    if lined_up > 1 || outputs.any(|it| it.kind.has_rows() && job.asks_for(&it.name)) {
        EmptyRows::EvenBlank
    } else {
        EmptyRows::Skipped
    }
}

/// Opens the first stack, if it is a table.
fn open_stack(runtime: &Runtime, job: &Job<'_>) -> Result<Option<Feed>> {
    let Some(Content::Table(source)) = job.content(job.stack_name()) else { return Ok(None) };
    let table = source.open(&runtime.0.temp_dir)?;
    let projection = Projection::new(
        table.schema(),
        &source.options,
        &column_inputs(job),
        empty_rows_of_stack(job),
    )?;
    table.check(&projection)?;
    let input_name = job.stack_name().into();
    let feed = Feed { table, input: job.program.first_stack(), input_name, projection };
    let can_be_read_twice = source.origins().iter().all(|origin| origin.file().is_some());
    let has_named_columns = matches!(feed.schema().shape, Shape::Columns);
    if job.program.pairs_rows_with_columns() && has_named_columns && can_be_read_twice {
        row_labels::check_fit_columns(runtime, &feed)?;
    }
    Ok(Some(feed))
}

/// Contributions are folded as they come, and so cannot be taken as the products of their factors.
fn refuse_factors(job: &Job<'_>, feed: &Feed) -> Result<()> {
    let Shape::Tensors(entries) = &feed.schema().shape else { return Ok(()) };
    match job.adapters {
        _ if !are_factors(entries) => Ok(()),
        None => Err(adapters::ambiguity("a contribution")),
        Some(Adapters::Factors) => Ok(()),
        Some(Adapters::Product) => Err(Error::invalid(diagnostic!(
            JobOption::Adapters.set_to("product"),
            " needs all rows at once, and not on arrival"
        ))),
    }
}

impl<'j> Intake<'j> {
    pub fn open(runtime: &Runtime, job: &Job<'j>) -> Result<Self> {
        let mut fed_back = BTreeMap::new();
        let mut rounds = None;
        if let Some(state) = &job.state {
            fed_back =
                state.inputs(&job.program, job.is_forced, &|name| job.inputs.contains_key(name))?;
            rounds = Some(state.rounds()?);
        }
        let mut warnings = Vec::new();
        let models = Models::new(runtime, job, fed_back, &mut warnings)?;
        let mut notices = [&job.notices[..], &models.notices].concat();
        let parts = models.inputs.values().flat_map(|tensors| tensors.parts.iter());
        notices.extend(pytorch::notices(parts).iter().map(|it| it.worded(job.wording)));
        let feed = open_stack(runtime, job).map_err(|error| error.with_input(job.stack_name()))?;
        if let Some(feed) = &feed {
            refuse_factors(job, feed)?;
            if job.mismatch == Mismatch::Skip && !matches!(feed.schema().shape, Shape::Tensors(_)) {
                let problem =
                    diagnostic!(JobOption::Mismatch, " is for checkpoints, not for tables");
                return Err(Error::invalid(problem).with_input(job.stack_name()));
            }
            warnings.extend(feed.schema().warnings.iter().map(|it| it.worded(job.wording)));
            notices.extend(feed.projection.notice.clone());
        }
        for source in job.inputs.values() {
            if let Content::Table(table) = &source.content {
                notices.extend_from_slice(table.notices());
            }
        }
        let mut intake = Self { models, feed, rounds, warnings, notices, ..Self::default() };
        if let Some(Content::Table(source)) = job.content(job.stack_name())
            && runtime.0.cluster.is_some()
            && intake.feed.as_ref().is_some_and(|feed| feed.table.split_count().is_some())
        {
            intake.shared = source.shared()?;
        }
        if let Some(feed) = &intake.feed {
            intake.memory_bytes +=
                state_columns::line_up(runtime, job, feed, &mut intake.models.inputs)?;
        }
        let of_patterns = patterns::check(job, &intake.tensor_names())?;
        intake.warnings.extend(of_patterns);
        for (position, input) in job.program.inputs().iter().enumerate() {
            if position != job.program.first_stack() {
                intake
                    .take_in(runtime, job, position)
                    .map_err(|error| error.with_input(&input.name))?;
            }
        }
        Ok(intake)
    }

    /// Takes in an input other than the first stack.
    fn take_in(&mut self, runtime: &Runtime, job: &Job<'_>, position: usize) -> Result<()> {
        let input = &job.program.inputs()[position];
        match job.content(&input.name) {
            None | Some(Content::Number(_)) => return Ok(()),
            Some(Content::Columns(_)) => require!(
                self.feed.is_some(),
                "`{}` is a column, but `{}` is not a table",
                input.name,
                job.stack_name()
            ),
            Some(Content::Table(source)) => {
                let other = self.other(runtime, job, position, source)?;
                self.others.insert(position, other);
            }
            Some(_) => {}
        }
        if input.is_key {
            self.keys.get_or_insert(position);
            let first = self.models.inputs.get(&input.name).and_then(|it| it.parts.first());
            if let Some(Backing::Described { groups, .. }) = first.map(|part| &part.backing) {
                self.stated_groups = *groups;
            }
        }
        Ok(())
    }

    /// The names of all tensors that the job has, also of those that it leaves out.
    fn tensor_names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.models.tensor_names().collect();
        if let Some(Shape::Tensors(entries)) = self.feed.as_ref().map(|feed| &feed.schema().shape) {
            names.extend(entries.iter().map(|entry| &*entry.name));
        }
        names
    }

    /// The names of the first stack's rows, if each row is a thing of its own, as a checkpoint is.
    fn row_names(&self, job: &Job<'_>) -> Result<Vec<String>> {
        if let Some(feed) = &self.feed {
            return Ok(if self.is_on_arrival() { vec![feed.name()] } else { Vec::new() });
        }
        let declared = &job.program.inputs()[job.program.first_stack()];
        match self.models.inputs.get(&declared.name) {
            Some(stack) if !has_many_rows(declared, stack)? => {
                Ok(stack.parts.iter().map(|part| part.name.clone()).collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// What stands for a table other than the first stack. It is read at once.
    fn other(
        &mut self,
        runtime: &Runtime,
        job: &Job<'_>,
        index: usize,
        source: &TableSource,
    ) -> Result<Content<'static>> {
        let input = &job.program.inputs()[index];
        let mut options = source.options.clone();
        // The plan will hold a copy, so no later change of the file may go unnoticed.
        for file in source.origins().iter().filter_map(Origin::file) {
            file.wait_for_next_tick();
        }
        let mut lone_rows = Vec::new();
        if let Some(stack) = &self.feed
            && let Some(Content::Table(of_stack)) = job.content(job.stack_name())
            && input.kind.has_rows()
            && side_tables::is_in_files(of_stack)
            && side_tables::is_in_files(source)
        {
            side_tables::check_same_order(runtime, stack, source)?;
            lone_rows = side_tables::files_of_one_row(stack.schema(), of_stack);
        }
        if let Some(origins) = source.single_csv()
            && input.kind == Kind::PerRow
            && options.columns.is_empty()
        {
            let list = ValueList::open(runtime, origins.clone(), &options, index, input)?;
            let files = self.row_names(job)?;
            let listed = list.values(&files, &lone_rows, &mut self.warnings)?;
            if listed.is_matched_by_name {
                self.value_lists.insert(index);
            }
            return Ok(Content::Tensors(Tensors::new(vec![listed.values], false, None)));
        }
        let table = source.open(&runtime.0.temp_dir)?;
        self.warnings.extend(table.schema().warnings.iter().map(|it| it.worded(job.wording)));
        if let Some(stack) = &self.feed
            && input.has_groups
        {
            side_tables::refuse_keys(stack, table.schema())?;
        }
        if input.kind == Kind::PerRow
            && options.columns.is_empty()
            && !self.row_names(job)?.is_empty()
        {
            side_tables::refuse_names(table.schema())?;
        }
        // By default it has the columns that the stack has.
        if let Some(stack) = &self.feed
            && input.kind.has_columns()
            && options.columns.is_empty()
            && matches!(table.schema().shape, Shape::Columns)
        {
            options.columns = stack.names(&stack.projection.stack).to_vec();
        }
        let projection = Projection::new(table.schema(), &options, &[], EmptyRows::WithCells)?;
        table.check(&projection)?;
        let feed = Feed { table, input: index, input_name: input.name.clone(), projection };
        let usage = Usage { needs_whole_rows: true, is_exact: input.is_key, ..usage::plain(&feed) };
        let route = stage_early(runtime, ValueRules::KEEPING_ALL_ROWS, &feed, &usage)
            .map_err(|error| error.within(format!("`{}`", input.name)))?;
        self.memory_bytes += route.memory_bytes();
        if let Some(staged) = &route.rows {
            self.warnings.extend_from_slice(&staged.findings.warnings);
            self.notices.extend_from_slice(&staged.findings.notices);
        }
        let mut tensors = stand_ins::stack(&feed, &route);
        if let [part] = Arc::make_mut(&mut tensors.parts)
            && let [entry] = &part.entries[..]
        {
            let is_one_row =
                entry.shape[0] == 1 && input.kind == Kind::PerColumn && !input.has_groups;
            let shape = if is_one_row { &entry.shape[1..] } else { &entry.shape[..] };
            part.entries = [Entry::unchecked("", entry.dtype, shape)].into();
        }
        Ok(Content::Tensors(tensors))
    }

    /// Each of the program's inputs that is given, with arrays in place of tables and keys.
    pub fn contents(&self, job: &Job<'j>, route: &Route) -> Vec<Option<Content<'j>>> {
        let given = |(index, input): (usize, &Input)| match self.models.inputs.get(&input.name) {
            Some(tensors) => Some(Content::Tensors(tensors.clone())),
            None if self.stands_in_for_base(job, input) => Some(Content::Number(0.0)),
            None => self.others.get(&index).or(job.content(&input.name)).cloned(),
        };
        let mut contents: Vec<Option<Content<'j>>> =
            job.program.inputs().iter().enumerate().map(given).collect();
        for (index, tensors) in stand_ins::all(self.feed.as_ref(), self.keys, route) {
            contents[index] = Some(Content::Tensors(tensors));
        }
        contents
    }

    /// Whether an input is a base that is 0, because none is given and the rows are changes.
    pub fn stands_in_for_base(&self, job: &Job<'_>, input: &Input) -> bool {
        self.models.adapted.is_some()
            && input.name == BASE
            && input.kind == Kind::PerColumn
            && input.default.is_none()
            && job.content(BASE).is_none()
    }

    /// Whether an input is the stack of the table, or columns of it.
    pub fn feeds(&self, input: usize) -> bool {
        self.feed.as_ref().is_some_and(|Feed { input: stack, projection, .. }| {
            *stack == input
                || projection.numbers.iter().any(|it| it.input == input)
                || self.keys == Some(input) && !projection.keys.is_empty()
        })
    }

    /// Whether the job's inputs are all numbers and tensors, which go into its results as they are.
    pub fn is_plain(&self) -> bool {
        self.feed.is_none()
            && self.keys.is_none()
            && self.others.is_empty()
            && self.models.is_plain()
    }

    /// Whether the stack is contributions that come one at a time.
    pub fn is_on_arrival(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| matches!(feed.schema().shape, Shape::Tensors(_)))
    }

    /// Those of the table, if executors can share it.
    pub fn splits(&self) -> Option<Splits> {
        let feed = self.feed.as_ref().filter(|_| self.shared.is_some())?;
        Some(Splits { count: feed.table.split_count()?.max(1), files: feed.schema().parts as u64 })
    }

    /// The routes among which the search chooses.
    pub fn routes(&self, job: &Job<'_>) -> Vec<Route> {
        let is_dense = self
            .feed
            .as_ref()
            .is_some_and(|feed| !matches!(feed.schema().shape, Shape::Sparse { .. }));
        let counts_faulty = job.program.robustness().is_some_and(|it| it.faulty.is_some());
        let needs_count = job.program.counts_rows()
            || job.resume_dir.is_some()
            || job.mismatch == Mismatch::Skip
            || counts_faulty && self.is_on_arrival();
        let has_rows_to_stage = self.feed.is_some() || self.keys.is_some();
        let mut routes = Vec::new();
        if self.models.adapted.is_some() && !has_rows_to_stage {
            routes.extend([Location::Memory, Location::Disk].map(Route::to_cores));
        }
        if !has_rows_to_stage || is_dense && !needs_count && self.keys.is_none() {
            routes.push(Route::to(None));
        }
        if let Some(feed) = &self.feed
            && !needs_count
            && self.keys.is_none_or(|keys| self.feeds(keys))
        {
            // To read a whole table twice never pays on one machine.
            if self.keys.is_some() && feed.keys_alone().is_some() {
                routes.push(Route::surveyed(false));
            }
            if self.shared.is_some() {
                routes.push(Route::surveyed(true));
            }
        }
        if has_rows_to_stage {
            routes.push(Route::to(Some(Location::Memory)));
            routes.push(Route::to(Some(Location::Disk)));
        }
        routes
    }
}

/// Stages a table before there is a plan.
pub(crate) fn stage_early(
    runtime: &Runtime,
    rules: ValueRules,
    feed: &Feed,
    usage: &Usage,
) -> Result<Route> {
    let demand = Demand {
        feed: Some(feed),
        rows: feed.schema().rows,
        has_keys: !feed.projection.keys.is_empty(),
        groups: 0,
    };
    let budget = &runtime.0.budget;
    let room = budget.obtainable();
    let allow = |location| Allowance::new(runtime, demand, location, room, &Constraints::default());
    let in_memory = allow(Location::Memory);
    let is_small = in_memory.room_bytes <= EARLY_BYTES.min(room / 8);
    let allowance = if is_small { in_memory } else { allow(Location::Disk) };
    let _reservation = budget.reserve(allowance.staging.peak_bytes.min(room), || Ok(()))?;
    let session = Session::new(runtime, Vec::new());
    let mut reading = feed.reading(runtime, rules, usage);
    session.job(|| Stager::run(&session, feed, &mut reading, &allowance))
}
