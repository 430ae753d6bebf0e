//! The open plans. Java has only their numbers, so no call in any order can reach freed memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aggplan::{Error, Examples, Job, Monitor, Program, Result, Source, command::Options};
use self_cell::self_cell;

type Chosen<'j> = aggplan::Plan<'j>;

self_cell!(
    struct Planned {
        owner: Job<'static>,
        #[covariant]
        dependent: Chosen,
    }
);

pub struct Open {
    planned: Planned,
    pub examples: Option<Examples>,
    pub monitor: Monitor,
    pub warnings: Vec<String>,
}

/// The last number that was given out, and the plans.
static OPEN: Mutex<(i64, BTreeMap<i64, Arc<Open>>)> = Mutex::new((0, BTreeMap::new()));

fn all() -> MutexGuard<'static, (i64, BTreeMap<i64, Arc<Open>>)> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Open {
    pub fn plan(&self) -> &Chosen<'_> {
        self.planned.borrow_dependent()
    }
}

/// `records` are the first stack and the name of their format.
pub fn open(
    program: Program,
    words: Vec<String>,
    records: Option<(Examples, String)>,
) -> Result<i64> {
    let (options, mut warnings, mut inputs) = (Options::parse(words)?, Vec::new(), Vec::new());
    if let Some((examples, format)) = &records {
        inputs.push((
            program.inputs()[program.first_stack()].name.clone(),
            Source::examples("the iterator", examples.clone(), format.parse()?),
        ));
    }
    let (runtime, job) =
        (options.runtime()?.build()?, options.job(program, inputs, &mut warnings)?);
    let planned = Planned::try_new(job, |job| runtime.optimize(job))?;
    options.save(planned.borrow_dependent())?;
    let open =
        Open { planned, examples: records.map(|it| it.0), monitor: Monitor::new(), warnings };
    let (last, plans) = &mut *all();
    *last += 1;
    plans.insert(*last, open.into());
    Ok(*last)
}

pub fn get(number: i64) -> Result<Arc<Open>> {
    all()
        .1
        .get(&number)
        .cloned()
        .ok_or_else(|| Error::Invalid("the plan has run, or is closed".into()))
}

/// Cancels its run, if there is one, and closes its iterator.
pub fn close(number: i64) {
    let open = all().1.remove(&number);
    if let Some(open) = open {
        open.monitor.cancel();
        open.examples.iter().for_each(Examples::close);
    }
}
