//! The histogram, against a search among its edges.

mod support;

use aggplan_aggregators::{
    DType, ErrorKind, Intrinsic, Level, Registry, ResultKind, Tensor, TensorSpec, Tile, Unrounded,
};
use fastrand::Rng;
use support::{levels, random_values};

#[derive(Clone, Copy, Debug)]
struct Bins {
    count: usize,
    low: f64,
    high: f64,
}

impl Bins {
    fn intrinsic(self, dtype: DType, width: usize) -> Intrinsic {
        Intrinsic::new("federated_histogram")
            .input(TensorSpec::new("x", dtype, &[width]))
            .output(TensorSpec::new("y", DType::F64, &[width, self.count]))
            .parameter("bins", Tensor::new(&[self.count], &vec![0.0; self.count]).unwrap())
            .parameter("low", Tensor::scalar(self.low))
            .parameter("high", Tensor::scalar(self.high))
    }

    fn lower_edges(self) -> Vec<f64> {
        let step = (self.high - self.low) / self.count as f64;
        (0..self.count).map(|bin| bin as f64 * step + self.low).collect()
    }

    fn by_definition(self, values: &Tile<'_>, weights: Option<&Tile<'_>>) -> Vec<f64> {
        let edges = self.lower_edges();
        let mut sums = vec![0.0; values.columns() * self.count];
        for row in 0..values.rows() {
            for column in 0..values.columns() {
                let value = values.float(row, column);
                if (self.low..=self.high).contains(&value) {
                    let bin = edges.partition_point(|&edge| edge <= value) - 1;
                    sums[column * self.count + bin] += weights.map_or(1.0, |it| it.float(row, 0));
                }
            }
        }
        sums
    }

    /// The result of rows that come in two parts, with the state saved in between.
    fn of(self, level: Level, inputs: &[Tile<'_>], cut: usize) -> Unrounded {
        let registry = Registry::with_builtins(level);
        let mut intrinsic = self.intrinsic(inputs[0].dtype(), inputs[0].columns());
        if let Some(weights) = inputs.get(1) {
            intrinsic = intrinsic.input(TensorSpec::new("w", weights.dtype(), &[]));
        }
        let mut histogram = registry.create(intrinsic.clone()).unwrap();
        for rows in [0..cut, cut..inputs[0].rows()] {
            let part: Vec<_> =
                inputs.iter().map(|it| it.part(rows.clone(), 0..it.columns())).collect();
            histogram.accumulate_tiles(&part).unwrap();
            histogram = registry.deserialize(intrinsic.clone(), &histogram.serialize()).unwrap();
        }
        let mut result = Unrounded::default();
        histogram.unrounded(std::slice::from_mut(&mut result)).unwrap();
        result
    }
}

const THREE: Bins = Bins { count: 3, low: 0.0, high: 3.0 };

#[test]
fn every_dtype_level_and_tiling_meets_the_definition() {
    let mut random = Rng::with_seed(1);
    for &dtype in DType::ALL {
        for (rows, columns) in [(1, 1), (1100, 1), (70, 37), (3, 1030)] {
            let bins = Bins { count: random.usize(1..40), low: -100.0, high: 100.0 };
            let stride = columns + random.usize(..2);
            let values = random_values(&mut random, dtype, rows * stride);
            let values = Tile::strided(dtype, &values, rows, columns, stride).unwrap();
            let weights: Vec<f32> = (0..rows).map(|_| random.f32()).collect();
            let weights = Tile::new(&weights, rows, 1).unwrap();
            for level in levels() {
                let counts = bins.of(level, &[values], random.usize(..=rows));
                assert_eq!(counts.floats, bins.by_definition(&values, None), "{dtype} {bins:?}");
                assert!(counts.integers.iter().map(|&it| it as f64).eq(counts.floats));
                assert!(!counts.suspect);
                let sums = bins.of(level, &[values, weights], random.usize(..=rows));
                assert_eq!(sums.floats, bins.by_definition(&values, Some(&weights)));
                assert!(sums.integers.is_empty());
            }
        }
    }
}

#[test]
fn values_at_and_beside_the_edges_are_on_the_right_side() {
    let mut random = Rng::with_seed(2);
    for _ in 0..300 {
        let low = f64::from(random.i32(-1000..1000)) / 10.0;
        let high = low + 10f64.powi(random.i32(-9..9)) * f64::from(random.u8(1..));
        let bins = Bins { count: random.usize(1..200), low, high };
        let edges = bins.lower_edges().into_iter().chain([high]);
        let values: Vec<_> = edges.flat_map(|it| [it.next_down(), it, it.next_up()]).collect();
        let values = Tile::new(&values, values.len(), 1).unwrap();
        for level in levels() {
            assert_eq!(bins.of(level, &[values], 0).floats, bins.by_definition(&values, None));
        }
    }
}

#[test]
fn a_value_that_is_not_finite_is_left_out_and_noticed_unless_it_has_no_weight() {
    for level in levels() {
        for culprit in [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX] {
            let values = [3.0, culprit, -0.0];
            let values = Tile::new(&values, 3, 1).unwrap();
            let counts = THREE.of(level, &[values], 2);
            assert_eq!(counts.integers, [1, 0, 1]);
            assert_eq!(counts.suspect, !culprit.is_finite());
            let sums = THREE.of(level, &[values, Tile::new(&[2u8, 0, 5], 3, 1).unwrap()], 2);
            assert_eq!(sums.floats, [5.0, 0.0, 2.0]);
            assert!(!sums.suspect);
        }
    }
}

#[test]
fn histograms_merge_and_start_from_zeros() {
    let registry = Registry::with_builtins(Level::baseline());
    let of = |values: &[i32]| {
        let mut histogram = registry.create(THREE.intrinsic(DType::I32, 1)).unwrap();
        histogram.accumulate_tiles(&[Tile::new(values, values.len(), 1).unwrap()]).unwrap();
        histogram
    };
    let mut both = of(&[0, 2, 7]);
    both.merge(of(&[3, 1])).unwrap();
    assert_eq!(both.report().unwrap()[0].values::<f64>().unwrap(), [1.0, 1.0, 2.0]);
    let mut emptied = of(&[1]);
    emptied.reset();
    assert_eq!(emptied.report().unwrap()[0].values::<f64>().unwrap(), [0.0; 3]);
}

#[test]
fn weights_are_checked_and_make_the_result_a_fraction() {
    let registry = Registry::with_builtins(Level::baseline());
    let plain = THREE.intrinsic(DType::F32, 1);
    let weighted = plain.clone().input(TensorSpec::new("w", DType::F64, &[]));
    assert_eq!(registry.describe(&plain, 9).unwrap().result, ResultKind::Count);
    assert_eq!(registry.describe(&weighted, 9).unwrap().result, ResultKind::Fraction);
    let mut histogram = registry.create(weighted).unwrap();
    assert!(histogram.accumulate_tiles(&[Tile::of_row(&[1f32]), Tile::of_row(&[-1.0])]).is_err());
}

#[test]
fn a_malformed_histogram_is_refused() {
    let of = |count, low, high| Bins { count, low, high }.intrinsic(DType::F32, 2);
    let mut without_high = of(3, 0.0, 1.0);
    without_high.parameters.pop();
    let mut without_axis = of(3, 0.0, 1.0);
    without_axis.outputs[0].shape.pop();
    for malformed in [
        of(0, 0.0, 1.0),
        of(3, 1.0, 1.0),
        of(3, 2.0, 1.0),
        of(3, f64::NAN, 1.0),
        of(3, 0.0, f64::INFINITY),
        of(3, f64::MIN, f64::MAX),
        of(3, 1.0, 1f64.next_up()),
        of(3, 0.0, 1.0).parameter("q", Tensor::scalar(0.5)),
        without_high,
        without_axis,
    ] {
        let refusal = Registry::with_builtins(Level::baseline()).create(malformed.clone());
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidArgument, "{malformed:?}");
    }
}
