//! The weighted median and quantile, against repeated rows and against their definitions.

mod support;

use std::ops::Range;

use aggplan_aggregators::{
    DType, Element, ErrorKind, Intrinsic, Level, Registry, Result, Tensor, TensorSpec, Tile,
    Unrounded,
};
use fastrand::Rng;
use support::{levels, random_values};

#[derive(Clone, Copy, Debug)]
enum Goal<'q> {
    Median,
    Quantiles(&'q [f64]),
}

use Goal::{Median, Quantiles};

const SOME_QUANTILES: &[f64] = &[0.3, 0.0, 1.0, 0.5, 0.25, 0.91, 1e-300];

fn intrinsic(goal: Goal<'_>, suffix: &str, inputs: &[Tile<'_>]) -> Intrinsic {
    let dtype = inputs[0].dtype();
    let width = inputs[0].columns();
    let mut intrinsic = match goal {
        Median => Intrinsic::new(format!("federated_median{suffix}")).output(TensorSpec::new(
            "y",
            dtype,
            &[width],
        )),
        Quantiles(list) => Intrinsic::new(format!("federated_quantile{suffix}"))
            .output(TensorSpec::new("y", dtype, &[width, list.len()]))
            .parameter("q", Tensor::new(&[list.len()], list).unwrap()),
    };
    intrinsic.inputs.push(TensorSpec::new("x", dtype, &[width]));
    intrinsic.inputs.extend(inputs.get(1).map(|it| TensorSpec::new("w", it.dtype(), &[])));
    intrinsic
}

fn part<'t>(inputs: &[Tile<'t>], rows: Range<usize>) -> Vec<Tile<'t>> {
    inputs.iter().map(|it| it.part(rows.clone(), 0..it.columns())).collect()
}

fn column<T: Element>(values: &[T]) -> Tile<'_> {
    Tile::new(values, values.len(), 1).unwrap()
}

/// The bits of a result, where all NaNs are the same.
fn bits(result: &Unrounded) -> (Vec<u64>, &[i128], bool) {
    let floats = result.floats.iter().map(|&it| if it.is_nan() { f64::NAN } else { it });
    (floats.map(f64::to_bits).collect(), &result.integers, result.suspect)
}

fn in_place(level: Level, goal: Goal<'_>, inputs: &[Tile<'_>]) -> Result<Unrounded> {
    let mut result = Unrounded::default();
    let mut aggregator = Registry::with_builtins(level).create(intrinsic(goal, "", inputs))?;
    aggregator.unrounded_of(inputs, std::slice::from_mut(&mut result))?;
    Ok(result)
}

/// Merges the first third of the rows into the rest, so they also come in another order.
fn merged(goal: Goal<'_>, inputs: &[Tile<'_>]) -> Result<Unrounded> {
    let registry = Registry::with_builtins(Level::baseline());
    let intrinsic = intrinsic(goal, "", inputs);
    let rows = inputs[0].rows();
    let mut early = registry.create(intrinsic.clone())?;
    let mut late = registry.create(intrinsic.clone())?;
    early.accumulate_tiles(&part(inputs, 0..rows / 3))?;
    late.accumulate_tiles(&part(inputs, rows / 3..rows))?;
    late.merge(registry.deserialize(intrinsic, &early.serialize())?)?;
    let mut result = Unrounded::default();
    late.unrounded(std::slice::from_mut(&mut result))?;
    Ok(result)
}

/// Starts from an aggregator that was used and reset, and saves the state twice in each round.
fn in_rounds(goal: Goal<'_>, inputs: &[Tile<'_>]) -> Result<Unrounded> {
    let registry = Registry::with_builtins(Level::baseline());
    let intrinsic = intrinsic(goal, "_in_rounds", inputs);
    let rows = inputs[0].rows();
    let mut aggregator = registry.create(intrinsic.clone())?;
    for _ in 0..2 {
        aggregator.accumulate_tiles(&part(inputs, 0..rows / 2))?;
        aggregator.next_round();
    }
    aggregator.reset();
    for round in 1.. {
        for rows in [rows / 4..rows, 0..rows / 4] {
            aggregator.accumulate_tiles(&part(inputs, rows))?;
            aggregator = registry.deserialize(intrinsic.clone(), &aggregator.serialize())?;
        }
        assert!(round <= 13 && !aggregator.can_report());
        if !aggregator.next_round() {
            break;
        }
    }
    let mut result = Unrounded::default();
    aggregator.unrounded(std::slice::from_mut(&mut result))?;
    Ok(result)
}

/// The result, which every way to compute it must agree on.
fn weighted(goal: Goal<'_>, values: Tile<'_>, weights: Tile<'_>) -> Result<Unrounded> {
    let inputs = [values, weights];
    let expected = merged(goal, &inputs);
    let at_each_level = levels().into_iter().map(|level| in_place(level, goal, &inputs));
    for found in at_each_level.chain([in_rounds(goal, &inputs)]) {
        assert_eq!(found.as_ref().map(bits), expected.as_ref().map(bits), "{goal:?}");
    }
    expected
}

fn one(goal: Goal<'_>, values: &[f64], weights: &[f64]) -> f64 {
    weighted(goal, column(values), column(weights)).unwrap().floats[0]
}

fn assert_same_as_repeated(values: Tile<'_>, weights: &[u8]) {
    let rows = weights.iter().enumerate();
    let rows: Vec<_> = rows.flat_map(|(row, &times)| vec![row as u32; times.into()]).collect();
    let mut list = Vec::new();
    let repeated = values.picked(&rows, &mut list);
    for goal in [Median, Quantiles(SOME_QUANTILES)] {
        let expected = in_place(Level::baseline(), goal, &[repeated]).unwrap();
        let found = weighted(goal, values, column(weights)).unwrap();
        assert_eq!(bits(&found), bits(&expected), "{goal:?} of {}", values.dtype());
    }
}

fn whole_weights(random: &mut Rng, rows: usize) -> Vec<u8> {
    let mut weights: Vec<_> = (0..rows).map(|_| random.u8(..4)).collect();
    weights[random.usize(..rows)] = 1;
    weights
}

#[test]
fn whole_weights_have_the_bits_of_repeated_rows() {
    let mut random = Rng::with_seed(1);
    for &dtype in DType::ALL {
        for (rows, columns) in [(1, 1), (2, 17), (9, 3), (300, 37), (4200, 1), (6000, 9)] {
            let stride = columns + random.usize(..2);
            let values = random_values(&mut random, dtype, rows * stride);
            let values = Tile::strided(dtype, &values, rows, columns, stride).unwrap();
            assert_same_as_repeated(values, &whole_weights(&mut random, rows));
        }
    }
}

#[test]
fn so_do_unusual_values() {
    const SPECIAL: [f64; 8] =
        [0.0, -0.0, 5e-324, f64::MAX, f64::MIN, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let kinds: [fn(&mut Rng) -> u64; 5] = [
        |random| random.u64(..),
        |random| 1f64.to_bits() + random.u64(..9000),
        |random| u64::MAX - random.u64(..5),
        |random| SPECIAL[random.usize(..7)].to_bits(),
        |random| SPECIAL[random.usize(..8)].to_bits(),
    ];
    let mut random = Rng::with_seed(2);
    for kind in kinds {
        for (rows, columns) in [(2, 40), (5, 40), (100, 6), (6000, 1)] {
            let values: Vec<_> = (0..rows * columns).map(|_| kind(&mut random)).collect();
            for dtype in [DType::F64, DType::I64, DType::U64] {
                let bytes = bytemuck::cast_slice(&values);
                let values = Tile::strided(dtype, bytes, rows, columns, columns).unwrap();
                assert_same_as_repeated(values, &whole_weights(&mut random, rows));
            }
        }
    }
}

#[test]
fn only_the_shares_of_the_weights_matter_to_a_median() {
    let mut random = Rng::with_seed(3);
    for rows in (1..40).chain([1000, 6000]) {
        let values: Vec<_> = (0..rows * 6).map(|_| random.f32()).collect();
        let values = Tile::new(&values, rows, 6).unwrap();
        let whole = whole_weights(&mut random, rows);
        let expected = weighted(Median, values, column(&whole)).unwrap();
        for factor in [0.125, 0.1, 1.0 / 3.0, 5e-324, 1e-300, 1e307] {
            let weights: Vec<_> = whole.iter().map(|&it| f64::from(it) * factor).collect();
            assert_eq!(weighted(Median, values, column(&weights)).unwrap(), expected, "{factor}");
        }
    }
}

#[test]
fn half_of_the_weight_is_what_a_user_would_call_half() {
    assert_eq!(one(Median, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[0.1; 6]), 3.5);
    assert_eq!(one(Median, &[1.0, 2.0, 3.0], &[0.1, 0.2, 0.3]), 2.5);
    assert_eq!(one(Median, &[1.0, 2.0, 3.0], &[0.3, 0.2, 0.1]), 1.5);
    assert_eq!(one(Median, &[1.0, 2.0], &[1.0, 1.0 + 1e-14]), 2.0);
    assert_eq!(one(Median, &[1.0, 2.0], &[1e14 + 1.0, 1e14]), 1.0);
    assert_eq!(one(Median, &[1.0, 2.0, 9.0], &[1.0, 1e-300, 1.0]), 2.0);
}

/// The mean of the step function of a column over the window of `q`.
fn quantile_by_definition(values: &Tile<'_>, column: usize, weights: &[f64], q: f64) -> f64 {
    let mut rows: Vec<_> = (0..values.rows()).collect();
    rows.sort_by(|&a, &b| values.float(a, column).total_cmp(&values.float(b, column)));
    let one = weights.iter().copied().fold(1.0, f64::min);
    let weights: Vec<_> = weights.iter().map(|weight| weight / one).collect();
    let start = q * (weights.iter().sum::<f64>() - 1.0);
    let mut position = 0.0;
    let mut sum = 0.0;
    // The rounding of the positions may leave the window a little short of 1.
    let mut window = 0.0;
    for row in rows {
        let overlap = (position + weights[row]).min(start + 1.0) - position.max(start);
        sum += values.float(row, column) * overlap.max(0.0);
        window += overlap.max(0.0);
        position += weights[row];
    }
    sum / window
}

#[test]
fn a_quantile_is_the_mean_over_its_window() {
    let mut random = Rng::with_seed(4);
    for &dtype in DType::ALL {
        for (rows, columns) in [(1, 2), (7, 11), (200, 5), (4200, 2)] {
            let values = random_values(&mut random, dtype, rows * columns);
            let values = Tile::strided(dtype, &values, rows, columns, columns).unwrap();
            for total in [1.0, 2.5, 150.0 * rows as f64] {
                let shares: Vec<_> = (0..rows).map(|_| 0.1 + random.f64()).collect();
                let factor = total / shares.iter().sum::<f64>();
                let weights: Vec<_> = shares.iter().map(|share| share * factor).collect();
                let result = weighted(Quantiles(SOME_QUANTILES), values, column(&weights)).unwrap();
                for (at, &found) in result.floats.iter().enumerate() {
                    let q = SOME_QUANTILES[at % SOME_QUANTILES.len()];
                    let column = at / SOME_QUANTILES.len();
                    let expected = quantile_by_definition(&values, column, &weights, q);
                    assert!((found - expected).abs() < 1e-7, "{dtype}: {found}, not {expected}");
                    if !dtype.is_float() {
                        assert!((result.integers[at] as f64 - found).abs() <= 0.5);
                    }
                }
            }
        }
    }
}

#[test]
fn a_quantile_takes_extreme_values_and_weights() {
    let least = Quantiles(&[0.0]);
    assert_eq!(one(least, &[1.0, 1.0, 1e30], &[0.7, 0.3, 2.0]), 1.0);
    assert_eq!(one(least, &[1.0, 3.0], &[1.0, 1e300]), 1.0);
    assert_eq!(one(Quantiles(&[0.5]), &[f64::MIN, f64::MAX], &[0.5, 0.5]), 0.0);
    assert_eq!(one(least, &[1.0, f64::INFINITY], &[0.5, 0.5]), 1.0);
    assert_eq!(one(least, &[-1e10, 3.0], &[1e-10, 5.0]), -1e10);
    assert_eq!(one(Quantiles(&[0.25]), &[0.0, 4.0, 9.0], &[0.25, 0.5, 0.25]), 3.0);
    assert_eq!(one(Quantiles(&[0.5]), &[1.0, 3.0], &[f64::MAX, f64::MAX]), 2.0);
}

#[test]
fn large_integers_keep_their_digits_and_round_half_to_even() {
    const BIG: i64 = 1 << 62;
    for (values, even) in [([BIG, BIG + 1], BIG), ([BIG + 1, BIG + 2], BIG + 2)] {
        for goal in [Median, Quantiles(&[0.5])] {
            let result = weighted(goal, column(&values), column(&[1.5, 1.5])).unwrap();
            assert_eq!(result.integers, [even.into()]);
        }
    }
    let result = weighted(Quantiles(&[1.0]), column(&[0, u64::MAX]), column(&[1e-30, 1.0]));
    assert_eq!(result.unwrap().integers, [u64::MAX.into()]);
}

#[test]
fn a_row_without_weight_has_no_effect() {
    for goal in [Median, Quantiles(&[0.5])] {
        let values = [f64::NAN, 1.0, f64::NEG_INFINITY, 3.0];
        let result = weighted(goal, column(&values), column(&[0.0, 1.5, -0.0, 1.5])).unwrap();
        assert_eq!(result.floats, [2.0]);
        assert!(!result.suspect);
    }
}

#[test]
fn rows_without_any_weight_give_no_result() {
    let refusal = |goal, weights: &[f64]| {
        let values = vec![1.0; weights.len()];
        let error = weighted(goal, column(&values), column(weights)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
        error.to_string()
    };
    for weights in [&[][..], &[0.0; 3], &[0.0; 5000]] {
        assert!(refusal(Median, weights).contains("no contributions"));
        assert!(refusal(Quantiles(&[0.5]), weights).contains("no contributions"));
    }
}

#[test]
fn impossible_weights_are_refused() {
    for weight in [-1.0, f64::NAN, f64::INFINITY] {
        let error = weighted(Median, column(&[1.0]), column(&[weight])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

/// Damages a state, and gives it the checksum of what it then holds.
fn damaged(random: &mut Rng, mut state: Vec<u8>) -> Vec<u8> {
    let body = state.len() - 4;
    for _ in 0..3 {
        state[random.usize(24..body)] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
    }
    let checksum = crc32fast::hash(&state[..body]);
    state[body..].copy_from_slice(&checksum.to_le_bytes());
    state
}

#[test]
fn rounds_end_without_a_panic_if_the_state_is_damaged_and_the_rows_change() {
    let mut random = Rng::with_seed(5);
    let registry = Registry::with_builtins(Level::baseline());
    for _ in 0..2000 {
        let goal = [Median, Quantiles(&[0.0, 0.4, 1.0])][random.usize(..2)];
        let suffix = ["", "_in_rounds", "_in_rounds"][random.usize(..3)];
        let dtype = [DType::F64, DType::I64][random.usize(..2)];
        let values = random_values(&mut random, dtype, 6);
        let values = Tile::strided(dtype, &values, 6, 1, 1).unwrap();
        let mut weights = [[0.3; 6], [2.0; 6]][random.usize(..2)];
        let intrinsic = intrinsic(goal, suffix, &[values, column(&weights)]);
        let mut aggregator = registry.create(intrinsic.clone()).unwrap();
        let damaged_round = random.usize(1..4);
        for round in 1.. {
            aggregator.accumulate_tiles(&[values, column(&weights)]).unwrap();
            if round == damaged_round {
                let state = damaged(&mut random, aggregator.serialize());
                aggregator = registry.deserialize(intrinsic.clone(), &state).unwrap_or(aggregator);
                weights[0] = [0.0, 0.3, 1e300][random.usize(..3)];
            }
            assert!(round < 20);
            if !aggregator.next_round() {
                break;
            }
        }
        drop(aggregator.report());
    }
}
