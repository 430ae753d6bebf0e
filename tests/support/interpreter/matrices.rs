//! The functions of matrices, as plain loops. A value for each pair of groups has the first of them as its rows.

use std::iter::repeat_n;

use itertools::Itertools;

use super::{Array, COLUMNS, EXTRA, Interpreter, ROWS};

type Matrix = Vec<Vec<f64>>;

/// Row by row, as an output has it.
fn square(array: &Array) -> Matrix {
    array.values.chunks(array.values.len().isqrt()).map(Vec::from).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn unit(vector: Vec<f64>) -> Vec<f64> {
    let norm = dot(&vector, &vector).sqrt();
    vector.iter().map(|value| value / norm).collect()
}

/// By Gauss and Jordan, for a matrix that needs no pivoting.
fn solved(mut matrix: Matrix, mut values: Vec<f64>) -> Vec<f64> {
    for pivot in 0..values.len() {
        let own = matrix[pivot].clone();
        for row in (0..values.len()).filter(|&row| row != pivot) {
            let factor = matrix[row][pivot] / own[pivot];
            matrix[row].iter_mut().zip(&own).for_each(|(value, own)| *value -= factor * own);
            values[row] -= factor * values[pivot];
        }
    }
    values.iter().enumerate().map(|(at, value)| value / matrix[at][at]).collect()
}

/// That of a positive matrix, by the power method.
fn first_eigenvector(matrix: &Matrix) -> Vec<f64> {
    let step = |vector: Vec<f64>, _| unit(matrix.iter().map(|row| dot(row, &vector)).collect());
    (0..2000).fold(vec![1.0; matrix.len()], step)
}

impl Interpreter {
    /// Nothing, if it is another function.
    pub(super) fn of_matrices(
        &mut self,
        name: &str,
        variant: &str,
        arguments: &[Array],
    ) -> Option<Array> {
        let a = arguments.first()?;
        let b = arguments.get(1).unwrap_or(a);
        let [rows, places, columns] = a.shape;
        let side = match variant {
            "rows" => ROWS,
            "columns" => COLUMNS,
            _ => EXTRA,
        };
        Some(match (name, variant) {
            ("index", "extra") => Array::of([1, places, 1], |[_, place, _]| place as f64),
            ("identity", _) => Array::of(a.shape, |place| f64::from(place[side] == place[EXTRA])),
            ("transpose", "columns") => Array::of(a.shape, |[_, i, j]| a.at([0, j, i])),
            ("as_rows", _) => Array { shape: [columns, 1, 1], ..a.clone() },
            ("as_columns", _) => Array { shape: [1, 1, rows], ..a.clone() },
            ("sum" | "mean", "matrix") => Array::of([1, b.shape[EXTRA], columns], |place| {
                self.reduce(name, a.along(ROWS, rows, place), &b.along(ROWS, rows, place))
            }),
            ("median", "weights") => Array::of([1, 1, columns], |place| {
                let weighted = a.along(ROWS, b.shape[ROWS], place).into_iter().zip(&b.values);
                let repeated = weighted.flat_map(|(value, &times)| repeat_n(value, times as usize));
                self.reduce(name, repeated.collect(), &[])
            }),
            ("histogram", _) => {
                let [bins, low, high] = [1, 2, 3].map(|at| arguments[at].values[0]);
                let bin =
                    |value: f64| ((value - low) / (high - low) * bins).floor().min(bins - 1.0);
                Array::of([1, bins as usize, columns], |place| {
                    let inside = a
                        .along(ROWS, rows, place)
                        .into_iter()
                        .filter(|it| (low..=high).contains(it));
                    inside.filter(|&value| bin(value) == place[EXTRA] as f64).count() as f64
                })
            }
            ("covariance", _) => {
                let means = Array::of([1, 1, columns], |at| {
                    self.reduce("mean", a.along(ROWS, rows, at), &vec![1.0; rows])
                });
                let centered = |row, column| a.at([row, 0, column]) - means.values[column];
                self.sums([1, columns, columns], rows, |[_, i, j], row| {
                    centered(row, i) * centered(row, j) / (rows - 1) as f64
                })
            }
            ("crossprod", "") => self.sums([1, columns, columns], rows, |[_, i, j], row| {
                a.at([row, 0, i]) * b.at([row, 0, j])
            }),
            ("crossprod", _) => self.sums([places, places, 1], a.shape[side], |[i, j, _], at| {
                a.at([at, i, at]) * b.at([at, j, at])
            }),
            // The second stack has its rows as peers by now.
            ("product", "" | "peers") => {
                self.sums([rows, 1, b.shape[COLUMNS]], places, |[row, _, column], at| {
                    a.at([row, at, 0]) * b.at([0, at, column])
                })
            }
            ("product", "stack") => self.sums(a.shape, columns, |[row, _, column], at| {
                a.at([row, 0, at]) * b.at([0, at, column])
            }),
            ("product", _) => {
                let matrix = square(a);
                let mut shape = b.shape;
                shape[side] = matrix.len();
                self.sums(shape, matrix.len(), |place, at| {
                    matrix[place[side]][at] * b.along(side, matrix.len(), place)[at]
                })
            }
            ("solve", _) => {
                let matrix = square(a);
                let solution = |place| solved(matrix.clone(), b.along(side, matrix.len(), place));
                let mut shape = b.shape;
                shape[side] = matrix.len();
                self.shaken_whole(Array::of(shape, |place| solution(place)[place[side]]))
            }
            ("eigenvectors", _) => {
                let shape = [rows, 1, columns];
                self.shaken_whole(Array { shape, values: first_eigenvector(&square(a)) })
            }
            ("eigenvalues", _) => {
                let matrix = square(a);
                let vector = first_eigenvector(&matrix);
                self.shaken_whole(Array::number(dot(&matrix[0], &vector) / vector[0]))
            }
            ("orthonormalize", _) => {
                let mut done: Matrix = Vec::new();
                for place in 0..places {
                    let mut vector = a.along(ROWS, rows, [0, place, 0]);
                    for earlier in &done {
                        let share = dot(&vector, earlier);
                        vector.iter_mut().zip(earlier).for_each(|(value, it)| *value -= share * it);
                    }
                    done.push(unit(vector));
                }
                self.shaken_whole(Array::of(a.shape, |[row, place, _]| done[place][row]))
            }
            _ => return None,
        })
    }

    fn sums(
        &mut self,
        shape: [usize; 3],
        terms: usize,
        term: impl Fn([usize; 3], usize) -> f64,
    ) -> Array {
        Array::of(shape, |place| {
            self.reduce("row_sum", (0..terms).map(|at| term(place, at)).collect_vec(), &[])
        })
    }

    /// Each value of a decomposition has the error of the largest.
    fn shaken_whole(&mut self, array: Array) -> Array {
        let scale = array.values.iter().fold(0.0, |most, value| value.abs().max(most));
        Array::of(array.shape, |place| self.shaken(array.at(place), scale))
    }
}
