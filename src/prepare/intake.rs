//! A job's tables. That of the first stack is opened and left to the plan. Any other is staged at once.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::{Constraints, Kind, Location, language::Input};

use super::{models::Models, patterns, stand_ins};
use crate::{
    InputFormat, Job, Missing, Result, Runtime, StateFolder, TableOptions,
    coordinator::Session,
    error::{invalid, require},
    source::{Content, Entry, InputFile},
    stage::{Allowance, Demand, Route, Stager},
    table::{Feed, Origin, Projection, Shape, TableSource, Usage, Use, csv::Sheet},
};

/// What is staged before there is a plan stays in memory up to this size.
const EARLY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Intake<'j> {
    pub models: Models<'j>,
    pub feed: Option<Feed>,
    /// The input that is keys, if they are data.
    pub keys: Option<usize>,
    /// What stands for the other tables, and what they hold.
    others: BTreeMap<usize, Content<'static>>,
    pub memory_bytes: u64,
    /// The rounds that the job's state had, if it has one.
    pub rounds: Option<u64>,
    pub warnings: Vec<String>,
    /// What was chosen for the user.
    pub notices: Vec<String>,
}

fn options(source: &TableSource) -> TableOptions {
    let (TableSource::Encoded { options, .. } | TableSource::Open(_, options)) = source;
    options.clone()
}

impl<'j> Intake<'j> {
    pub fn open(runtime: &Runtime, job: &Job<'j>) -> Result<Self> {
        let (declared, mut intake) = (job.program.inputs(), Self::default());
        let fed_back = job.state.as_ref().map_or(Ok(Vec::new()), |state| state.inputs(job))?;
        intake.rounds = job.state.as_ref().map(StateFolder::rounds).transpose()?;
        intake.models = Models::new(runtime, job, fed_back, &mut intake.warnings)?;
        intake.notices = [&job.notices[..], &intake.models.notices].concat();
        let content = |input: &Input| job.inputs.get(&input.name).map(|source| &source.0);
        let first = job.program.first_stack();
        if let Some(Content::Table(source)) = content(&declared[first]) {
            source.spill_to(&runtime.0.temp_dir);
            let table = source.open()?;
            let projection = Projection::new(Some(job), &*table, &options(source))?;
            intake.warnings.extend_from_slice(&table.schema().warnings);
            intake.notices.extend(projection.notice.clone());
            intake.feed = Some(Feed { table, input: first, projection });
        }
        let warnings = patterns::check(job, &intake.tensor_names())?;
        intake.warnings.extend(warnings);
        for (index, input) in declared.iter().enumerate().filter(|it| it.0 != first) {
            match content(input) {
                None | Some(Content::Number(_)) => continue,
                Some(Content::Columns(_)) => require!(
                    intake.feed.is_some(),
                    "`{}` is a column, but `{}` is not a table",
                    input.name,
                    declared[first].name
                ),
                Some(Content::Table(source)) => {
                    let other = intake.other(runtime, job, index, source)?;
                    intake.others.insert(index, other);
                }
                Some(_) => {}
            }
            intake.keys = intake.keys.or(input.is_key.then_some(index));
        }
        Ok(intake)
    }

    /// The names of all tensors that the job has, also of those that it leaves out.
    fn tensor_names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.models.tensor_names().collect();
        if let Some(Shape::Tensors(entries)) = self.feed.as_ref().map(|feed| &feed.schema().shape) {
            names.extend(entries.iter().map(|entry| &*entry.name));
        }
        names
    }

    fn other(
        &mut self,
        runtime: &Runtime,
        job: &Job<'_>,
        index: usize,
        source: &TableSource,
    ) -> Result<Content<'static>> {
        let (input, mut options) = (&job.program.inputs()[index], options(source));
        // The plan will hold a copy, so no later change of the file may go unnoticed.
        if let TableSource::Encoded { origins, .. } = source {
            origins.iter().filter_map(Origin::file).for_each(InputFile::wait_for_next_tick);
        }
        if let TableSource::Encoded { origins, format: InputFormat::Csv, .. } = source
            && let ([origin], Kind::PerRow, []) = (&origins[..], input.kind, &options.columns[..])
            && let Some(sheet) = Sheet::read(origin, &options)?
        {
            return Ok(Content::ValueTable(sheet.into()));
        }
        source.spill_to(&runtime.0.temp_dir);
        let table = source.open()?;
        self.warnings.extend_from_slice(&table.schema().warnings);
        if let (Some(feed), true, Shape::Columns) = (
            &self.feed,
            input.kind.has_columns() && options.columns.is_empty(),
            &table.schema().shape,
        ) {
            options.columns = feed.names(&feed.projection.stack).to_vec();
        }
        let feed =
            Feed { projection: Projection::new(None, &*table, &options)?, table, input: index };
        // A row that is dropped here would no longer line up with the stack's.
        let strict = Job::new(job.program.clone())
            .missing(Missing::Error)
            .non_finite(crate::NonFinite::Keep);
        let route = stage_early(runtime, &strict, &feed, true).map_err(|cause| match cause {
            crate::Error::Invalid(message) => invalid!(
                "`{}`: {}",
                input.name,
                message.replace("; --missing drop leaves such rows out", "")
            ),
            other => other,
        })?;
        self.memory_bytes += route.memory_bytes();
        if let Some(staged) = &route.rows {
            self.warnings.extend_from_slice(&staged.findings.warnings);
            self.notices.extend_from_slice(&staged.findings.notices);
        }
        let mut tensors = stand_ins::stack(&feed, route.rows.as_deref(), Location::Memory);
        if let [part] = Arc::make_mut(&mut tensors.parts)
            && let [entry] = &part.entries[..]
        {
            let is_one_row =
                entry.shape[0] == 1 && input.kind == Kind::PerColumn && !input.has_groups;
            part.entries =
                [Entry::unchecked("", entry.dtype, &entry.shape[usize::from(is_one_row)..])].into();
        }
        Ok(Content::Tensors(tensors))
    }

    /// Each of the program's inputs that is given, with arrays in place of tables and keys.
    pub fn contents(&self, job: &Job<'j>, route: &Route) -> Vec<Option<Content<'j>>> {
        let given = |(index, input): (usize, &Input)| {
            self.models.inputs.get(&input.name).cloned().map(Content::Tensors).or_else(|| {
                self.others
                    .get(&index)
                    .or(job.inputs.get(&input.name).map(|source| &source.0))
                    .cloned()
            })
        };
        let mut contents: Vec<Option<Content<'j>>> =
            job.program.inputs().iter().enumerate().map(given).collect();
        for (index, tensors) in stand_ins::all(self, route) {
            contents[index] = Some(Content::Tensors(tensors));
        }
        contents
    }

    /// Whether an input is the stack of the table, or columns of it.
    pub fn feeds(&self, input: usize) -> bool {
        self.feed.as_ref().is_some_and(|Feed { input: stack, projection, .. }| {
            *stack == input
                || projection.numbers.iter().any(|it| it.0 == input)
                || self.keys == Some(input) && !projection.keys.is_empty()
        })
    }

    /// Whether the stack is contributions that come one at a time.
    pub fn is_on_arrival(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| matches!(feed.schema().shape, Shape::Tensors(_)))
    }

    /// The routes among which the search chooses.
    pub fn routes(&self, job: &Job<'_>) -> Vec<Route> {
        let is_dense = self
            .feed
            .as_ref()
            .is_some_and(|feed| !matches!(feed.schema().shape, Shape::Sparse { .. }));
        let counts_faulty = job.program.robustness().is_some_and(|it| it.faulty.is_some());
        let needs_count = self.keys.is_some()
            || job.program.counts_rows()
            || job.resume_dir.is_some()
            || counts_faulty && self.is_on_arrival();
        let direct = (is_dense && !needs_count || self.feed.is_none() && self.keys.is_none())
            .then_some(None);
        let staged = [Some(Location::Memory), Some(Location::Disk)]
            .into_iter()
            .filter(|_| self.feed.is_some() || self.keys.is_some());
        direct.into_iter().chain(staged).map(Route::to).collect()
    }
}

/// Stages a table before anything is known of how the program uses it.
pub(crate) fn stage_early(
    runtime: &Runtime,
    job: &Job<'_>,
    feed: &Feed,
    needs_whole_rows: bool,
) -> Result<Route> {
    let demand = Demand {
        feed: Some(feed),
        rows: feed.schema().rows,
        has_keys: !feed.projection.keys.is_empty(),
    };
    let (budget, session) = (&runtime.0.budget, Session::new(runtime, Vec::new()));
    let allow = |location| {
        Allowance::new(runtime, demand, location, (budget.total, &Constraints::default()))
    };
    let allowance = Some(allow(Location::Memory))
        .filter(|it| it.room_bytes <= EARLY_BYTES.min(budget.total / 8))
        .unwrap_or_else(|| allow(Location::Disk));
    let usage = Usage {
        uses: vec![Use::Values; feed.projection.numbers.len()],
        needs_whole_rows,
        ..Usage::default()
    };
    let _reservation = budget.reserve(allowance.staging.peak_bytes.min(budget.total), || Ok(()))?;
    session.job(|| Stager::run(&session, feed, &feed.reading(runtime, job, &usage), &allowance))
}
