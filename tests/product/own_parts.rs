//! A user's own aggregator, reader and interceptor, and errors to match on.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use aggplan::{
    DType, Error, ErrorKind, InputFormat, Job, RangeReader, Runtime, Source,
    aggregators::{
        self, Accumulator, Description, Factory, Intrinsic, Registry, Size, StateReader,
        StateWriter, Tile, Unrounded,
    },
    coordinator::{Interceptor, Iteration},
};
use tempfile::TempDir;

use crate::{
    assert_refused, assert_same, expression, program, recipe, run, runtime,
    support::{safetensors, tensor},
    table,
};

#[derive(Debug, thiserror::Error)]
#[error("the number {0} is not allowed")]
struct Forbidden(f64);

/// For each column, the sum of each of the `powers` of its values.
#[derive(Clone, Default)]
struct Moments {
    powers: Vec<f64>,
    sums: Vec<f64>,
}

impl Factory for Moments {
    fn describe(&self, intrinsic: &Intrinsic, _: u64) -> aggregators::Result<Description> {
        let count = intrinsic.list("powers").map_or(0, <[f64]>::len) as u64;
        Ok(Description::new(Size::new(64 + 8 * count, 8 * count), 50.0 * count as f64))
    }

    fn create(
        &self,
        intrinsic: &Intrinsic,
        _: &Registry,
    ) -> aggregators::Result<Box<dyn Accumulator>> {
        let powers = intrinsic.list("powers").unwrap_or_default().to_vec();
        let sums = vec![0.0; intrinsic.outputs[0].element_count().unwrap()];
        Ok(Box::new(Self { powers, sums }))
    }
}

impl Accumulator for Moments {
    fn validate(&self, inputs: &[Tile<'_>]) -> aggregators::Result<()> {
        let kind = aggregators::ErrorKind::InvalidArgument;
        match inputs[0].float(0, 0) {
            13.0 => Err(aggregators::Error::caused_by(kind, Forbidden(13.0))),
            _ => Ok(()),
        }
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        for row in 0..inputs[0].rows() {
            for (column, sums) in self.sums.chunks_mut(self.powers.len()).enumerate() {
                for (sum, &power) in sums.iter_mut().zip(&self.powers) {
                    *sum += inputs[0].float(row, column).powf(power);
                }
            }
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> aggregators::Result<()> {
        self.sums
            .iter_mut()
            .zip(&later.downcast::<Self>()?.sums)
            .for_each(|(sum, more)| *sum += more);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> aggregators::Result<()> {
        outputs[0].floats.extend(&self.sums);
        Ok(())
    }

    fn reset(&mut self) {
        self.sums.fill(0.0);
    }

    fn save(&self, state: &mut StateWriter) {
        self.sums.iter().for_each(|&sum| state.float(sum));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> aggregators::Result<()> {
        self.sums.iter_mut().try_for_each(|sum| state.float().map(|saved| *sum = saved))
    }
}

fn with_moments() -> Runtime {
    let mut registry = Registry::default();
    registry.register("moments", Moments::default()).unwrap();
    Runtime::builder().memory(64 << 20).threads(2).registry(registry).build().unwrap()
}

#[test]
fn an_aggregator_has_several_values_for_each_column() {
    let values: Vec<f64> = (0..20_000).map(|at| f64::from(at % 4)).collect();
    let stack = Source::array(&values, &[10_000, 2]).unwrap();
    let job = expression("aggregate(\"moments\", X, powers = range(3))").input("X", stack.clone());
    for plan in with_moments().optimize(&job).unwrap().alternatives(30) {
        let outputs = plan.run().unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap(), [1e4, 1e4, 1e4, 2e4, 2e4, 5e4]);
        assert_eq!(outputs.get("result").unwrap().list(), Some(("index", &[0.0, 1.0, 2.0][..])));
    }
    let grouped =
        "aggregate(\"moments\", X, powers = 1 + range(2), by = row_min(X) / 2, groups = 2)";
    let job = expression(grouped).input("X", stack);
    let outputs = with_moments().optimize(&job).unwrap().run().unwrap();
    assert_eq!(
        outputs.values::<f64>("result").unwrap(),
        [0.0, 5e3, 0.0, 5e3, 1e4, 15e3, 2e4, 45e3]
    );
}

#[test]
fn a_range_has_a_whole_length_that_is_known() {
    let of = |text| run(&expression(text).input("X", Source::rows(&[[0.0], [8.0]])));
    let quartiles = of("quantile(X, range(5) / 4)").unwrap();
    assert_eq!(quartiles.values::<f64>("result").unwrap(), [0.0, 2.0, 4.0, 6.0, 8.0]);
    assert_refused(of("range(0)"), &["from 1 to"]);
    assert_refused(of("range(1e9)"), &["from 1 to"]);
    assert_refused(of("range(row_sum(max(X)))"), &["before any data"]);
    assert_refused(of("range(2) + range(3)"), &["ranges of 2 and 3"]);
}

#[test]
fn an_aggregators_own_error_reaches_the_caller() {
    let job = expression("aggregate(\"moments\", X, powers = range(3))");
    let job = job.input("X", Source::rows(&[[13.0]]));
    let error = with_moments().optimize(&job).unwrap().run().unwrap_err();
    assert_eq!((error.kind(), error.own::<Forbidden>().unwrap().0), (ErrorKind::Source, 13.0));
}

struct Remote {
    bytes: Vec<u8>,
    reads: &'static AtomicU64,
}

impl RangeReader for Remote {
    fn name(&self) -> String {
        format!("remote {}", self.bytes.len())
    }

    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(
        &self,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.reads.fetch_add(1, Relaxed);
        into.copy_from_slice(&self.bytes[offset as usize..][..into.len()]);
        Ok(())
    }

    fn latency(&self) -> Duration {
        Duration::from_millis(30)
    }

    fn bandwidth(&self) -> f64 {
        1e8
    }
}

#[test]
fn ranged_files_give_what_local_ones_do_in_few_reads() {
    static READS: AtomicU64 = AtomicU64::new(0);
    let folder = TempDir::new().unwrap();
    let paths = [1, 2, 3, 4].map(|seed| {
        let tensors = [("a", DType::F32), ("b", DType::BF16), ("c", DType::F32)]
            .map(|(name, dtype)| tensor(name, dtype, &[100, 500], &crate::normal(seed, 50_000)));
        safetensors(folder.path(), &format!("m{seed}"), &tensors)
    });
    let remote = |path| Remote { bytes: std::fs::read(path).unwrap(), reads: &READS };
    let ranged = Source::ranged(paths.iter().map(remote), InputFormat::Safetensors).unwrap();
    for job in [recipe("median"), recipe("geometric_median").reproducible()] {
        READS.store(0, Relaxed);
        let local = run(&job.clone().input("X", Source::files(&paths).unwrap())).unwrap();
        assert_same(&run(&job.input("X", ranged.clone())).unwrap(), &local);
        assert!(READS.load(Relaxed) <= 40, "{READS:?}");
    }

    let mut cut = remote(&paths[0]);
    cut.bytes.truncate(1000);
    let error = Source::ranged([remote(&paths[1]), cut], InputFormat::Safetensors).unwrap_err();
    assert_eq!(
        (error.kind(), error.diagnostic().row_name()),
        (ErrorKind::Row, Some("remote 1000"))
    );
    assert!(Source::ranged([remote(&paths[0])], InputFormat::Csv).is_err());
}

#[derive(Default)]
struct EarlyStop(Mutex<Vec<f64>>);

impl Interceptor for EarlyStop {
    fn after_iteration(&self, iteration: &Iteration<'_>) -> aggplan::Result<()> {
        let loss = iteration.scalar("loss").unwrap();
        self.0.lock().unwrap().push(loss);
        if loss < 5.0 {
            iteration.stop();
        }
        Ok(())
    }
}

#[test]
fn an_interceptor_sees_a_loss_and_stops_the_loop() {
    let text = "z = zeros(X)\nrepeat 100 {\n loss = mean(sqdist(X, z))\n z = z + mean(X - z) / 2\n}\n\
        output z = z\noutput loss = loss";
    let job = program(text).input("X", Source::rows(&[[8.0]]));
    let watcher = EarlyStop::default();
    let outputs = runtime().optimize(&job).unwrap().run_with(&[&watcher]).unwrap();
    assert_eq!(*watcher.0.lock().unwrap(), [64.0, 16.0, 4.0]);
    assert_eq!((outputs.values::<f64>("z").unwrap(), outputs.report().iterations), (&[7.0][..], 3));
}

#[test]
fn errors_are_told_apart_by_their_kind() {
    let rows = [[1.0], [2.0], [f64::NAN]];
    let refusal = |job: Job<'_>, count: usize| -> Error {
        run(&job.input("X", Source::rows(&rows[..count]))).unwrap_err()
    };
    let misspelt = refusal(recipe("trimmed_mean").param("trim_cuont", 0), 2);
    assert_eq!(misspelt.kind(), ErrorKind::Parameter);
    assert_eq!(misspelt.diagnostic().parameter(), Some("trim_cuont"));
    assert_eq!(refusal(recipe("krum"), 2).kind(), ErrorKind::Parameter);
    assert_eq!(refusal(recipe("krum").param("faulty", "many"), 2).kind(), ErrorKind::Parameter);
    assert_eq!(refusal(recipe("krum").param("faulty", 5), 2).kind(), ErrorKind::Requirement);
    let small = program("require(row_norm(X) < 2, \"too large\")\noutput result = mean(X)");
    let large = refusal(small, 2);
    assert_eq!((large.kind(), large.diagnostic().row()), (ErrorKind::Requirement, Some(1)));
    assert_eq!(refusal(recipe("mean"), 3).kind(), ErrorKind::Row);
    assert_eq!(
        refusal(recipe("mean").input("wieghts", Source::number(1.0)), 2).kind(),
        ErrorKind::Input
    );

    let job = recipe("mean").input("X", Source::rows(&rows));
    let pin = runtime().optimize(&job).unwrap().pin();
    assert_eq!(refusal(recipe("mean").pinned(pin), 2).kind(), ErrorKind::StalePin);

    let cell = run(&recipe("mean").input("X", table("a.csv", "a\n1\ninf\n"))).unwrap_err();
    assert_eq!((cell.kind(), cell.diagnostic().line()), (ErrorKind::Row, Some(3)));
}

#[test]
fn a_bad_file_is_a_row_with_its_name() {
    let folder = TempDir::new().unwrap();
    let model = |name: &str, values: &[f64]| {
        safetensors(folder.path(), name, &[tensor("w", DType::F32, &[values.len()], values)])
    };
    let damaged = folder.path().join("damaged.safetensors");
    std::fs::write(&damaged, "no model").unwrap();
    for bad in [model("nan", &[f64::NAN]), model("longer", &[1.0, 2.0]), damaged] {
        let source = Source::files([&model("good", &[1.0]), &bad]);
        let error = source.and_then(|it| run(&recipe("mean").input("X", it))).unwrap_err();
        let about = error.diagnostic();
        assert_eq!(
            (error.kind(), about.row(), about.row_name()),
            (ErrorKind::Row, Some(1), bad.to_str())
        );
    }
}
