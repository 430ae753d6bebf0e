//! The open plans. Java has only their numbers, so no call in any order can reach freed memory.

use crate::wording::in_calls;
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

/// The first stack, if it is an iterator.
pub struct Records {
    pub examples: Examples,
    /// The name of their format.
    pub format: String,
}

struct OpenPlans {
    /// The last that was given out.
    last_number: i64,
    by_number: BTreeMap<i64, Arc<Open>>,
}

static OPEN: Mutex<OpenPlans> =
    Mutex::new(OpenPlans { last_number: 0, by_number: BTreeMap::new() });

fn all() -> MutexGuard<'static, OpenPlans> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Open {
    pub fn plan(&self) -> &Chosen<'_> {
        self.planned.borrow_dependent()
    }
}

/// Plans a job, and returns the number of its plan.
pub fn open(program: Program, words: Vec<String>, records: Option<Records>) -> Result<i64> {
    let options = Options::parse(words, in_calls)?;
    let mut inputs = Vec::new();
    if let Some(Records { examples, format }) = &records {
        let stack = program.inputs()[program.first_stack()].name.clone();
        inputs.push((stack, Source::examples("the iterator", examples.clone(), format.parse()?)));
    }
    let runtime = options.runtime()?.build()?;
    let mut warnings = Vec::new();
    let job = options.job(program, inputs, &mut warnings)?;
    let planned = Planned::try_new(job, |job| runtime.optimize(job))?;
    options.save(planned.borrow_dependent())?;
    let examples = records.map(|records| records.examples);
    let open = Open { planned, examples, monitor: Monitor::new(), warnings };
    let plans = &mut *all();
    plans.last_number += 1;
    plans.by_number.insert(plans.last_number, open.into());
    Ok(plans.last_number)
}

pub fn get(number: i64) -> Result<Arc<Open>> {
    let open = all().by_number.get(&number).cloned();
    open.ok_or_else(|| Error::Invalid("the plan has run, or is closed".into()))
}

/// Cancels its run, if there is one, and closes its iterator.
pub fn close(number: i64) {
    let Some(open) = all().by_number.remove(&number) else { return };
    open.monitor.cancel();
    if let Some(examples) = &open.examples {
        examples.close();
    }
}
