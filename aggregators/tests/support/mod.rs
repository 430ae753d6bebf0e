pub use aggplan_aggregators::internal::levels;
use aggplan_aggregators::{Buffer, DType, internal::round_floats};
use fastrand::Rng;

pub fn random_values(random: &mut Rng, dtype: DType, len: usize) -> Buffer {
    let (low, high) = match dtype.name().as_bytes()[0] {
        _ if dtype == DType::Bool => (0.0, 1.0),
        b'u' => (0.0, 255.0),
        _ => (-127.0, 127.0),
    };
    let values: Vec<f64> = (0..len).map(|_| low + (high - low) * random.f64()).collect();
    let mut buffer = Buffer::zeroed(len * dtype.size());
    round_floats(&values, dtype, &mut buffer).unwrap();
    buffer
}
