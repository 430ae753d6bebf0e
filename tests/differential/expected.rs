//! What the naive interpreter makes of a job.

use aggplan::Outputs;
use fastrand::Rng;
use itertools::Itertools;

use crate::support::{
    files::floats,
    interpreter::{Array, Interpreter},
    random_job::RandomJob,
};

/// The values that were compared, and those that rounding could move too far for that.
#[derive(Debug, Default)]
pub struct Verdicts {
    checked: usize,
    unsure: usize,
}

impl Verdicts {
    pub fn are_mostly_sure(&self) -> bool {
        self.checked > 5 * self.unsure
    }
}

/// For each output, its values and how far rounding could move each.
pub struct Expected(Vec<(Array, Vec<f64>)>);

impl Expected {
    pub fn of(random: &RandomJob) -> Self {
        let evaluate = |noise| {
            let mut interpreter = Interpreter { names: random.inputs.clone(), noise };
            interpreter.run(&random.program.statements);
            random.program.outputs.iter().map(|output| interpreter.evaluate(output)).collect_vec()
        };
        let shaken = [1, 2, 3, 4].map(|seed| evaluate(Some(Rng::with_seed(seed))));
        let outputs = evaluate(None).into_iter().enumerate().map(|(output, array)| {
            let doubt = |(at, value): (usize, &f64)| {
                shaken.iter().map(|it| (it[output].values[at] - value).abs()).sum()
            };
            let doubts = array.values.iter().enumerate().map(doubt).collect();
            (array, doubts)
        });
        Self(outputs.collect())
    }

    pub fn check(&self, outputs: &Outputs, counts: &mut Verdicts) -> Result<(), String> {
        for ((array, doubts), output) in self.0.iter().zip(outputs.iter()) {
            let (tensors, lines) = (
                output.tensors().iter().map(floats).collect_vec(),
                array.shape[0] * array.shape[1],
            );
            let found = (0..lines).flat_map(|line| {
                tensors.iter().flat_map(move |it| it.chunks(it.len() / lines).nth(line).unwrap())
            });
            for (at, (found, (expected, doubt))) in
                found.zip_eq(array.values.iter().zip(doubts)).enumerate()
            {
                // A step, such as `floor`, right at a rounded value may go either way.
                let is_sure = *doubt <= 1e-6 * (1.0 + expected.abs());
                let is_close =
                    (found - expected).abs() <= 100.0 * doubt + 1e-10 * (1.0 + expected.abs());
                if is_sure && !is_close {
                    return Err(format!("{found}, not {expected}, at {at} of {}", output.name()));
                }
                *(if is_sure { &mut counts.checked } else { &mut counts.unsure }) += 1;
            }
        }
        Ok(())
    }
}
