//! Random programs on random adapters, on cores where that is valid and on dense tiles.

use std::collections::BTreeMap;

use aggplan::{
    Adapters, BlockFormat, Constraint, DType, Error, Job, Outputs, Program, Runtime, Source, Tensor,
};
use fastrand::Rng;
use itertools::{Itertools, iproduct};

use crate::{
    ALLOCATOR, PLANNING_BYTES,
    support::{
        files::{floats, tensor},
        interpreter::{Array, Interpreter},
        random_program::{RandomProgram, Style},
    },
};

/// The outputs and the inputs of each module. One has fewer outputs than its factors have vectors.
const SHAPES: [[usize; 2]; 2] = [[37, 29], [3, 50]];

const FORMATS: [BlockFormat; 2] = [BlockFormat::LowRank, BlockFormat::Dense];

struct Case {
    program: RandomProgram,
    /// The factors of each row, and then those of `b`.
    adapters: Vec<Vec<Tensor>>,
    /// Without one, the adapters are changes alone.
    base: Option<Vec<Tensor>>,
    weights: Vec<f64>,
}

/// Eighths, which every float holds.
fn values(random: &mut Rng, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from(random.i8(-16..=16)) / 8.0).collect()
}

fn adapter(random: &mut Rng) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    for (module, [outputs, inputs]) in SHAPES.into_iter().enumerate() {
        let rank = random.usize(1..4);
        let dtype = [DType::F32, DType::BF16][random.usize(..2)];
        for (factor, shape) in [("A", [rank, inputs]), ("B", [outputs, rank])] {
            let name = format!("m{module}.lora_{factor}.weight");
            tensors.push(tensor(&name, dtype, &shape, &values(random, shape[0] * shape[1])));
        }
    }
    tensors
}

/// B·A of each module, side by side.
fn products(adapter: &[Tensor]) -> Vec<f64> {
    let mut products = Vec::new();
    for (module, [outputs, inputs]) in SHAPES.into_iter().enumerate() {
        let factor = |which| {
            let name = format!("m{module}.lora_{which}.weight");
            floats(adapter.iter().find(|it| it.name() == name).unwrap())
        };
        let [down, up] = ["A", "B"].map(factor);
        let rank = down.len() / inputs;
        for (row, column) in iproduct!(0..outputs, 0..inputs) {
            products
                .push((0..rank).map(|at| up[row * rank + at] * down[at * inputs + column]).sum());
        }
    }
    products
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let rows = random.usize(2..7);
        let columns = SHAPES.iter().map(|[outputs, inputs]| outputs * inputs).sum();
        let style = if random.u8(..3) == 0 { Style::Any } else { Style::Linear };
        let weight = |(module, shape): (usize, &[usize; 2])| {
            let values = values(&mut Rng::with_seed(seed), shape[0] * shape[1]);
            tensor(&format!("m{module}.weight"), DType::F32, shape, &values)
        };
        let base = random.bool().then(|| SHAPES.iter().enumerate().map(weight).collect());
        Self {
            program: RandomProgram::new(random.fork(), (rows, columns), style, false),
            adapters: (0..=rows).map(|_| adapter(&mut random)).collect(),
            base,
            weights: (0..rows).map(|_| f64::from(random.u8(1..5))).collect(),
        }
    }

    fn job(&self) -> Job<'_> {
        let (b, rows) = self.adapters.split_last().unwrap();
        let job = Job::new(Program::parse(&self.program.source()).unwrap())
            .input("X", Source::checkpoints(rows))
            .input("b", Source::checkpoints([b]))
            .input("w", Source::numbers(&self.weights))
            .adapters(Adapters::Product);
        match &self.base {
            Some(base) => job.input("base", Source::checkpoints([base])),
            // No result has more, so nothing is cut.
            None => job.rank(50),
        }
    }

    /// Each output by the interpreter, which `noise` shakes.
    fn expected(&self, noise: Option<Rng>) -> Option<Vec<Array>> {
        let base = self.base.iter().flatten().flat_map(floats).chain(std::iter::repeat(0.0));
        let dense = |adapter: &Vec<Tensor>| {
            products(adapter).into_iter().zip(base.clone()).map(|(a, b)| a + b).collect_vec()
        };
        let (b, rows) = self.adapters.split_last().unwrap();
        let b = dense(b);
        let array = |shape, values| Array { shape, values };
        let names = BTreeMap::from([
            ("X".into(), array([rows.len(), 1, b.len()], rows.iter().flat_map(dense).collect())),
            ("w".into(), array([rows.len(), 1, 1], self.weights.clone())),
            ("b".into(), array([1, 1, b.len()], b.clone())),
        ]);
        let first = SHAPES[0][0] * SHAPES[0][1];
        let tensors = vec![0..first, first..b.len()];
        let shapes = SHAPES.map(Vec::from).into();
        let mut interpreter = Interpreter { names, tensors, shapes, noise, has_diverged: false };
        interpreter.run(&self.program.statements);
        let arrays = self.program.outputs.iter().map(|it| interpreter.evaluate(it)).collect();
        (!interpreter.has_diverged).then_some(arrays)
    }

    /// The number of values that agree. Those that rounding could move far are passed over.
    fn compare(
        &self,
        outputs: &Outputs,
        expected: &[Array],
        shaken: &[Array],
    ) -> Result<usize, String> {
        let mut compared = 0;
        for ((output, expected), shaken) in outputs.iter().zip(expected).zip(shaken) {
            let tensors = output.tensors();
            let lines = expected.shape[0] * expected.shape[1];
            let found = if tensors[0].name().contains("lora") {
                products(tensors)
            } else {
                let all = tensors.iter().map(floats).collect_vec();
                let of_line = |line| {
                    all.iter().flat_map(move |it| it.chunks(it.len() / lines).nth(line).unwrap())
                };
                (0..lines).flat_map(of_line).copied().collect()
            };
            // An output with a number for each tensor has fewer.
            if found.len() != expected.values.len() {
                continue;
            }
            let scale = expected.values.iter().fold(1.0, |most, value| value.abs().max(most));
            for ((found, expected), shaken) in
                found.iter().zip(&expected.values).zip(&shaken.values)
            {
                if (found - expected).abs() <= 1e-5 * scale {
                    compared += 1;
                } else if (shaken - expected).abs() <= 1e-9 * scale {
                    return Err(format!("{found}, not {expected}, in {}", output.name()));
                }
            }
        }
        Ok(compared)
    }
}

/// The plans that ran and agreed, on cores and on dense tiles.
#[derive(Debug, Default)]
struct Counts {
    on_cores: usize,
    on_cores_with_base: usize,
    dense: usize,
}

fn check_case(runtime: &Runtime, case: &Case, counts: &mut Counts) -> Result<(), String> {
    let (Some(expected), Some(shaken)) =
        (case.expected(None), case.expected(Some(Rng::with_seed(1))))
    else {
        return Ok(());
    };
    for format in FORMATS {
        let job = case.job().constrain(Constraint::Format(format));
        let best = match runtime.optimize(&job) {
            Err(error) if error.to_string().contains("format=low_rank") => continue,
            best => best.map_err(|error| error.to_string())?,
        };
        let others = best.alternatives(40).into_iter().step_by(13);
        for plan in others.chain([best.clone()]) {
            let pinned = job.clone().pinned(plan.pin());
            let plan = runtime.optimize(&pinned).map_err(|error| format!("{error}\n{plan:?}"))?;
            ALLOCATOR.reset_peak_usage();
            let before = ALLOCATOR.current_usage();
            let outputs = match plan.run() {
                Err(Error::Overflow(_)) => return Ok(()),
                outputs => outputs.map_err(|error| format!("{error}\n{plan:?}"))?,
            };
            let peak = (ALLOCATOR.peak_usage() - before) as u64;
            let ran_again = outputs.report().warnings.iter().any(|it| it.contains("ran again"));
            if peak > plan.peak_bytes() + PLANNING_BYTES && !ran_again {
                return Err(format!("{peak} bytes were allocated\n{plan:?}"));
            }
            let compared = case.compare(&outputs, &expected, &shaken);
            if compared.map_err(|fault| format!("{fault}\n{plan:?}"))? > 0 {
                *match format {
                    BlockFormat::Dense => &mut counts.dense,
                    _ if case.base.is_some() => &mut counts.on_cores_with_base,
                    _ => &mut counts.on_cores,
                } += 1;
            }
        }
    }
    Ok(())
}

/// Shapes at which the staging, the products and Lanczos' method take far more than planning does.
fn check_memory(runtime: &Runtime) {
    let mut random = Rng::with_seed(0);
    let mut of_shape = |name: &str, shape: [usize; 2]| {
        tensor(name, DType::F32, &shape, &values(&mut random, shape[0] * shape[1]))
    };
    let adapter =
        |_| [of_shape("q.lora_A.weight", [40, 3000]), of_shape("q.lora_B.weight", [400, 40])];
    let rows = (0..6).map(adapter).collect_vec();
    let base = [of_shape("q.weight", [400, 3000])];
    let of = |recipe| Job::recipe(recipe).unwrap().input("X", Source::checkpoints(&rows));
    let on_base = of("mean").input("base", Source::checkpoints([&base]));
    for (job, format) in iproduct!([of("mean"), of("mean").rank(4), on_base], FORMATS) {
        let job = job.adapters(Adapters::Product).constrain(Constraint::Format(format));
        let plan = runtime.optimize(&job).unwrap();
        if plan.estimated_seconds() > 2.0 {
            continue;
        }
        ALLOCATOR.reset_peak_usage();
        let before = ALLOCATOR.current_usage();
        plan.run().unwrap();
        let peak = (ALLOCATOR.peak_usage() - before) as u64;
        assert!(peak <= plan.peak_bytes(), "{peak} bytes were allocated\n{plan:?}");
    }
}

pub fn check(seeds: std::ops::Range<u64>) {
    let runtime = Runtime::builder().memory(1 << 30).threads(3).build().unwrap();
    crate::start_threads(&runtime);
    check_memory(&runtime);
    let mut counts = Counts::default();
    let mut failed = Vec::new();
    for seed in seeds {
        let case = Case::new(seed);
        // Keys have a staging of their own, and no model has a tensor for each number of a list.
        let source = case.program.source();
        if source.contains("by = g") || source.contains(" q)") {
            continue;
        }
        if let Err(fault) = check_case(&runtime, &case, &mut counts) {
            println!("seed {seed}: {fault}\n{}", case.program.source());
            failed.push(seed);
        }
    }
    println!("{counts:?}");
    assert!(failed.is_empty(), "{failed:?}");
    assert!(counts.on_cores > 20 && counts.on_cores_with_base > 0 && counts.dense > 100);
}
