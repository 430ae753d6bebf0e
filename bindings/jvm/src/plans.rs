//! The open plans and runtimes.

use std::sync::Arc;

use aggplan::{Error, Examples, Job, Monitor, Program, Result, Runtime, Source, command::Options};
use self_cell::self_cell;

use crate::{handles::Handles, wording::in_calls};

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

static PLANS: Handles<Open> = Handles::new();
pub static RUNTIMES: Handles<Runtime> = Handles::new();

pub fn runtime(number: i64) -> Result<Arc<Runtime>> {
    RUNTIMES.get(number).ok_or_else(|| Error::Invalid("the runtime is closed".into()))
}

impl Open {
    pub fn plan(&self) -> &Chosen<'_> {
        self.planned.borrow_dependent()
    }
}

/// Plans a job, and returns the number of its plan. `shared` is that of its runtime, or 0 for one of its own.
pub fn open(
    program: Program,
    words: Vec<String>,
    records: Option<Records>,
    shared: i64,
) -> Result<i64> {
    let options = Options::parse(words, in_calls)?;
    let mut inputs = Vec::new();
    if let Some(Records { examples, format }) = &records {
        let stack = program.inputs()[program.first_stack()].name.clone();
        inputs.push((stack, Source::examples("the iterator", examples.clone(), format.parse()?)));
    }
    let runtime = match shared {
        0 => options.runtime()?.build()?.into(),
        number => options.check_for_shared_runtime().and_then(|()| runtime(number))?,
    };
    let mut warnings = Vec::new();
    let job = options.job(program, inputs, &mut warnings)?;
    let planned = Planned::try_new(job, |job| runtime.optimize(job))?;
    options.save(planned.borrow_dependent())?;
    let examples = records.map(|records| records.examples);
    Ok(PLANS.add(Open { planned, examples, monitor: Monitor::new(), warnings }))
}

pub fn get(number: i64) -> Result<Arc<Open>> {
    PLANS.get(number).ok_or_else(|| Error::Invalid("the plan has run, or is closed".into()))
}

/// Cancels its run, if there is one, and closes its iterator.
pub fn close(number: i64) {
    let Some(open) = PLANS.remove(number) else { return };
    open.monitor.cancel();
    if let Some(examples) = &open.examples {
        examples.close();
    }
}
