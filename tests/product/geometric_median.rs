//! The geometric median, beside a minority that is out to hurt it.

use aggplan::{Job, Source};
use itertools::Itertools;

use crate::{assert_close, normal, recipe, result, run, runtime};

fn of_column(values: &[f64]) -> Job<'_> {
    recipe("geometric_median").input("X", Source::array(values, &[values.len(), 1]).unwrap())
}

fn norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

/// The least slope of the mean distance at a point, which is 0 only at the geometric median.
fn slope(rows: &[Vec<f64>], point: &[f64]) -> f64 {
    let mut gradient = vec![0.0; point.len()];
    let mut rows_here = 0.0;
    for row in rows {
        let difference = row.iter().zip(point).map(|(value, at)| value - at).collect_vec();
        let distance = norm(&difference);
        if distance == 0.0 {
            rows_here += 1.0;
            continue;
        }
        gradient.iter_mut().zip(difference).for_each(|(sum, part)| *sum += part / distance);
    }
    (norm(&gradient) - rows_here).max(0.0) / rows.len() as f64
}

#[test]
fn it_settles_or_warns() {
    let job = of_column(&[0.0, 100.0, 101.0, 102.0, 103.0]);
    assert_eq!(result(&job), [101.0]);
    let heavy_first = Source::numbers(&[9.0, 1.0, 1.0, 1.0, 1.0]);
    assert_eq!(result(&job.clone().input("weights", heavy_first)), [0.0]);
    let hurried = run(&job.param("steps", 1)).unwrap();
    assert!(hurried.report().warnings[0].contains("not met in 1 steps"));
    assert_eq!(result(&of_column(&[1.0, 3.0])), [2.0]);
}

#[test]
fn it_scales_and_shifts_with_the_rows() {
    for (scale, shift) in
        [(1.0, 0.0), (1e-9, 0.0), (1e-100, 0.0), (1e200, 0.0), (1.0, 5e6), (1.0, -772.0)]
    {
        let rows = [1, 2, 3, 4, 5, 6, 7, 100, 772].map(|it| f64::from(it) * scale + shift);
        assert_close(&[(result(&of_column(&rows))[0] - shift) / scale], &[5.0], 1e-8);
    }
    let tiny = run(&of_column(&[1e-200, 2e-200, 9e-200])).unwrap();
    assert!(tiny.report().warnings[0].contains("scale them up"));
}

#[test]
fn no_minority_takes_it_over() {
    let mut rewritten = 0;
    for (width, bad, far) in itertools::iproduct!([2, 3000], [2, 10], [0.0, 3.0, 1e7, 1e30, 1e100])
    {
        // The honest rows are away from 0, so that the bad ones can also be the smallest.
        let honest = |seed| normal(seed, width).iter().map(|value| value + 100.0).collect_vec();
        let mut rows = (0..21 - bad).map(honest).collect_vec();
        rows.extend((0..bad).map(|at| vec![far * (1 + 8 * (at % 2)) as f64; width]));
        let job = recipe("geometric_median").input("X", Source::rows(&rows));
        rewritten += usize::from(runtime().optimize(&job).unwrap().may_change_rounding());
        let outputs = run(&job).unwrap();
        let slope = slope(&rows, outputs.values("result").unwrap());
        assert!(slope < 1e-7, "{bad} rows of {width} at {far}: {slope}");
        assert_eq!(outputs.report().warnings, [""; 0]);
    }
    assert!(rewritten > 0, "the Gram form is tried too");
}

#[test]
fn rows_without_weight_do_not_count_however_many() {
    let weights = Source::numbers(&[1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    for idle in [0.0, 1e30] {
        let rows = [11.0, 12.0, 19.0, idle, idle, idle, idle];
        assert_eq!(result(&of_column(&rows).input("weights", weights.clone())), [12.0]);
    }
}

#[test]
fn the_gram_form_gives_way_where_most_rows_are_far_and_light() {
    let mut rows = (0..4).map(|seed| normal(seed, 30_000)).collect_vec();
    let honest = result(&recipe("geometric_median").input("X", Source::rows(&rows)));
    rows.extend(
        (4..10).map(|seed| normal(seed, 30_000).iter().map(|it| it * 1e9 + 1e12).collect()),
    );
    let weights = [[1.0; 4].as_slice(), &[1e-12; 6]].concat();
    let job = recipe("geometric_median")
        .input("X", Source::rows(&rows))
        .input("weights", Source::numbers(&weights));
    assert!(runtime().optimize(&job).unwrap().may_change_rounding());
    assert_close(&result(&job), &honest, 1e-6);
}
