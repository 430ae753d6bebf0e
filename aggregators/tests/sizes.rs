//! The sizes in a description are promises, which an allocator that counts holds the aggregators to.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::Arc,
};

use aggplan_aggregators::{DType, Intrinsic, Level, Registry, Tensor, TensorSpec, Tile, Unrounded};
use fastrand::Rng;

/// What an `Aggregator` itself allocates around its accumulator.
const WRAPPER_BYTES: u64 = 128;

thread_local! {
    static HELD: Cell<i64> = const { Cell::new(0) };
    static PEAK: Cell<i64> = const { Cell::new(0) };
}

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: every call is passed on to the system's allocator as it came.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as i64);
        PEAK.set(PEAK.get().max(HELD.get()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as i64);
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn assert_keeps_its_promise(intrinsic: Intrinsic, inputs: &[Tile<'_>]) {
    let registry = Registry::with_builtins(Level::detect());
    let rows = inputs[0].rows();
    let columns = inputs[0].columns();
    let description = registry.describe(&intrinsic, rows as u64).unwrap();
    let state = description.state.fixed + description.state.per_column * columns as u64;
    let scratch = description.scratch_bytes + WRAPPER_BYTES;
    let mut results = [Unrounded::default()];
    results[0].reserve(intrinsic.outputs[0].element_count().unwrap(), true);
    let intrinsic = Arc::new(intrinsic);
    let case = format!("{} of {rows}x{columns}", intrinsic.uri);

    HELD.set(0);
    PEAK.set(0);
    let mut aggregator = registry.create(intrinsic.clone()).unwrap();
    if description.reads_tiles_in_place {
        aggregator.unrounded_of(inputs, &mut results).unwrap();
        assert!(PEAK.get() as u64 <= scratch, "{case} in place: {} bytes", PEAK.get());
    }
    aggregator.expect_rows(rows);
    aggregator.accumulate_tiles(inputs).unwrap();
    while aggregator.next_round() {
        aggregator.accumulate_tiles(inputs).unwrap();
    }
    aggregator.unrounded(&mut results).unwrap();
    assert!(HELD.get() as u64 <= state + WRAPPER_BYTES, "{case} holds {} bytes", HELD.get());
    assert!(PEAK.get() as u64 <= state + scratch, "{case} takes {} bytes", PEAK.get());
}

#[test]
fn aggregators_with_weights_keep_to_their_sizes() {
    let mut random = Rng::with_seed(1);
    for (rows, columns) in [(1, 1), (2, 5000), (100, 200), (1025, 9), (4096, 9), (4097, 9)] {
        let values: Vec<_> = (0..rows * columns).map(|_| random.f32()).collect();
        let weights: Vec<_> = (0..rows).map(|row| random.f64() + f64::from(row == 0)).collect();
        for length in [1, 70] {
            let list: Vec<_> = (0..length).map(|_| random.f64()).collect();
            let list = Tensor::new(&[length], &list).unwrap();
            let check = |uri: &str, parameters: &[Tensor]| {
                // Rounds are for long columns, and so for few.
                let columns = if uri.ends_with("_in_rounds") { columns.min(9) } else { columns };
                let shape = if parameters.is_empty() { &[columns][..] } else { &[columns, length] };
                let mut intrinsic = Intrinsic::new(uri)
                    .input(TensorSpec::new("x", DType::F32, &[columns]))
                    .input(TensorSpec::new("w", DType::F64, &[]))
                    .output(TensorSpec::new("y", DType::F32, shape));
                intrinsic.parameters = parameters.to_vec();
                let values = Tile::new(&values[..rows * columns], rows, columns).unwrap();
                let weights = Tile::new(&weights, rows, 1).unwrap();
                assert_keeps_its_promise(intrinsic, &[values, weights]);
            };
            check("federated_median", &[]);
            check("federated_median_in_rounds", &[]);
            check("federated_quantile", &[list.clone().named("q")]);
            check("federated_quantile_in_rounds", &[list.clone().named("q")]);
            let low = Tensor::scalar(0.0).named("low");
            let high = Tensor::scalar(1.0).named("high");
            check("federated_histogram", &[list.named("bins"), low, high]);
        }
    }
}
