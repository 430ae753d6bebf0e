//! Sums and means for several weights, against their definition.

mod support;

use aggplan_aggregators::{DType, Intrinsic, Level, Registry, Tensor, TensorSpec, Tile};
use fastrand::Rng;
use support::{levels, random_values};

/// It gives the rows in tiles of `step`.
fn result(
    level: Level,
    name: &str,
    inputs: [Tile<'_>; 2],
    is_symmetric: bool,
    step: usize,
) -> Vec<f64> {
    let [values, weights] = inputs.map(|it| TensorSpec::new("", it.dtype(), &[it.columns()]));
    let output = TensorSpec::new("", DType::F64, &inputs.map(|it| it.columns()));
    let mut intrinsic = Intrinsic::new(format!("federated_weighted_{name}"))
        .input(values)
        .input(weights)
        .output(output);
    if is_symmetric {
        intrinsic = intrinsic.parameter("symmetric", Tensor::scalar(1.0));
    }
    let mut aggregator = Registry::with_builtins(level).create(intrinsic).unwrap();
    for first in (0..inputs[0].rows()).step_by(step) {
        let part = |it: Tile<'_>| (first..it.rows().min(first + step), 0..it.columns());
        aggregator.accumulate_tiles(&inputs.map(|it| it.part(part(it).0, part(it).1))).unwrap();
    }
    aggregator.report().unwrap()[0].values().unwrap().to_vec()
}

#[test]
fn each_result_has_its_terms_however_the_rows_are_cut() {
    let mut random = Rng::with_seed(1);
    for &dtype in DType::ALL {
        for (rows, columns, count) in [(1, 1, 1), (70, 13, 5), (9, 250, 130)] {
            let values = random_values(&mut random, dtype, rows * columns);
            let values = Tile::strided(dtype, &values, rows, columns, columns).unwrap();
            let weights: Vec<f32> = (0..rows * count).map(|_| 0.1 + random.f32()).collect();
            let weights = Tile::new(&weights, rows, count).unwrap();
            for (level, name) in levels().into_iter().zip(["sums", "means"].into_iter().cycle()) {
                let found = result(level, name, [values, weights], false, rows);
                assert_eq!(found, result(level, name, [values, weights], false, 4));
                for (at, found) in found.iter().enumerate() {
                    let weight = |row| weights.float(row, at % count);
                    let terms = (0..rows).map(|row| weight(row) * values.float(row, at / count));
                    let total = if name == "means" { (0..rows).map(weight).sum() } else { 1.0 };
                    let scale: f64 = terms.clone().map(f64::abs).sum();
                    assert!((found * total - terms.sum::<f64>()).abs() <= 1e-13 * scale, "{dtype}");
                }
            }
        }
    }
}

#[test]
fn half_of_a_symmetric_product_has_the_bits_of_the_whole() {
    let mut random = Rng::with_seed(2);
    for columns in [1, 12, 29, 250] {
        let values: Vec<f64> = (0..100 * columns).map(|_| random.f64() - 0.5).collect();
        let values = Tile::new(&values, 100, columns).unwrap();
        let of = |is_symmetric| result(Level::detect(), "sums", [values; 2], is_symmetric, 100);
        assert_eq!(of(true), of(false));
    }
}
