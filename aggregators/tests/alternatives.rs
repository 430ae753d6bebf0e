//! Selection in rounds, sparse rows and pairs of rows, each against the plain way.

mod support;

use aggplan_aggregators::{
    AnyTile, Buffer, DType, GroupedAccumulator, GroupedRows, Grouping, Intrinsic, MISSING,
    Registry, Tensor, TensorSpec, Tile, Unrounded,
    internal::{EachGroup, Partners, ReducerSpec, SparsePartner, SparseRows},
};
use fastrand::Rng;
use support::{levels, random_values};

fn intrinsic(uri: &str, dtype: DType, width: usize) -> Intrinsic {
    let spec = TensorSpec::new("x", dtype, &[width]);
    let intrinsic = Intrinsic::new(uri).input(spec.clone()).output(spec);
    match uri {
        _ if uri.contains("quantile") => intrinsic.parameter("q", Tensor::scalar(0.3)),
        _ if uri.contains("trimmed") => intrinsic.parameter("trim_count", Tensor::scalar(700.0)),
        _ if uri.contains("weighted") => intrinsic.input(TensorSpec::new("w", DType::F64, &[])),
        _ => intrinsic,
    }
}

fn bits(result: &Unrounded) -> (Vec<u64>, &[i128], bool) {
    (result.floats.iter().map(|it| it.to_bits()).collect(), &result.integers, result.suspect)
}

fn assert_rounds_change_no_bit(tile: &Tile<'_>) {
    let registry = Registry::with_builtins(levels()[0]);
    for uri in ["federated_median", "federated_quantile", "federated_trimmed_mean"] {
        let plain = intrinsic(uri, tile.dtype(), tile.columns());
        let other = registry.describe(&plain, tile.rows() as u64).unwrap().in_rounds.unwrap();
        let other = intrinsic(&other, tile.dtype(), tile.columns());
        let (mut expected, mut found) = ([Unrounded::default()], [Unrounded::default()]);
        registry.create(plain).unwrap().unrounded_of(&[*tile], &mut expected).unwrap();
        let mut selection = registry.create(other.clone()).unwrap();
        for round in 1.. {
            selection.accumulate_tiles(&[tile.part(0..100, 0..tile.columns())]).unwrap();
            selection = registry.deserialize(other.clone(), &selection.serialize()).unwrap();
            selection.accumulate_tiles(&[tile.part(100..tile.rows(), 0..tile.columns())]).unwrap();
            assert!(round <= 8 && !selection.can_report());
            if !selection.next_round() {
                break;
            }
        }
        selection.unrounded(&mut found).unwrap();
        assert_eq!(bits(&found[0]), bits(&expected[0]), "{uri} {}", tile.dtype());
    }
}

/// The results of a list, with each number's results alone, both column by column.
fn of_list_and_alone(uri: &str, name: &str, list: &[f64], tile: &Tile<'_>) -> [Vec<u64>; 2] {
    let registry = Registry::with_builtins(levels()[0]);
    let results = |parameter: Tensor| {
        let shape = [&[tile.columns()], parameter.shape()].concat();
        let intrinsic = Intrinsic::new(uri)
            .input(TensorSpec::new("x", tile.dtype(), &[tile.columns()]))
            .output(TensorSpec::new("x", tile.dtype(), &shape))
            .parameter(name, parameter);
        let mut aggregator = registry.create(intrinsic.clone()).unwrap();
        loop {
            aggregator.accumulate_tiles(&[*tile]).unwrap();
            aggregator = registry.deserialize(intrinsic.clone(), &aggregator.serialize()).unwrap();
            if !aggregator.next_round() {
                break;
            }
        }
        let mut result = [Unrounded::default()];
        aggregator.unrounded(&mut result).unwrap();
        bits(&result[0]).0
    };
    let alone: Vec<_> = list.iter().map(|&number| results(Tensor::scalar(number))).collect();
    let by_columns = (0..tile.columns()).flat_map(|at| alone.iter().map(move |it| it[at]));
    [results(Tensor::new(&[list.len()], list).unwrap()), by_columns.collect()]
}

#[test]
fn a_list_has_the_bits_of_each_of_its_numbers() {
    let mut random = Rng::with_seed(4);
    let many: Vec<f64> = (0..40).map(|_| random.f64()).collect();
    let cases = [
        ("federated_quantile", "q", &[0.7, 0.0, 0.7, 1.0][..]),
        ("federated_quantile", "q", &many),
        ("federated_quantile_in_rounds", "q", &many),
        ("federated_trimmed_mean", "trim_count", &[9.0, 0.0, 3.0]),
        ("federated_trimmed_mean_in_rounds", "trim_count", &[9.0, 0.0, 3.0]),
        ("federated_mean_near_median", "count", &[5.0, 1.0]),
    ];
    for dtype in [DType::F64, DType::BF16, DType::I8, DType::U64] {
        for (rows, columns) in [(20, 70), (4200, 2)] {
            let values = random_values(&mut random, dtype, rows * columns);
            let tile = Tile::strided(dtype, &values, rows, columns, columns).unwrap();
            for (uri, name, list) in cases {
                let [found, expected] = of_list_and_alone(uri, name, list, &tile);
                assert_eq!(found, expected, "{uri} {dtype} {rows}");
            }
        }
    }
}

#[test]
fn selection_in_rounds_has_the_bits_of_selection_in_memory() {
    let mut random = Rng::with_seed(1);
    for (&dtype, columns) in DType::ALL.iter().zip([1, 3].into_iter().cycle()) {
        let values = random_values(&mut random, dtype, 9000 * columns);
        assert_rounds_change_no_bit(
            &Tile::strided(dtype, &values, 9000, columns, columns).unwrap(),
        );
    }
    let columns: [fn(&mut Rng) -> f64; 6] = [
        |random| 1.0 + f64::EPSILON * random.u8(..5) as f64,
        |random| (random.f64() - 0.5) * 10f64.powi(random.i32(-320..308)),
        |random| [0.0, -0.0][random.usize(..2)],
        |random| if random.u8(..3) == 0 { f64::INFINITY } else { random.f64() },
        |random| if random.u16(..2000) == 0 { f64::NAN } else { random.f64() },
        |random| f64::MAX * (1.0 - random.f64() / 2.0),
    ];
    for value in columns {
        let values: Vec<f64> = (0..20_000).map(|_| value(&mut random)).collect();
        assert_rounds_change_no_bit(&Tile::new(&values, values.len(), 1).unwrap());
    }
}

#[test]
fn narrow_tiles_have_the_bits_of_wide_ones() {
    let registry = Registry::with_builtins(levels()[0]);
    let values = random_values(&mut Rng::with_seed(6), DType::F64, 2001 * 8);
    let tile = Tile::strided(DType::F64, &values, 2001, 8, 8).unwrap();
    for uri in ["federated_median", "federated_quantile", "federated_trimmed_mean"] {
        let [narrow, wide] = [2, 8].map(|width| {
            let mut result = [Unrounded::default()];
            let mut aggregator = registry.create(intrinsic(uri, DType::F64, width)).unwrap();
            aggregator.unrounded_of(&[tile.part(0..2001, 0..width)], &mut result).unwrap();
            bits(&result[0]).0
        });
        assert_eq!(narrow, wide[..2], "{uri}");
    }
}

#[test]
fn groups_of_integers_have_the_bits_of_an_aggregator_for_each() {
    let mut random = Rng::with_seed(7);
    let registry = Registry::with_builtins(levels()[0]);
    let values: Vec<i64> = (0..180).map(|at| random.i64(..) >> (at % 3 * 28)).collect();
    let presence: Vec<f64> = (0..180).map(|_| [0.0, 0.0, MISSING][random.usize(..3)]).collect();
    // The last group gets no row, and some rows are of none.
    let labels: Vec<u32> = (0..60).map(|_| [0, 1, 1, 2, 9][random.usize(..5)]).collect();
    for name in ["sum", "mean", "min", "max", "variance", "exact_sum", "exact_mean"] {
        for has_missing in [false, true] {
            let intrinsic = intrinsic(&format!("federated_{name}"), DType::I64, 3);
            let grouping = Grouping::new(4, has_missing);
            let mut rows = GroupedRows::new(AnyTile::Dense(Tile::new(&values, 60, 3).unwrap()));
            rows.groups = Some(&labels);
            rows.presence = has_missing.then(|| Tile::new(&presence, 60, 3).unwrap());
            let results = |create: &dyn Fn() -> Box<dyn GroupedAccumulator>| {
                let [mut first, mut later, mut loaded] = [0; 3].map(|_| create());
                first.fold(&rows.part(0..7), &mut Buffer::default()).unwrap();
                later.fold(&rows.part(7..60), &mut Buffer::default()).unwrap();
                let mut bytes = Vec::new();
                later.save(&mut bytes).unwrap();
                loaded.load(&mut &bytes[..]).unwrap();
                first.merge(&*loaded).unwrap();
                [0..3, 3..4].map(|groups| {
                    let mut result = Unrounded::default();
                    first.finish(groups, &mut result).unwrap();
                    format!("{result:?}")
                })
            };
            let apart = || EachGroup::boxed(&registry, intrinsic.clone().into(), Some(grouping));
            let found = results(&|| registry.create_grouped(&intrinsic, grouping).unwrap());
            assert_eq!(found, results(&|| apart().unwrap()), "{name}");
        }
    }
}

fn mostly_zero(random: &mut Rng, len: usize) -> Vec<f64> {
    (0..len).map(|_| if random.u8(..5) == 0 { random.f64() - 0.5 } else { 0.0 }).collect()
}

fn sparse(tile: &Tile<'_>) -> SparseRows {
    let room = tile.rows() * tile.columns();
    let mut rows = SparseRows::with_room(tile.columns(), tile.rows(), room).unwrap();
    assert_eq!(rows.push_dense(levels()[0], tile, &mut Buffer::default()), tile.rows());
    rows
}

#[test]
fn sparse_rows_fold_like_dense_ones() {
    let (mut random, registry) = (Rng::with_seed(2), Registry::with_builtins(levels()[0]));
    let weights: Vec<f64> = (0..30).map(|row| f64::from(row % 4) * 0.3).collect();
    let weights = Tile::new(&weights, 30, 1).unwrap();
    let identical = mostly_zero(&mut random, 37).repeat(30);
    for values in [mostly_zero(&mut random, 30 * 37), identical] {
        let tile = Tile::new(&values, 30, 37).unwrap();
        for name in ["sum", "mean", "weighted_mean", "count", "min", "max"] {
            let intrinsic = intrinsic(&format!("federated_{name}"), DType::F64, 37);
            assert!(registry.describe(&intrinsic, 30).unwrap().takes_sparse);
            let inputs = &[tile, weights][..intrinsic.inputs.len()];
            let [mut dense, mut other] =
                [0; 2].map(|_| registry.create(intrinsic.clone()).unwrap());
            dense.accumulate_tiles(inputs).unwrap();
            other.accumulate_sparse(&sparse(&tile).tile(), inputs.get(1)).unwrap();
            assert_eq!(other.report().unwrap(), dense.report().unwrap(), "{name}");
        }
        let mut median = registry.create(intrinsic("federated_median", DType::F64, 37)).unwrap();
        assert!(median.accumulate_sparse(&sparse(&tile).tile(), None).is_err());
    }
}

#[test]
fn the_variance_of_sparse_rows_keeps_its_digits_however_they_come() {
    let mut random = Rng::with_seed(5);
    let registry = Registry::with_builtins(levels()[0]);
    // Columns without a value, without a 0 and far from it, with one value, and with a few.
    let row = |row| [0.0, 1e12 + random.f64(), 0.1, if row % 7 == 3 { 1e9 } else { 0.0 }];
    let values: Vec<f64> = (0..40).flat_map(row).collect();
    let tile = Tile::new(&values, 40, 4).unwrap();
    let intrinsic = intrinsic("federated_variance", DType::F64, 4);
    let of_sparse = |rows| {
        let mut aggregator = registry.create(intrinsic.clone()).unwrap();
        aggregator.accumulate_sparse(&sparse(&tile.part(rows, 0..4)).tile(), None).unwrap();
        aggregator
    };
    let mut dense = registry.create(intrinsic.clone()).unwrap();
    dense.accumulate_tiles(&[tile]).unwrap();
    let expected = dense.report().unwrap();

    let mut mixed = of_sparse(0..5);
    mixed.accumulate_tiles(&[tile.part(5..12, 0..4)]).unwrap();
    mixed.accumulate_sparse(&sparse(&tile.part(12..20, 0..4)).tile(), None).unwrap();
    mixed.merge(of_sparse(20..30)).unwrap();
    let saved = of_sparse(30..40).serialize();
    mixed.merge(registry.deserialize(intrinsic.clone(), &saved).unwrap()).unwrap();
    for aggregator in [of_sparse(0..40), mixed] {
        let found = aggregator.report().unwrap();
        let pairs =
            found[0].values::<f64>().unwrap().iter().zip(expected[0].values::<f64>().unwrap());
        for (found, expected) in pairs {
            assert!((found - expected).abs() <= 1e-14 * expected, "{found}, not {expected}");
        }
    }
}

#[test]
fn sparse_rows_take_whole_rows_until_their_room_is_full() {
    let tile = Tile::new(&[0.0f32, 3.0, 4.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0], 3, 3).unwrap();
    let [mut from_dense, mut from_sparse] = [0; 2].map(|_| SparseRows::with_room(3, 3, 4).unwrap());
    assert_eq!(from_dense.push_dense(levels()[0], &tile, &mut Buffer::default()), 2);
    assert_eq!(from_sparse.push_sparse(&sparse(&tile).tile()), 2);
    for rows in [from_dense, from_sparse] {
        let mut results = Vec::new();
        let spec = ReducerSpec { longest: 3, partners: 0, is_symmetric: false, has_room: false };
        let reducer = |name| Registry::empty(levels()[0]).create_reducer(name, &spec).unwrap();
        let partner = SparsePartner::Values { values: &[9.0, 1.0, 2.0], square: 86.0 };
        reducer("norm").reduce_sparse(&rows.tile(), SparsePartner::None, &mut results).unwrap();
        reducer("sum").reduce_sparse(&rows.tile(), partner, &mut results).unwrap();
        assert_eq!(results, [5.0, 0.0, 11.0, 0.0]);
    }
}

#[test]
fn pairs_meet_their_definition_however_they_are_tiled() {
    let (mut random, scratch) = (Rng::with_seed(3), &mut Buffer::default());
    for (rows, columns) in [(1, 1), (13, 70), (19, 3 * 4096 + 5)] {
        let values = mostly_zero(&mut random, rows * columns);
        let tile = Tile::new(&values, rows, columns).unwrap();
        let cases = levels().into_iter().flat_map(|level| [(level, "dot"), (level, "sqdist")]);
        for (level, name) in cases {
            let mut partners = Partners::default();
            partners.pack(level, &tile, scratch);
            let reducer = |is_symmetric| {
                let spec = ReducerSpec {
                    longest: columns as u64,
                    partners: rows,
                    is_symmetric,
                    has_room: false,
                };
                Registry::empty(level).create_reducer(name, &spec).unwrap()
            };
            let whole =
                support::reduce(&mut *reducer(false), &tile, [8, 512], Some(&partners), None);
            let halved =
                support::reduce(&mut *reducer(true), &tile, [5, 64], Some(&partners), None);
            assert_eq!(whole, halved);
            let mut of_sparse = Vec::new();
            let partner = SparsePartner::Rows(&mut partners);
            reducer(false).reduce_sparse(&sparse(&tile).tile(), partner, &mut of_sparse).unwrap();
            for (pair, found) in whole.iter().zip(&of_sparse).enumerate() {
                let terms = tile.row::<f64>(pair / rows).iter().zip(tile.row::<f64>(pair % rows));
                let is_dot = name == "dot";
                let sum: f64 =
                    terms.map(|(x, y)| if is_dot { x * y } else { (x - y).powi(2) }).sum();
                assert!((found.0 - sum).abs() < 1e-10 && (found.1 - sum).abs() < 1e-10);
            }
        }
    }
}
