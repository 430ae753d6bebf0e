//! An aggregator of one's own, the root mean square, which is planned and run like a built-in one.

use aggplan::{
    Job, Program, Runtime, Source,
    aggregators::{
        Accumulator, Description, Error, ErrorKind, Factory, Intrinsic, Registry, Result, Size,
        StateReader, StateWriter, Tile, Unrounded,
    },
};

struct RootMeanSquare;

impl Factory for RootMeanSquare {
    fn describe(&self, _: &Intrinsic, _rows: u64) -> Result<Description> {
        Ok(Description::new(Size::new(32, 8), 20.0))
    }
    fn create(&self, intrinsic: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        let refusal = Error::new(ErrorKind::InvalidArgument, "it takes one input of a known shape");
        let [values] = &intrinsic.inputs[..] else { return Err(refusal) };
        Ok(Box::new(Squares(vec![0.0; 1 + values.element_count().ok_or(refusal)?])))
    }
}

/// The number of rows, and then a sum for each column.
struct Squares(Vec<f64>);

impl Accumulator for Squares {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        for row in 0..inputs[0].rows() {
            self.0[0] += 1.0;
            for (column, sum) in self.0[1..].iter_mut().enumerate() {
                *sum += inputs[0].float(row, column).powi(2);
            }
        }
    }
    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.0.iter_mut().zip(&later.downcast::<Self>()?.0).for_each(|(sum, more)| *sum += more);
        Ok(())
    }
    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        outputs[0].floats.extend(self.0[1..].iter().map(|sum| (sum / self.0[0]).sqrt()));
        Ok(())
    }
    fn reset(&mut self) {
        self.0.fill(0.0);
    }
    fn save(&self, state: &mut StateWriter) {
        self.0.iter().for_each(|&sum| state.float(sum));
    }
    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|sum| state.float().map(|saved| *sum = saved))
    }
}

fn main() -> aggplan::Result<()> {
    Registry::register_shared("root_mean_square", RootMeanSquare)?;
    let text = "input X: stack\noutput result = aggregate(\"root_mean_square\", X) - mean(X)";
    let job = Job::new(Program::parse(text)?).input("X", Source::rows(&[[1.0, 2.0], [7.0, 2.0]]));
    let plan = Runtime::builder().build()?.optimize(&job)?;
    println!("{}\n{:?}", plan.explain(), plan.run()?.values::<f64>("result")?);
    Ok(())
}
