pub use aggplan_aggregators::internal::levels;
use aggplan_aggregators::{
    Buffer, DType, Tile, Unrounded,
    internal::{ColumnRun, Partner, Partners, Reducer, Terms, round_floats},
};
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

/// Reduces all of a tile, which is fed in parts of this height and width, as often as is asked for.
#[allow(dead_code, reason = "not every test file reduces rows")]
pub fn reduce(
    reducer: &mut dyn Reducer,
    tile: &Tile<'_>,
    [height, width]: [usize; 2],
    partners: Option<&Partners>,
    parameter: Option<f64>,
) -> Vec<f64> {
    let rows = tile.rows();
    let columns = tile.columns();
    reducer.begin(&ColumnRun { rows, columns: columns as u64, first_column: 0 });
    for row in 0..rows {
        reducer.set_parameters(row, parameter.as_slice());
    }
    loop {
        let stretches: Vec<_> = match reducer.wanted_columns() {
            Some(wanted) => wanted.iter().map(|it| it.start as usize..it.end as usize).collect(),
            None => {
                (0..columns).step_by(width).map(|start| start..columns.min(start + width)).collect()
            }
        };
        for row in (0..rows).step_by(height) {
            for stretch in &stretches {
                let column = stretch.start;
                let values = tile.part(row..rows.min(row + height), stretch.clone());
                let partner = partners.map_or(Partner::None, |it| Partner::Rows(it, column));
                reducer.feed(&Terms { row, column, values, partner }, &mut Buffer::default());
            }
        }
        if !reducer.next_round() {
            break;
        }
    }
    reducer.end();
    let mut results = Unrounded::default();
    reducer.finish(reducer.partials(), &mut results);
    results.floats
}
