//! A rule of one's own, and a test that keeps its plan. `docs/tutorial-library.md` goes through it.

use aggplan::{Job, Program, Runtime, Source};

const ROBUST_MEAN: &str = "
    input X: stack
    param spread = 3

    distance = row_norm(X - median(X))
    is_near = distance <= spread * median(distance)
    output result = mean(X, weights = is_near)
";

fn main() -> aggplan::Result<()> {
    let rows = [[1.0f32, 2.0], [2.0, 3.0], [3.0, 4.0], [900.0, -900.0]];
    let job = Job::new(Program::parse(ROBUST_MEAN)?).input("X", Source::rows(&rows));

    let runtime = Runtime::builder().memory(64 << 20).build()?;
    let outputs = runtime.optimize(&job)?.run()?;
    assert_eq!(outputs.values::<f32>("result")?, [2.0, 3.0]);
    Ok(())
}

#[test]
fn the_plan_for_large_models() -> aggplan::Result<()> {
    use aggplan::{DType, Sink};

    let models = Source::described_checkpoints(64, &[("w", DType::F32, &[1_000_000_000])])?;
    let job = Job::new(Program::parse(ROBUST_MEAN)?)
        .input("X", models)
        .output("result", Sink::file("mean.safetensors"));
    let runtime = Runtime::builder().memory(64 << 20).threads(4).build()?;
    let tree = runtime.optimize(&job)?.tree();
    assert_eq!(tree.scans, 2.0);
    insta::assert_snapshot!(tree);
    Ok(())
}
