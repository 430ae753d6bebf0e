//! Sources that can be read once.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use aggplan::{Error, ExampleIterator, Examples, InputFormat, Source};

use crate::{assert_refused, expression, result, run, runtime};

/// The lines of a CSV with the numbers from 1 to `last`, and then perhaps a failure.
struct Counter {
    next: Mutex<u32>,
    last: u32,
    fails: bool,
    closings: Arc<AtomicUsize>,
}

impl ExampleIterator for Counter {
    fn next(&self) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        let mut next = self.next.lock().unwrap();
        *next += 1;
        match *next - 1 {
            0 => Ok(Some("n".into())),
            number if number <= self.last => Ok(Some(number.to_string().into())),
            _ if self.fails => Err(std::fmt::Error.into()),
            _ => Ok(None),
        }
    }

    fn close(&self) {
        self.closings.fetch_add(1, SeqCst);
    }
}

fn counter(last: u32, fails: bool) -> (Examples, Arc<AtomicUsize>) {
    let closings = Arc::new(AtomicUsize::new(0));
    (Examples::new(Counter { next: 0.into(), last, fails, closings: closings.clone() }), closings)
}

fn source(examples: Examples) -> Source<'static> {
    Source::examples("the counter", examples, InputFormat::Csv)
}

#[test]
fn closing_may_be_repeated_from_any_thread_and_runs_on_drop() {
    let (examples, closings) = counter(5, false);
    assert_eq!(examples.next().unwrap().unwrap(), b"n");
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| examples.close()))));
    assert!(examples.next().unwrap_err().to_string().contains("closed"));
    drop(examples);
    let (unused, dropped) = counter(5, false);
    drop(source(unused));
    assert_eq!((closings.load(SeqCst), dropped.load(SeqCst)), (1, 1));
}

#[test]
fn one_pass_stores_nothing_and_two_stage_the_stream() {
    for (formula, expected, is_staged) in
        [("mean(X)", 50_000.5, false), ("max(abs(X - mean(X)))", 49_999.5, true)]
    {
        let (examples, closings) = counter(100_000, false);
        let job = expression(formula).input("X", source(examples));
        assert_eq!(runtime().optimize(&job).unwrap().explain().contains("Staging"), is_staged);
        assert_eq!((result(&job), closings.load(SeqCst)), (vec![expected], 1));
        assert_refused(run(&job), &["the counter", "only once"]);
    }
}

#[test]
fn the_iterators_own_error_reaches_the_caller() {
    for last in [3, 100_000] {
        let outcome = run(&expression("sum(X)").input("X", source(counter(last, true).0)));
        assert!(
            matches!(&outcome, Err(Error::Source(cause)) if cause.is::<std::fmt::Error>()),
            "{outcome:?}"
        );
    }
}
