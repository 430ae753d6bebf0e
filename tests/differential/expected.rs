//! What the naive interpreter makes of a job.

use std::cell::OnceCell;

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

/// The values of each output, and how far rounding could move each, which is worked out once one differs.
pub struct Expected<'r> {
    random: &'r RandomJob,
    arrays: Vec<Array>,
    pub has_diverged: bool,
    shaken: OnceCell<[Vec<Array>; 4]>,
}

fn evaluate(random: &RandomJob, noise: Option<Rng>) -> (Vec<Array>, bool) {
    let mut interpreter = Interpreter {
        names: random.inputs.clone(),
        tensors: random.tensors(),
        shapes: random.shapes(),
        noise,
        has_diverged: false,
    };
    interpreter.run(&random.program.statements);
    let arrays = random.program.outputs.iter().map(|output| interpreter.evaluate(output)).collect();
    (arrays, interpreter.has_diverged)
}

impl<'r> Expected<'r> {
    pub fn of(random: &'r RandomJob) -> Self {
        let (arrays, has_diverged) = evaluate(random, None);
        Self { random, arrays, has_diverged, shaken: OnceCell::new() }
    }

    fn doubt(&self, output: usize, at: usize) -> f64 {
        let shake = || [1, 2, 3, 4].map(|seed| evaluate(self.random, Some(Rng::with_seed(seed))).0);
        let distance =
            |it: &Vec<Array>| (it[output].values[at] - self.arrays[output].values[at]).abs();
        self.shaken.get_or_init(shake).iter().map(distance).sum()
    }

    pub fn check(&self, outputs: &Outputs, counts: &mut Verdicts) -> Result<(), String> {
        for (index, (array, output)) in self.arrays.iter().zip(outputs.iter()).enumerate() {
            let (tensors, lines) = (
                output.tensors().iter().map(floats).collect_vec(),
                array.shape[0] * array.shape[1],
            );
            let found = (0..lines).flat_map(|line| {
                tensors.iter().flat_map(move |it| it.chunks(it.len() / lines).nth(line).unwrap())
            });
            let mut found = found.copied().collect_vec();
            // An output with a number for each tensor stands for all the values of each.
            if found.len() < array.values.len() {
                let each = found.into_iter().zip(self.random.tensors().into_iter().cycle());
                found = each.flat_map(|(number, columns)| columns.map(move |_| number)).collect();
            }
            for (at, (found, expected)) in found.into_iter().zip_eq(&array.values).enumerate() {
                let (distance, scale) = ((found - expected).abs(), 1.0 + expected.abs());
                let doubt = if distance <= 1e-10 * scale { 0.0 } else { self.doubt(index, at) };
                // A step, such as `floor`, right at a rounded value may go either way.
                let is_sure = doubt <= 1e-6 * scale;
                let is_close = distance <= 100.0 * doubt + 1e-10 * scale;
                if is_sure && !is_close {
                    return Err(format!("{found}, not {expected}, at {at} of {}", output.name()));
                }
                *(if is_sure { &mut counts.checked } else { &mut counts.unsure }) += 1;
            }
        }
        Ok(())
    }
}
