//! Jobs that share a runtime, and an aggregator of the user's own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use aggplan::{
    Error, Job, Monitor, Runtime, Sink, Source,
    aggregators::{
        Accumulator, Description, Factory, Intrinsic, Registry, Result, Size, StateReader,
        StateWriter, Tile, Unrounded,
    },
};

use crate::{assert_refused, expression, recipe, runtime};

/// The last row. It calls its hook with each tile.
#[derive(Clone)]
struct Last {
    row: Vec<f64>,
    hook: Arc<dyn Fn() + Send + Sync>,
}

impl Factory for Last {
    fn describe(&self, _: &Intrinsic, _: u64) -> Result<Description> {
        Ok(Description::new(Size::new(64, 8), 1.0))
    }

    fn create(&self, _: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Accumulator for Last {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        (self.hook)();
        self.row = (0..inputs[0].columns())
            .map(|column| inputs[0].float(inputs[0].rows() - 1, column))
            .collect();
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.row.clone_from(&later.downcast::<Self>()?.row);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        outputs[0].floats.extend(&self.row);
        Ok(())
    }

    fn reset(&mut self) {
        self.row.clear();
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.row.len() as u64);
        self.row.iter().for_each(|&value| state.float(value));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.row = (0..state.count()?).map(|_| state.float()).collect::<Result<_>>()?;
        Ok(())
    }
}

pub fn registry(hook: impl Fn() + Send + Sync + 'static) -> Registry {
    let (mut registry, last) =
        (Registry::default(), Last { row: Vec::new(), hook: Arc::new(hook) });
    registry.register("last", last.clone()).unwrap();
    assert!(registry.register("last", last).is_err());
    registry
}

fn with_last(memory: u64, hook: impl Fn() + Send + Sync + 'static) -> Runtime {
    Runtime::builder().memory(memory).threads(2).registry(registry(hook)).build().unwrap()
}

fn last_of(values: &[f64], rows: usize) -> Job<'_> {
    expression("aggregate(\"last\", X)")
        .input("X", Source::array(values, &[rows, values.len() / rows]).unwrap())
}

#[test]
fn a_registered_aggregator_runs_under_every_plan() {
    let values: Vec<f64> = (0..30_000).map(f64::from).collect();
    let job = last_of(&values, 10_000);
    for plan in with_last(64 << 20, || ()).optimize(&job).unwrap().alternatives(100) {
        assert_eq!(
            plan.run().unwrap().values::<f64>("result").unwrap(),
            [29_997.0, 29_998.0, 29_999.0]
        );
    }
    assert_refused(crate::run(&job), &["no aggregator is named `last`"]);
}

#[test]
fn a_panic_in_a_task_ends_its_job_and_no_other() {
    let (values, calls) = (vec![1.0; 1 << 20], AtomicUsize::new(0));
    let runtime =
        with_last(64 << 20, move || assert!(calls.fetch_add(1, SeqCst) != 5, "the sixth tile"));
    let job = last_of(&values, 4).constrain("exec=threads".parse().unwrap());
    let plan = runtime.optimize(&job).unwrap();
    assert_refused(plan.run(), &["the sixth tile"]);
    assert_eq!(plan.run().unwrap().values::<f64>("result").unwrap().len(), 1 << 18);
}

#[test]
fn jobs_that_do_not_fit_together_take_turns() {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    let values = vec![1.0; 1 << 17];
    // Each result takes 1 MiB, and each job is one thread.
    let runtime = with_last(2 << 20, || {
        assert_eq!(RUNNING.fetch_add(1, SeqCst), 0, "two jobs hold the budget at once");
        thread::yield_now();
        RUNNING.fetch_sub(1, SeqCst);
    });
    let job = last_of(&values, 1).constrain("exec=serial".parse().unwrap());
    let plan = runtime.optimize(&job).unwrap();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                (0..10).for_each(|_| {
                    assert_eq!(plan.run().unwrap().values::<f64>("result").unwrap(), values)
                })
            });
        }
    });
}

#[test]
fn jobs_that_run_at_once_share_the_pool() {
    let (runtime, rows) = (runtime(), vec![vec![1.0f32; 100_000]; 9]);
    let job =
        recipe("sum").input("X", Source::rows(&rows)).constrain("exec=threads".parse().unwrap());
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    runtime.optimize(&job).unwrap().run().unwrap().values::<f32>("result").unwrap(),
                    [9.0; 100_000]
                )
            });
        }
    });
}

#[test]
fn a_monitor_shows_progress_and_cancels_without_leaving_a_file() {
    let (folder, values, monitor) =
        (tempfile::TempDir::new().unwrap(), vec![1.0; 1 << 20], Monitor::new());
    let job = last_of(&values, 4).output("result", Sink::file(folder.path().join("out.npy")));
    let watcher = monitor.clone();
    let runtime = with_last(64 << 20, move || {
        if watcher.progress() > 0.3 {
            watcher.cancel();
        }
    });
    let plan = runtime.optimize(&job).unwrap();
    assert!(
        matches!(plan.run_with(&[&monitor]), Err(Error::Cancelled)) && monitor.progress() < 1.0
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn jobs_can_run_from_the_callers_own_rayon_pool() {
    use rayon::prelude::*;
    let values = vec![1.0; 1 << 17];
    let job = last_of(&values, 1).constrain("exec=threads".parse().unwrap());
    let plan = with_last(2 << 20, || ()).optimize(&job).unwrap();
    assert!((0..64).into_par_iter().all(|_| plan.run().is_ok()));
}
