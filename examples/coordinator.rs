//! A job of one's own in rounds: the median of some numbers, by bisection.

use std::ops::Range;

use aggplan::{
    Error, Runtime,
    coordinator::{Coordinator, Master, Statistics, Verdict, Worker},
};

const TASK_LENGTH: usize = 1000;

/// Narrows a range until it is one point with half of the numbers under it.
struct Bisector {
    range: Range<f64>,
    count: usize,
    handed_out: usize,
    under: Option<usize>,
}

/// Counts the numbers of a task that are under the master's last guess.
struct Counter<'n>(&'n [f64]);

impl Master for Bisector {
    type Task = Range<usize>;
    type State = Option<usize>;
    type Result = f64;
    type Error = Error;

    fn next_task(&mut self) -> Option<Range<usize>> {
        let task = self.handed_out..self.count.min(self.handed_out + TASK_LENGTH);
        self.handed_out = task.end;
        (!task.is_empty()).then_some(task)
    }

    fn combine(&mut self, under: Option<usize>) -> Result<(), Error> {
        self.under = under.map(|under| under + self.under.unwrap_or(0));
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<f64>, Error> {
        let Range { start, end } = &mut self.range;
        match self.under.take() {
            Some(under) if 2 * under < self.count => *start = start.midpoint(*end),
            Some(_) => *end = start.midpoint(*end),
            None => {}
        }
        self.handed_out = 0;
        let guess = start.midpoint(*end);
        Ok(if *end - *start < 1e-6 { Verdict::Halt(guess) } else { Verdict::Continue(guess) })
    }
}

impl Worker<Bisector> for Counter<'_> {
    fn compute(&mut self, task: Range<usize>, guess: Option<&f64>) -> Result<Option<usize>, Error> {
        Ok(guess.map(|guess| self.0[task].iter().filter(|&number| number < guess).count()))
    }
}

fn main() -> Result<(), Error> {
    let numbers: Vec<f64> = (0..=10_000).map(|index| f64::from(index).sqrt()).collect();
    let (runtime, statistics) = (Runtime::builder().build()?, Statistics::new());
    let mut master =
        Bisector { range: 0.0..100.0, count: numbers.len(), handed_out: 0, under: None };
    let coordinator = Coordinator::new(&runtime).max_rounds(100).interceptor(&statistics);
    let outcome = coordinator.run(&mut master, &mut [Counter(&numbers), Counter(&numbers)])?;
    println!("the median is {:.4}, after {} rounds", outcome.result, statistics.rounds());
    Ok(())
}
