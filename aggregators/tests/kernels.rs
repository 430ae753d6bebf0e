//! Every aggregator, for every dtype and SIMD level, against its definition.

mod support;

use aggplan_aggregators::{
    DType, Intrinsic, Level, Registry, Tensor, TensorSpec, Tile, Unrounded, internal::ReducerSpec,
};
use fastrand::Rng;
use support::{levels, random_values};

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn by_definition(uri: &str, column: &[f64], weights: &[f64], parameter: f64) -> f64 {
    let (mut sorted, n) = (column.to_vec(), column.len());
    sorted.sort_by(f64::total_cmp);
    let quantile = |q: f64| {
        let at = q * (n - 1) as f64;
        sorted[at as usize] * (1.0 - at.fract()) + sorted[at.ceil() as usize] * at.fract()
    };
    match uri.trim_start_matches("federated_") {
        "sum" | "exact_sum" => column.iter().sum(),
        "mean" | "exact_mean" => mean(column),
        "last" => column[n - 1],
        "mean_near_median" => {
            let (median, mut nearest) = (quantile(0.5), sorted.clone());
            nearest.sort_by(|a, b| (a - median).abs().total_cmp(&(b - median).abs()));
            mean(&nearest[..parameter as usize])
        }
        "weighted_mean" => {
            column.iter().zip(weights).map(|(x, w)| x * w).sum::<f64>()
                / weights.iter().sum::<f64>()
        }
        "min" => sorted[0],
        "max" => sorted[n - 1],
        "count" => n as f64,
        "variance" => {
            let center = mean(column);
            column.iter().map(|x| (x - center).powi(2)).sum::<f64>() / (n - 1) as f64
        }
        "median" => quantile(0.5),
        "quantile" => quantile(parameter),
        "trimmed_mean" => mean(&sorted[parameter as usize..n - parameter as usize]),
        other => panic!("{other} has no definition here"),
    }
}

fn check(random: &mut Rng, uri: &str, dtype: DType, rows: usize, columns: usize) {
    let stride = columns + random.usize(..3);
    let buffer = random_values(random, dtype, rows * stride);
    let tile = Tile::strided(dtype, &buffer, rows, columns, stride).unwrap();
    let weights: Vec<f64> =
        (0..rows).map(|row| if row % 5 == 1 { 0.0 } else { random.f64() + 0.1 }).collect();
    let spec = TensorSpec::new("x", dtype, &[columns]);
    let (mut intrinsic, mut inputs) =
        (Intrinsic::new(uri).input(spec.clone()).output(spec), vec![tile]);
    let mut parameter = [0.0, 1.0, random.f64(), random.f64()][random.usize(..4)];
    match uri {
        "federated_weighted_mean" => {
            intrinsic = intrinsic.input(TensorSpec::new("w", DType::F64, &[]));
            inputs.push(Tile::new(&weights, rows, 1).unwrap());
        }
        "federated_quantile" => intrinsic = intrinsic.parameter("q", Tensor::scalar(parameter)),
        "federated_trimmed_mean" => {
            parameter = random.usize(..rows.div_ceil(2)) as f64;
            intrinsic = intrinsic.parameter("trim_count", Tensor::scalar(parameter));
        }
        "federated_mean_near_median" => {
            parameter = random.usize(1..=rows) as f64;
            intrinsic = intrinsic.parameter("count", Tensor::scalar(parameter));
        }
        _ => {}
    }
    let cut = random.usize(..=rows);
    let part = |rows: std::ops::Range<usize>| -> Vec<_> {
        inputs.iter().map(|it| it.part(rows.clone(), 0..it.columns())).collect()
    };
    let mut bits = Vec::new();
    for level in levels() {
        let registry = Registry::with_builtins(level);
        let [mut whole, mut pieces, mut early, mut late] =
            [(); 4].map(|()| registry.create(intrinsic.clone()).unwrap());
        let mut results = [(); 3].map(|()| [Unrounded::default()]);
        whole.unrounded_of(&inputs, &mut results[0]).unwrap();
        pieces.accumulate_tiles(&part(0..cut)).unwrap();
        pieces = registry.deserialize(intrinsic.clone(), &pieces.serialize()).unwrap();
        pieces.accumulate_tiles(&part(cut..rows)).unwrap();
        pieces.unrounded(&mut results[1]).unwrap();
        early.accumulate_tiles(&part(0..cut)).unwrap();
        late.accumulate_tiles(&part(cut..rows)).unwrap();
        early.merge(late).unwrap();
        early.unrounded(&mut results[2]).unwrap();
        for column in 0..columns {
            let values: Vec<f64> = (0..rows).map(|row| tile.float(row, column)).collect();
            let expected = by_definition(uri, &values, &weights, parameter);
            for [result] in &results {
                let found = result.floats[column];
                let is_close = (found - expected).abs() <= 1e-9 * (1.0 + expected.abs());
                assert!(
                    is_close || found.is_nan() && expected.is_nan(),
                    "{uri} {dtype} {rows}x{columns} {level:?}: {found}, not {expected}"
                );
                assert!(
                    result
                        .integers
                        .get(column)
                        .is_none_or(|&nearest| (nearest as f64 - found).abs() <= 0.5)
                );
            }
        }
        bits.extend(
            results[..2].iter().map(|[result]| {
                result.floats.iter().map(|value| value.to_bits()).collect::<Vec<_>>()
            }),
        );
    }
    assert!(
        bits.iter().all(|other| *other == bits[0]),
        "{uri} {dtype}: tiles or the SIMD level changed a bit"
    );
}

#[test]
fn every_aggregator_meets_its_definition() {
    let mut random = Rng::with_seed(1);
    let registry = Registry::with_builtins(Level::baseline());
    let plain =
        registry.uris().filter(|uri| uri.starts_with("federated_") && !uri.ends_with("_in_rounds"));
    // These have several results for each column, and files of their own.
    let others = ["federated_histogram", "federated_weighted_sums", "federated_weighted_means"];
    for uri in plain.filter(|uri| !others.contains(uri)) {
        for &dtype in DType::ALL {
            for (rows, columns) in [(1, 1), (2, 17), (9, 64), (70, 131), (4100, 2)] {
                check(&mut random, uri, dtype, rows, columns);
            }
        }
    }
}

#[test]
fn the_network_sorts_any_number_of_rows() {
    let mut random = Rng::with_seed(2);
    for rows in (1..140).chain([255, 1000, 4096]) {
        for uri in ["federated_median", "federated_quantile", "federated_trimmed_mean"] {
            check(&mut random, uri, DType::F32, rows, 21);
        }
    }
}

#[test]
fn a_nan_at_any_rank_spoils_only_its_column() {
    for (rows, culprit) in
        [(3, f32::NAN), (12, -f32::NAN), (64, f32::NAN), (4200, -f32::NAN), (13, f32::INFINITY)]
    {
        for row in [0, rows - 1] {
            let mut values = vec![1.0f32; rows * 20];
            values[row * 20 + 18] = culprit;
            let spec = TensorSpec::new("x", DType::F32, &[20]);
            let intrinsic = Intrinsic::new("federated_median").input(spec.clone()).output(spec);
            let mut result = [Unrounded::default()];
            let mut median = Registry::with_builtins(levels()[0]).create(intrinsic).unwrap();
            median.unrounded_of(&[Tile::new(&values, rows, 20).unwrap()], &mut result).unwrap();
            assert!(result[0].suspect);
            let spoiled: Vec<_> =
                (0..20).filter(|&column| result[0].floats[column] != 1.0).collect();
            assert_eq!(spoiled, if culprit.is_nan() { vec![18] } else { vec![] });
        }
    }
}

fn reduce(level: Level, name: &str, tile: &Tile<'_>, width: usize) -> Vec<f64> {
    let spec = ReducerSpec {
        longest: tile.columns() as u64,
        partners: 0,
        is_symmetric: false,
        has_room: false,
    };
    let mut reducer = Registry::empty(level).create_reducer(name, &spec).unwrap();
    support::reduce(&mut *reducer, tile, [tile.rows(), width], None, None)
}

#[test]
fn a_row_reduces_to_the_same_bits_in_any_tiles() {
    let mut random = Rng::with_seed(4);
    for (&dtype, columns) in DType::ALL.iter().zip([5, 13_001, 21_000, 4097].into_iter().cycle()) {
        let buffer = random_values(&mut random, dtype, 3 * columns);
        let tile = Tile::strided(dtype, &buffer, 3, columns, columns).unwrap();
        let last: Vec<f64> = (0..columns).map(|column| tile.float(2, column)).collect();
        let least = last.iter().copied().fold(f64::INFINITY, f64::min);
        for (reduction, expected) in [
            ("sum", last.iter().sum()),
            ("norm", last.iter().map(|x| x * x).sum::<f64>().sqrt()),
            ("min", least),
            ("max", last.iter().copied().fold(f64::NEG_INFINITY, f64::max)),
            ("argmin", last.iter().position(|&x| x == least).unwrap() as f64),
        ] {
            let found = reduce(Level::baseline(), reduction, &tile, 4096);
            assert!((found[2] - expected).abs() < 1e-7, "{reduction:?} {dtype}");
            for (level, width) in levels().into_iter().zip([16, 512, 64, 2048]) {
                assert_eq!(reduce(level, reduction, &tile, width), found);
            }
        }
    }
}

#[test]
fn the_norm_of_an_enormous_row_does_not_overflow() {
    let mut row = vec![1.0; 9000];
    (row[700], row[8999]) = (3e200, 4e200);
    for width in [16, 512] {
        let norm = reduce(levels()[0], "norm", &Tile::of_row(&row), width)[0];
        assert!((norm / 5e200 - 1.0).abs() < 1e-15);
    }
}

#[test]
fn a_selector_finds_every_rank_among_ties_and_at_any_scale() {
    let mut random = Rng::with_seed(6);
    for (level, count) in levels().into_iter().cycle().zip([1, 7, 64, 3000, 40_000]) {
        let scale = |random: &mut Rng| [1.0, -1.0, 1e-310, 1e300, 0.0][random.usize(..5)];
        let mut values: Vec<f64> =
            (0..count).map(|_| f64::from(random.u8(..)) * scale(&mut random)).collect();
        let spec = ReducerSpec {
            longest: count as u64,
            partners: 0,
            is_symmetric: false,
            has_room: false,
        };
        let mut selector = Registry::empty(level).create_reducer("kth", &spec).unwrap();
        let mut select = |values: &[f64], rank: usize| {
            let k = Some(rank as f64 + 1.0);
            support::reduce(&mut *selector, &Tile::of_row(values), [1, 200], None, k)[0]
        };
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        for rank in (0..count).step_by(1 + count / 20).chain([count - 1]) {
            assert_eq!(select(&values, rank), sorted[rank]);
        }
        values[count / 2] = f64::NAN;
        assert!(select(&values, 0).is_nan());
    }
}
