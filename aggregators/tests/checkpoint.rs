//! Reports as they arrive: `CheckpointAggregator`, groupings and the `FCv1` format.

use aggplan_aggregators::{
    CheckpointAggregator, DType, ErrorKind, Intrinsic, Registry, Tensor, TensorSpec, fcv1,
};

fn clicks_by_site() -> Intrinsic {
    let column = TensorSpec::column;
    let sum = Intrinsic::new("GoogleSQL:sum")
        .input(column("clicks", DType::I32))
        .output(column("all_clicks", DType::I64));
    Intrinsic::new("fedsql_group_by")
        .input(column("site", DType::String))
        .output(column("site", DType::String))
        .nest(sum)
}

fn mean_loss() -> Intrinsic {
    let spec = TensorSpec::new("loss", DType::F32, &[]);
    Intrinsic::new("federated_mean").input(spec.clone()).output(spec)
}

fn aggregator(intrinsics: &[Intrinsic]) -> CheckpointAggregator {
    CheckpointAggregator::new(&Registry::default(), intrinsics.to_vec()).unwrap()
}

fn report(sites: &[&str], clicks: &[i32], loss: f32) -> Vec<Tensor> {
    let (sites, clicks) = (
        Tensor::of_strings(&[sites.len()], sites).unwrap(),
        Tensor::new(&[clicks.len()], clicks).unwrap(),
    );
    vec![sites.named("site"), clicks.named("clicks"), Tensor::scalar(loss).named("loss")]
}

fn totals(report: &[Tensor]) -> Vec<(String, i64)> {
    report[0]
        .elements()
        .map(|site| String::from_utf8_lossy(site).into())
        .zip(report[1].values().unwrap().iter().copied())
        .collect()
}

#[test]
fn a_report_is_applied_entirely_or_not_at_all() {
    let aggregator = aggregator(&[clicks_by_site(), mean_loss()]);
    aggregator.accumulate(&report(&["b", "a"], &[1, 2], 3.0)).unwrap();
    let before = aggregator.serialize().unwrap();
    for (bad, kind) in [
        (report(&["c"], &[1], f32::NAN), ErrorKind::InvalidArgument),
        (report(&["c"], &[1, 2], 1.0), ErrorKind::InvalidArgument),
        (report(&["c"], &[1], 1.0)[..2].to_vec(), ErrorKind::NotFound),
    ] {
        assert_eq!(aggregator.accumulate(&bad).unwrap_err().kind(), kind);
        assert_eq!(aggregator.serialize().unwrap(), before);
    }
    assert_eq!(totals(&aggregator.report().unwrap()), [("b".into(), 1), ("a".into(), 2)]);
}

#[test]
fn threads_accumulate_and_merge_and_a_finished_aggregator_is_aborted() {
    let [first, second, third] = [(); 3].map(|()| aggregator(&[clicks_by_site(), mean_loss()]));
    std::thread::scope(|scope| {
        for shard in [&first, &first, &second, &second] {
            scope.spawn(|| {
                (0..250).for_each(|_| shard.accumulate(&report(&["a"], &[i32::MAX], 0.5)).unwrap())
            });
        }
    });
    assert_eq!(
        first.merge(&aggregator(&[mean_loss()])).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    first.merge(&second).unwrap();
    assert_eq!(first.input_count().unwrap(), 1000);
    let merged = first.report().unwrap();
    assert_eq!(
        (totals(&merged)[0].1, merged[2].values::<f32>().unwrap()),
        (1000 * i64::from(i32::MAX), &[0.5][..])
    );
    third.abort();
    for finished in [first, second, third] {
        assert!(!finished.can_report());
        assert_eq!(
            finished.accumulate(&report(&[], &[], 0.0)).unwrap_err().kind(),
            ErrorKind::Aborted
        );
    }
}

#[test]
fn partitions_share_out_the_groups_and_small_groups_are_withheld() {
    let grouping = clicks_by_site().parameter("min_contributors_to_group", Tensor::scalar(2i32));
    let whole = aggregator(std::slice::from_ref(&grouping));
    let sites: Vec<String> = (0..100).map(|site| site.to_string()).collect();
    let sites: Vec<&str> = sites.iter().map(String::as_str).collect();
    whole.accumulate(&report(&sites, &[1; 100], 0.0)).unwrap();
    whole.accumulate(&report(&sites[..60], &[2; 60], 0.0)).unwrap();
    let restored = |state: Vec<u8>| {
        CheckpointAggregator::deserialize(&Registry::default(), [grouping.clone()], &state).unwrap()
    };
    let parts: Vec<_> = whole
        .partition(3)
        .unwrap()
        .into_iter()
        .map(|state| totals(&restored(state).report().unwrap()))
        .collect();
    let (mut joined, mut expected) =
        (parts.concat(), sites[..60].iter().map(|&site| (site.to_owned(), 3)).collect::<Vec<_>>());
    joined.sort();
    expected.sort();
    assert!(joined == expected && parts.iter().all(|part| part.len() > 5));
    assert_eq!(
        aggregator(&[mean_loss()]).partition(2).unwrap_err().kind(),
        ErrorKind::Unimplemented
    );
}

#[test]
fn a_report_has_these_bytes_and_no_damage_to_them_panics() {
    let tensors = [
        Tensor::scalar(7i32).named("n"),
        Tensor::of_strings(&[2], &["a", "bc"]).unwrap().named("k"),
    ];
    let bytes = b"FCv1\x01n\x0a\x08\x03\x12\x00\x22\x04\x07\0\0\0\x01k\x0e\x08\x07\x12\x03\x0a\x01\x02\x22\x05\x01\x02abc\0\0\0\0";
    assert_eq!(fcv1::write(&tensors).unwrap(), bytes);
    assert_eq!(fcv1::read(bytes).unwrap(), tensors);
    assert!((18..bytes.len() - 4).all(|len| fcv1::read(&bytes[..len]).is_err()));
    let damaged = (0..bytes.len()).flat_map(|at| {
        (0..=255).map(move |byte| [&bytes[..at], &[byte], &bytes[at + 1..]].concat())
    });
    assert!(damaged.filter(|bytes| fcv1::read(bytes).is_err()).count() > 3000);
}
