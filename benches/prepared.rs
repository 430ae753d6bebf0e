//! What a run of a prepared plan takes beyond a plain loop, for a mean of 8 rows of 1,000 values.

use std::{hint::black_box, time::Instant};

use aggplan::{Job, Runtime, Source};

const CALLS: u32 = 2000;
const REPEATS: usize = 50;

fn plain_mean(rows: &[Vec<f32>]) -> Vec<f32> {
    let mut sums = vec![0.0f64; rows[0].len()];
    for row in rows {
        for (sum, &value) in sums.iter_mut().zip(row) {
            *sum += f64::from(value);
        }
    }
    sums.iter().map(|sum| (sum / rows.len() as f64) as f32).collect()
}

/// The least microseconds of one call of each, in interleaved runs.
fn least_times<const N: usize>(works: [&dyn Fn(); N]) -> [f64; N] {
    let mut least = [f64::INFINITY; N];
    for _ in 0..REPEATS {
        for (least, work) in least.iter_mut().zip(works) {
            let start = Instant::now();
            (0..CALLS).for_each(|_| work());
            *least = least.min(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS));
        }
    }
    least
}

fn main() -> aggplan::Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    let rows: Vec<Vec<f32>> = (0..8).map(|_| (0..1000).map(|_| random.f32()).collect()).collect();
    let weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let runtime = Runtime::builder().build()?;
    let job = Job::recipe("mean")?.input("X", Source::rows(&rows));
    let mean = runtime.prepare(&job)?;
    let stack = || ("X", Source::rows(black_box(&rows)));
    let [plain, prepared, weighted, planned] = least_times([
        &|| drop(black_box(plain_mean(black_box(&rows)))),
        &|| drop(black_box(mean.run([stack()]).unwrap())),
        &|| drop(black_box(mean.run([stack(), ("weights", Source::numbers(&weights))]).unwrap())),
        &|| drop(black_box(runtime.optimize(&job).unwrap().run().unwrap())),
    ]);
    println!("a plain loop: {plain:.1} us");
    for (name, time) in [("prepared", prepared), ("with weights", weighted), ("planned", planned)] {
        println!("{name}: {time:.1} us, {:.1} us more", time - plain);
    }
    Ok(())
}
