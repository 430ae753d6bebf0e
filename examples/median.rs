//! Takes the median of checkpoints in 64 MiB: `cargo run --example median -- OUTPUT FILE...`

use aggplan::{Job, Runtime, Sink, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let output = arguments.next().ok_or("give an output file, and then the input files")?;
    let runtime = Runtime::builder().memory(64 << 20).build()?;
    let job = Job::recipe("median")?
        .input("X", Source::files(arguments)?)
        .output("result", Sink::file(output));
    let plan = runtime.optimize(&job)?;
    println!("{}", plan.explain());
    println!("It took {:.3} s.", plan.run()?.report().seconds);
    Ok(())
}
