//! A seeded random program, with random data in a random kind of source.

use std::{collections::BTreeMap, ops::Range};

use aggplan::{Arrangement, DType, InputFormat, Job, Program, Source, Tensor};
use fastrand::Rng;
use itertools::Itertools;
use tempfile::TempDir;

use super::{
    files::{self, floats, tensor},
    interpreter::Array,
    random_program::{RandomProgram, Style},
    syntax::Expression,
};

const STYLES: [Style; 4] = [Style::Any, Style::Any, Style::Linear, Style::KeepingZeros];

pub struct RandomJob {
    pub program: RandomProgram,
    pub style: Style,
    pub inputs: BTreeMap<String, Array>,
    /// The rows of `X`, and then `b`.
    checkpoints: Vec<Vec<Tensor>>,
    weights: Tensor,
    storage: u8,
    /// If there is one, `X`, `w` and `g` are a table in place of that storage.
    pub table: Option<Table>,
    keys: Vec<i64>,
    folder: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Csv,
    Stream,
    MatrixMarket,
}

impl RandomJob {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let shapes: [(usize, &[usize]); 10] = [
            (2, &[1]),
            (4, &[4]),
            (7, &[18, 2]),
            (5, &[3, 1, 20]),
            (17, &[600]),
            (40, &[33, 33]),
            (3, &[9000, 4200]),
            (9, &[2100, 2100, 1]),
            (4500, &[2, 3]),
            (13_000, &[2]),
        ];
        let style = STYLES[random.usize(..4)];
        let (rows, widths) = shapes[random.usize(..if style == Style::Linear { 8 } else { 10 })];
        Self::of_shape(random, style, rows, widths, false)
    }

    /// One with several tensors and work within them, which few of the others have.
    pub fn of_model(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        loop {
            let widths = (0..random.usize(5..9)).map(|_| random.usize(1..1400)).collect_vec();
            let job =
                Self::of_shape(random.fork(), Style::Any, random.usize(2..11), &widths, false);
            if job.tensors().len() > 1 && job.program.source().contains("tensor_") {
                return job;
            }
        }
    }

    /// One that multiplies matrices.
    pub fn of_products(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let shapes: [(usize, &[usize]); 9] = [
            (6, &[6]),
            (12, &[4, 8]),
            (5, &[3, 1, 20]),
            (40, &[13]),
            (30, &[30]),
            (70, &[130]),
            (9, &[1100, 300]),
            (4500, &[2, 3]),
            (300, &[5]),
        ];
        let style = [Style::Any, Style::Any, Style::KeepingZeros][random.usize(..3)];
        let (rows, widths) = shapes[random.usize(..shapes.len())];
        Self::of_shape(random, style, rows, widths, true)
    }

    /// Most are small, and some are longer than a leaf of a sum along either axis.
    pub fn of_any_shape(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let style = STYLES[random.usize(..4)];
        let (rows, width) = match random.u8(..40) {
            0 if style != Style::Linear => (random.usize(4000..9000), 2),
            1 => (random.usize(2..6), 6000),
            2..6 => (random.usize(2..70), 150),
            _ => (random.usize(2..20), 24),
        };
        let widths = (0..random.usize(1..=3)).map(|_| random.usize(1..=width)).collect_vec();
        Self::of_shape(random, style, rows, &widths, false)
    }

    fn of_shape(
        mut random: Rng,
        style: Style,
        rows: usize,
        widths: &[usize],
        has_products: bool,
    ) -> Self {
        let table =
            [Table::Csv, Table::Stream, Table::MatrixMarket].get(random.usize(..10)).copied();
        let table = table.map(|it| {
            if style == Style::KeepingZeros && random.bool() { Table::MatrixMarket } else { it }
        });
        let storage = if table.is_some() { 0 } else { random.u8(..if rows > 100 { 3 } else { 7 }) };
        let widths = if storage < 5 { vec![widths.iter().sum()] } else { widths.to_vec() };
        let all = [
            DType::F32,
            DType::F32,
            DType::F64,
            DType::F16,
            DType::I32,
            DType::I8,
            DType::I64,
            DType::BF16,
        ];
        let mut dtypes: Vec<_> = widths
            .iter()
            .map(|_| {
                all[random.usize(
                    ..if style != Style::Any {
                        4
                    } else if storage < 5 {
                        7
                    } else {
                        8
                    },
                )]
            })
            .collect();
        if style == Style::KeepingZeros {
            dtypes = vec![dtypes[0]; widths.len()];
        }
        if table.is_some() {
            dtypes = vec![DType::F64];
        }
        let density = if style == Style::KeepingZeros { 0.2 } else { 1.0 };
        // The order in which the product numbers columns.
        dtypes.sort();
        let mut checkpoint = |_| {
            let tensors =
                widths.iter().zip(&dtypes).enumerate().map(|(index, (&width, &dtype))| {
                    let values: Vec<f64> = (0..width)
                        .map(
                            |_| if random.f64() < density { 8.0 * random.f64() - 4.0 } else { 0.0 },
                        )
                        .collect();
                    let shape = if width % 6 == 0 && table.is_none() {
                        vec![3, width / 6, 2]
                    } else {
                        vec![width]
                    };
                    tensor(&format!("t{index}"), dtype, &shape, &values)
                });
            tensors.collect::<Vec<_>>()
        };
        let checkpoints: Vec<_> = (0..=rows).map(&mut checkpoint).collect();
        let weights: Vec<f64> = (0..rows)
            .map(|row| if row > 0 && random.u8(..6) == 0 { 0.0 } else { 1.0 + random.f64() })
            .collect();
        let keys: Vec<i64> =
            (0..rows).map(|_| random.i64(-3..rows.min(300) as i64) * 1001).collect();
        let distinct: Vec<_> = keys.iter().unique().collect();
        let labels = keys
            .iter()
            .map(|key| distinct.iter().position(|it| *it == key).unwrap() as f64)
            .collect();
        let columns = widths.iter().sum();
        let array = |rows: &[Vec<Tensor>]| Array {
            shape: [rows.len(), 1, columns],
            values: rows.iter().flatten().flat_map(floats).collect(),
        };
        let inputs = [
            ("X".into(), array(&checkpoints[..rows])),
            ("b".into(), array(&checkpoints[rows..])),
            ("g".into(), Array { shape: [rows, 1, 1], values: labels }),
            ("w".into(), Array { shape: [rows, 1, 1], values: weights.clone() }),
            ("q".into(), Array { shape: [1, 3, 1], values: Expression::LIST.into() }),
        ];
        let (program, weights) = (
            RandomProgram::new(random, (rows, columns), style, has_products),
            tensor("", DType::F64, &[rows], &weights),
        );
        Self {
            program,
            style,
            inputs: inputs.into(),
            checkpoints,
            weights,
            storage,
            table,
            keys,
            folder: TempDir::new().unwrap(),
        }
    }

    /// The columns of each tensor.
    pub fn tensors(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let mut tensors = Vec::new();
        for tensor in &self.checkpoints[0] {
            let start = end;
            end += tensor.shape().iter().product::<usize>();
            tensors.push(start..end);
        }
        tensors
    }

    pub fn shapes(&self) -> Vec<Vec<usize>> {
        self.checkpoints[0].iter().map(|tensor| tensor.shape().to_vec()).collect()
    }

    pub fn job(&self) -> Job<'_> {
        let (folder, (base, rows)) = (self.folder.path(), self.checkpoints.split_last().unwrap());
        let npy = |name: &str, tensor: &Tensor, variant: usize| {
            files::npy(folder, name, tensor, variant & 1 == 1, variant & 2 == 2)
        };
        let array = |rows: &[Vec<Tensor>]| {
            let values: Vec<f64> = rows.iter().flat_map(|row| floats(&row[0])).collect();
            tensor("", base[0].dtype(), &[&[rows.len()], base[0].shape()].concat(), &values)
        };
        let each = rows.iter().enumerate();
        let x = match self.storage {
            _ if self.table.is_some() => self.as_table(),
            0 | 1 => Source::file(npy("x", &array(rows), 3 * usize::from(self.storage))).unwrap(),
            2 => {
                let parts = rows.chunks(rows.len().div_ceil(3)).enumerate();
                Source::files(
                    parts.map(|(index, rows)| npy(&format!("x{index}"), &array(rows), index)),
                )
                .unwrap()
                .arranged(Arrangement::Concat)
            }
            3 => Source::files(each.map(|(index, row)| npy(&format!("x{index}"), &row[0], index)))
                .unwrap()
                .arranged(Arrangement::Stack),
            4 | 5 => Source::checkpoints(rows),
            _ => Source::files(
                each.map(|(index, row)| files::safetensors(folder, &format!("x{index}"), row)),
            )
            .unwrap(),
        };
        let (b, w) = match self.storage % 2 {
            0 => (
                Source::checkpoints([base]),
                Source::array(self.weights.values::<f64>().unwrap(), self.weights.shape()),
            ),
            _ => (
                Source::file(files::safetensors(folder, "b", base)).unwrap(),
                Source::file(npy("w", &self.weights, 0)),
            ),
        };
        let (w, g) = match self.table {
            Some(Table::Csv | Table::Stream) => (Source::column("w"), Source::column("g")),
            _ => (w.unwrap(), Source::array(&self.keys, &[self.keys.len()]).unwrap()),
        };
        let program =
            Program::parse(&self.program.source()).unwrap_or_else(|error| panic!("{error}"));
        let has_keys = program.inputs().iter().any(|input| input.is_key);
        Job::new(program)
            .input("X", x)
            .input("b", b)
            .input("w", w)
            .param("q", Vec::from(Expression::LIST))
            .input("g", if has_keys { g } else { Source::number(0.0) })
    }

    pub fn as_table(&self) -> Source<'static> {
        let (x, is_csv) = (&self.inputs["X"], self.table != Some(Table::MatrixMarket));
        let ([rows, _, columns], path) =
            (x.shape, self.folder.path().join(if is_csv { "x.csv" } else { "x.mtx" }));
        if !path.exists() {
            let text = if is_csv {
                let line = |(row, values): (usize, &[f64])| {
                    format!(
                        "{:?},key {},{}\n",
                        self.inputs["w"].values[row],
                        self.keys[row],
                        values.iter().format(",")
                    )
                };
                format!(
                    "w,g,x{}\n{}",
                    (0..columns).format(",x"),
                    x.values.chunks(columns).enumerate().map(line).format("")
                )
            } else {
                let entries = x.values.iter().enumerate().rev().filter(|it| *it.1 != 0.0);
                let lines = entries
                    .map(|(at, value)| {
                        format!("{} {} {value}\n", at / columns + 1, at % columns + 1)
                    })
                    .collect_vec();
                format!(
                    "%%MatrixMarket matrix coordinate real general\n{rows} {columns} {}\n{}",
                    lines.len(),
                    lines.concat()
                )
            };
            std::fs::write(&path, text).unwrap();
        }
        match self.table {
            Some(Table::Stream) => {
                Source::reader("the stream", std::fs::File::open(path).unwrap(), InputFormat::Csv)
            }
            _ => Source::file(path).unwrap(),
        }
    }
}
