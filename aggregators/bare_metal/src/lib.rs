//! With std anywhere among the dependencies, this panic handler would be a second one.
#![no_std]

use aggplan_aggregators::{DType, Intrinsic, Level, Registry, Result, Tensor, TensorSpec};

#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

/// The mean of some numbers, by a built-in aggregator.
pub fn mean(numbers: &[f32]) -> Result<f32> {
    let spec = TensorSpec::new("number", DType::F32, &[]);
    let intrinsic = Intrinsic::new("federated_mean").input(spec.clone()).output(spec);
    let mut mean = Registry::with_builtins(Level::baseline()).create(intrinsic)?;
    numbers.iter().try_for_each(|&number| mean.accumulate(&[Tensor::scalar(number)]))?;
    Ok(mean.report()?[0].values()?[0])
}
