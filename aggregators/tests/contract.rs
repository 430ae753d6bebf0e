//! The lifecycle of an aggregator, and its refusals.

use aggplan_aggregators::{
    Aggregator, DType, ErrorKind, Intrinsic, Level, Registry, Tensor, TensorSpec, bf16, f16,
    internal::round_floats,
};

fn registry() -> Registry {
    Registry::with_builtins(Level::baseline())
}

fn intrinsic(uri: &str, dtype: DType, shape: &[usize]) -> Intrinsic {
    Intrinsic::new(uri)
        .input(TensorSpec::new("x", dtype, shape))
        .output(TensorSpec::new("y", dtype, shape))
}

fn weighted(dtype: DType) -> Intrinsic {
    intrinsic("federated_weighted_mean", dtype, &[]).input(TensorSpec::new("w", DType::F64, &[]))
}

fn of_scalars<T: aggplan_aggregators::Element>(uri: &str, values: &[T]) -> Aggregator {
    let mut aggregator = registry().create(intrinsic(uri, T::DTYPE, &[])).unwrap();
    values.iter().for_each(|&value| aggregator.accumulate(&[Tensor::scalar(value)]).unwrap());
    aggregator
}

fn scalar<T: aggplan_aggregators::Element>(aggregator: Aggregator) -> T {
    aggregator.report().unwrap()[0].values().unwrap()[0]
}

#[test]
fn a_report_has_the_name_and_shape_of_its_spec() {
    let mut sum = registry().create(intrinsic("federated_sum", DType::I32, &[2, 1])).unwrap();
    sum.accumulate(&[Tensor::new(&[2, 1], &[1, 2]).unwrap()]).unwrap();
    sum.accumulate(&[Tensor::new(&[2, 1], &[10, 20]).unwrap()]).unwrap();
    assert_eq!(sum.input_count(), 2);
    assert_eq!(sum.report().unwrap(), [Tensor::new(&[2, 1], &[11, 22]).unwrap().named("y")]);
}

#[test]
fn a_malformed_intrinsic_is_refused() {
    let plain = |uri| intrinsic(uri, DType::F32, &[3]);
    let mut unknown = plain("federated_sum");
    (unknown.inputs[0].shape, unknown.outputs[0].shape) = (vec![None], vec![None]);
    let mut other_dtype = plain("federated_sum");
    other_dtype.outputs[0].dtype = DType::F64;
    for malformed in [
        unknown,
        other_dtype,
        Intrinsic::new("federated_mean"),
        intrinsic("federated_sum", DType::F32, &[usize::MAX, 2]),
        plain("federated_sum").nest(plain("federated_sum")),
        plain("federated_sum").parameter("q", Tensor::scalar(1)),
        plain("federated_weighted_mean"),
        plain("federated_weighted_mean").input(TensorSpec::new("w", DType::F32, &[2])),
        plain("federated_quantile"),
        plain("federated_quantile").parameter("q", Tensor::scalar(1.5)),
        plain("federated_trimmed_mean").parameter("trim_count", Tensor::scalar(0.5)),
    ] {
        let kind = registry().create(malformed.clone()).unwrap_err().kind();
        assert_eq!(kind, ErrorKind::InvalidArgument, "{malformed:?}");
    }
    assert_eq!(registry().create(plain("nothing")).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_rejected_contribution_changes_nothing() {
    let mut mean = registry().create(weighted(DType::F32)).unwrap();
    mean.accumulate(&[Tensor::scalar(4.0f32), Tensor::scalar(2.0)]).unwrap();
    let before = mean.serialize();
    for contribution in [
        vec![Tensor::scalar(1.0f32)],
        vec![Tensor::scalar(1.0f64), Tensor::scalar(1.0)],
        vec![Tensor::new(&[1], &[1.0f32]).unwrap(), Tensor::scalar(1.0)],
        vec![Tensor::scalar(1.0f32), Tensor::scalar(-1.0)],
        vec![Tensor::scalar(1.0f32), Tensor::scalar(f64::NAN)],
    ] {
        assert!(mean.validate(&contribution).is_err());
        assert_eq!(mean.accumulate(&contribution).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(mean.serialize(), before);
    mean.accumulate(&[Tensor::scalar(f32::NAN), Tensor::scalar(0.0)]).unwrap();
    assert_eq!(scalar::<f32>(mean), 4.0);
}

#[test]
fn only_a_sum_and_a_count_have_a_result_for_nothing() {
    for uri in ["federated_sum", "federated_count"] {
        assert_eq!(scalar::<f32>(of_scalars::<f32>(uri, &[])).to_bits(), 0);
    }
    for uri in ["federated_mean", "federated_min", "federated_median", "federated_variance"] {
        for empty in [of_scalars::<f32>(uri, &[]), of_scalars::<i64>(uri, &[])] {
            assert!(!empty.can_report());
            assert_eq!(empty.report().unwrap_err().kind(), ErrorKind::FailedPrecondition);
        }
    }
}

#[test]
fn only_equal_configurations_merge() {
    let mut sum = of_scalars("federated_sum", &[1]);
    assert!(sum.merge(of_scalars("federated_max", &[2])).is_err());
    assert!(sum.merge(of_scalars("federated_sum", &[2i64])).is_err());
    sum.merge(of_scalars("federated_sum", &[2, 3])).unwrap();
    assert_eq!((sum.input_count(), scalar::<i32>(sum)), (3, 6));
}

#[test]
fn a_damaged_or_foreign_state_is_refused() {
    let median = of_scalars("federated_median", &[1.0f32, 2.0]);
    let (state, own) = (median.serialize(), median.intrinsic().clone());
    for at in 0..state.len() {
        let mut flipped = state.clone();
        flipped[at] ^= 0x10;
        assert!(registry().deserialize(own.clone(), &flipped).is_err());
        assert!(registry().deserialize(own.clone(), &state[..at]).is_err());
    }
    assert!(
        registry().deserialize(intrinsic("federated_median", DType::I32, &[]), &state).is_err()
    );
    assert_eq!(scalar::<f32>(registry().deserialize(own, &state).unwrap()), 1.5);
}

#[test]
fn integers_are_exact_and_round_half_to_even() {
    const BIG: i64 = 1 << 62;
    assert_eq!(scalar::<i64>(of_scalars("federated_sum", &[BIG, BIG, -BIG, 1])), BIG + 1);
    assert_eq!(
        of_scalars("federated_sum", &[BIG, BIG]).report().unwrap_err().kind(),
        ErrorKind::Overflow
    );
    assert_eq!(
        of_scalars("federated_sum", &[true, true]).report().unwrap_err().kind(),
        ErrorKind::Overflow
    );
    assert_eq!(scalar::<i64>(of_scalars("federated_variance", &[BIG, BIG + 2, BIG + 4])), 4);
    assert_eq!(
        scalar::<u64>(of_scalars("federated_mean", &[u64::MAX, u64::MAX - 2])),
        u64::MAX - 1
    );
    for (pair, even) in
        [([1, 2], 2), ([2, 3], 2), ([-1, -2], -2), ([-1, 0], 0), ([BIG + 1, BIG + 2], BIG + 2)]
    {
        assert_eq!(scalar::<i64>(of_scalars("federated_mean", &pair)), even);
        assert_eq!(scalar::<i64>(of_scalars("federated_median", &pair)), even);
        let mut mean = registry().create(weighted(DType::I64)).unwrap();
        pair.iter().for_each(|&value| {
            mean.accumulate(&[Tensor::scalar(value), Tensor::scalar(3.0)]).unwrap()
        });
        assert_eq!(scalar::<i64>(mean), even);
    }
}

#[test]
fn identical_rows_come_back_bit_for_bit() {
    let mut random = fastrand::Rng::with_seed(3);
    let floats = [-0.0, 5e-324, f64::MAX, 0.1]
        .into_iter()
        .chain((0..200).map(|_| f64::from_bits(random.u64(..0x7ff << 52))));
    for value in floats.collect::<Vec<_>>() {
        let integer = value.to_bits() as i64;
        let (mut of_floats, mut of_integers) = [DType::F64, DType::I64]
            .map(|dtype| registry().create(weighted(dtype)).unwrap())
            .into();
        for weight in [40_000.0, 0.1, 7.0, 1e-3] {
            of_floats.accumulate(&[Tensor::scalar(value), Tensor::scalar(weight)]).unwrap();
            of_integers.accumulate(&[Tensor::scalar(integer), Tensor::scalar(weight)]).unwrap();
        }
        assert_eq!(scalar::<f64>(of_floats).to_bits(), value.to_bits());
        assert_eq!(scalar::<i64>(of_integers), integer);
        for uri in ["federated_mean", "federated_median", "federated_min"] {
            assert_eq!(scalar::<f64>(of_scalars(uri, &[value; 6])).to_bits(), value.to_bits());
        }
        assert_eq!(scalar::<f64>(of_scalars("federated_variance", &[value; 6])), 0.0);
    }
}

#[test]
fn every_half_widens_exactly_and_a_result_is_rounded_once() {
    fn check<T: aggplan_aggregators::Element + Into<f64>>(from_bits: fn(u16) -> T) {
        let all: Vec<T> = (0..=u16::MAX).map(from_bits).collect();
        let mut wide = vec![0.0; all.len()];
        aggplan_aggregators::Tile::of_row(&all).widen(Level::baseline(), &mut wide);
        for (&wide, half) in wide.iter().zip(all) {
            assert!(
                wide.to_bits() == half.into().to_bits() || wide.is_nan() && half.into().is_nan()
            );
        }
        // Just past the middle of two neighbors, by less than an f32 can tell.
        let (low, high) = (wide[0x3c00], wide[0x3c01]);
        let mut rounded = [0u16; 2];
        let middle = (low + high) / 2.0;
        round_floats(
            &[middle, middle * (1.0 + 1e-14)],
            T::DTYPE,
            bytemuck::cast_slice_mut(&mut rounded),
        )
        .unwrap();
        assert_eq!(rounded, [0x3c00, 0x3c01]);
        assert!(
            round_floats(&[0.0, 1e39], T::DTYPE, bytemuck::cast_slice_mut(&mut rounded))
                .is_err_and(|e| e.index == 1)
        );
    }
    check(f16::from_bits);
    check(bf16::from_bits);
}

#[test]
fn a_large_offset_costs_the_variance_no_digits() {
    let values = [0.125, 0.5, 0.25, 1.0, 0.375, 0.75, 0.625];
    let variance = |offset: f64| {
        scalar::<f64>(of_scalars("federated_variance", &values.map(|value| value + offset)))
    };
    assert_eq!(variance(1e14), variance(0.0));
}
