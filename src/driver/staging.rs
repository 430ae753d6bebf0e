//! Runs the stagings of a job: that of its table, that of keys which are an array, that of cores, and a survey.

use std::sync::atomic::Ordering::Relaxed;

use aggplan_planner::{Domain, Location};

use crate::{
    Result,
    coordinator::Session,
    execute::remote,
    prepare::{Form, Routed, Setup},
    stage::{Allowance, ArrayKeys, Demand, Numberer, Route, Scope, Stager, Survey, Surveyor},
    storage::OpenFiles,
    tensors::{Reader, Selection},
};

/// Runs the next staging, and adds what it reads to `bytes_read`.
pub(super) fn run(session: &Session<'_>, form: &Form<'_>, bytes_read: &mut u64) -> Result<Route> {
    let routed = &form.routed;
    if let Some(on_cores) = &routed.on_cores {
        let staging = form.problem.statistics.staging.as_ref().expect("cores are staged");
        let cores = on_cores.spans.stage(session, staging.threads, staging.location, bytes_read)?;
        return Ok(Route { cores: Some(cores.into()), ..routed.route.clone() });
    }
    let allowance = form.allowance.as_ref().expect("a staging has one");
    let Some(feed) = routed.uncounted_table() else {
        return number_keys(session, routed, allowance, bytes_read);
    };
    let mut reading = feed.reading(session.runtime, routed.setup.job.value_rules(), &form.usage);
    let route = Stager::run(session, feed, &mut reading, allowance)?;
    *bytes_read += reading.bytes_read.into_inner();
    Ok(route)
}

/// Runs a survey. Nothing comes of it if the keys do not fit, or executors cannot read the files apart.
pub(super) fn survey(
    session: &Session<'_>,
    form: &Form<'_>,
    bytes_read: &mut u64,
) -> Result<Option<Route>> {
    let routed = &form.routed;
    let allowance = form.allowance.as_ref().expect("a survey has one");
    let table = routed.uncounted_table().expect("a survey is of a table");
    let rules = routed.setup.job.value_rules();
    let is_on_cluster = routed.route.is_on_cluster();
    let scope = Scope::new(table, rules, &form.usage, is_on_cluster);
    let mut surveyor = Surveyor::new(session, &scope.feed, allowance.spare_bytes);
    if !is_on_cluster {
        let mut reading = scope.feed.reading(session.runtime, rules, &scope.usage);
        reading.leaves_out_weightless = !routed.rows.reads_weightless();
        surveyor.read(session, &scope.feed, &mut reading, allowance.staging.threads)?;
        *bytes_read += reading.bytes_read.into_inner();
    } else if !remote::survey(session, form, &scope, &mut surveyor, bytes_read)? {
        return Ok(None);
    }
    if surveyor.is_full() {
        return Ok(None);
    }
    let (census, keys) = surveyor.finish(table)?;
    Ok(Some(Route {
        survey: Some(Survey { is_on_cluster, census: Some(census.into()) }),
        keys: keys.map(Into::into),
        ..Route::default()
    }))
}

fn number_keys(
    session: &Session<'_>,
    routed: &Routed<'_>,
    allowance: &Allowance,
    bytes_read: &mut u64,
) -> Result<Route> {
    let Setup { runtime, job, intake, .. } = &routed.setup;
    let input = intake.keys.expect("what is left to stage is keys");
    let view = routed.views[input].as_ref().expect("keys are data");
    let files = &OpenFiles::new(view.file_count());
    let reader = Reader {
        view,
        files,
        selection: &Selection::all(view.rows()),
        level: runtime.0.registry.level(),
    };
    let names = [job.program.inputs()[input].name.clone()].into();
    let folder = &runtime.0.temp_dir;
    let mut numberer = Numberer::new(names, allowance.rows, allowance.spare_bytes, folder);
    let threads = allowance.staging.threads;
    let batch_rows = allowance.staging.source.batch_rows;
    session.progress.expect(view.rows());
    ArrayKeys { reader, kept: &routed.rows.finite, batch_rows }.run(
        session,
        &mut numberer,
        threads,
    )?;
    files.verify()?;
    let numbered = numberer.finish(session, threads)?;
    *bytes_read += files.bytes_read.load(Relaxed) + numbered.bytes_read;
    let keys = Some(numbered.keys.into());
    Ok(Route { keys, labels: Some(numbered.labels), ..routed.route.clone() })
}

/// What stores the carried tensors of the rows that a pass takes straight from the table, if they have any.
pub(super) fn for_carried_tensors(
    session: &Session<'_>,
    routed: &Routed<'_>,
) -> Result<Option<Stager>> {
    let Some(feed) = routed.direct_table() else { return Ok(None) };
    if routed.layout.swept(Domain::Carried).is_empty() {
        return Ok(None);
    }
    let Setup { runtime, job, budget, constraints, .. } = &routed.setup;
    let demand = Demand { feed: Some(feed), rows: 0, has_keys: false, groups: 0 };
    let allowance = Allowance::new(runtime, demand, Location::Disk, *budget, constraints);
    let mut stager = Stager::new(session, feed, job.non_finite, &allowance)?;
    stager.skipped =
        routed.layout.tensors(Domain::Computed).map(|tensor| tensor.position).collect();
    Ok(Some(stager))
}
