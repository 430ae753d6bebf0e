//! This is the only test of its binary, because it counts the process's allocations.

use aggplan::{Arrivals, Contribution, DType, Job, Runtime, Source, Tensor, TensorSpec};
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const WIDTH: usize = 50_000;

fn peak_bytes(count: u64) -> usize {
    let (runtime, job) = (
        Runtime::builder().build().unwrap(),
        Job::recipe("mean").unwrap().input("weights", Source::column("samples")),
    );
    let update = Tensor::new(&[WIDTH], &vec![0.1f32; WIDTH]).unwrap();
    ALLOCATOR.reset_peak_usage();
    let arrivals =
        Arrivals::start(&runtime, job, &[TensorSpec::new("", DType::F32, &[WIDTH])], count)
            .unwrap();
    for client in 0..count {
        arrivals
            .add(
                Contribution::anonymous("client", [update.clone()])
                    .number("samples", 1.0 + client as f64),
            )
            .unwrap();
    }
    assert_eq!(
        arrivals.finish().unwrap().values::<f32>("result").unwrap(),
        update.values::<f32>().unwrap()
    );
    ALLOCATOR.peak_usage()
}

#[test]
fn a_mean_of_a_thousand_takes_no_more_memory_than_one_of_ten() {
    let (few, many) = (peak_bytes(10), peak_bytes(1000));
    println!("{few} and {many} bytes");
    // The caller may or may not have made its next contribution when the last one is freed.
    assert!(many <= few + 4 * WIDTH + 4096, "{few} and {many} bytes");
}
