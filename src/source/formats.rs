//! The formats of input files. Each is a file in `tensors` or `table`, and an entry here.

use std::{fmt, fs::File, path::Path, str::FromStr, sync::Arc};

use itertools::Itertools;

use crate::{
    Error, Result, TableOptions,
    error::invalid,
    storage::InputFile,
    table::{self, Origin, Table},
    tensors::{Header, HeaderReader, fcv1, npy},
};

type OpenTable = fn(Arc<[Origin]>, &TableOptions) -> Result<Arc<dyn Table>>;
type ReadHeader = fn(&mut HeaderReader, &InputFile, &File) -> Result<Header>;

/// What a file of a format holds, and how that is found.
#[derive(Clone, Copy)]
pub(crate) enum Holds {
    /// Named tensors at known places, which are one row.
    Checkpoint(ReadHeader),
    /// Named tensors among other values, from which a key may choose. They are one row.
    Pickled,
    /// One tensor without a name.
    Array(ReadHeader),
    /// Rows that are read in order.
    Table(OpenTable),
    /// A zip of arrays, which is a checkpoint or else a table.
    Archive(OpenTable),
}

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident $names:expr => $holds:expr,)*) => {
        /// The format of an input's files.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum InputFormat {
            $($(#[$doc])* $variant,)*
        }

        impl InputFormat {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its own name first. Each is an extension too.
            fn spellings(self) -> &'static [&'static str] {
                match self { $(Self::$variant => &$names,)* }
            }

            pub(crate) fn holds(self) -> Holds {
                match self { $(Self::$variant => $holds,)* }
            }
        }
    };
}

formats! {
    /// A checkpoint in each file.
    Safetensors ["safetensors"] => Holds::Checkpoint(HeaderReader::read),
    /// A state dict or a training checkpoint of `torch.save` in each file. None of its code is run.
    Pytorch ["pytorch", "pt", "pth", "bin", "ckpt", "pkl", "tar"] => Holds::Pickled,
    /// A federated-compute report in each file.
    Fcv1 ["fcv1"] => Holds::Checkpoint(|_, file, handle| fcv1::read_header(file, handle)),
    /// A NumPy array.
    Npy ["npy"] => Holds::Array(|_, file, handle| npy::read_header(file, handle)),
    /// A checkpoint in each file, or a sparse matrix from SciPy's `save_npz`.
    Npz ["npz"] => Holds::Archive(table::sparse_npz::open),
    /// Text with a header. Its delimiter, which may be a tab, is found from its first lines.
    Csv ["csv", "tsv", "txt"] => Holds::Table(table::csv::open),
    /// Parquet, if the feature `parquet` is on.
    Parquet ["parquet", "pq"] => Holds::Table(table::parquet::open),
    /// A label and `index:value` pairs on each line.
    Libsvm ["libsvm", "svm", "svmlight"] => Holds::Table(table::libsvm::open),
    /// Matrix Market.
    MatrixMarket ["mtx", "matrix-market"] => Holds::Table(table::matrix_market::open),
    /// Records of `tf.train.Example`.
    Tfrecord ["tfrecord", "tfrecords"] => Holds::Table(table::tfrecord::open),
    /// The same, compressed as a whole.
    TfrecordGzip ["tfrecord.gz", "tfrecords.gz"] => Holds::Table(table::tfrecord::open_gzip),
}

impl InputFormat {
    /// The format that a file's extension tells, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Self::spelled(|it| name.strip_suffix(it).is_some_and(|stem| stem.ends_with('.')))
    }

    fn spelled(fits: impl Fn(&str) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.spellings().iter().any(|it| fits(it)))
    }

    pub(crate) fn names() -> String {
        Self::ALL.iter().join(", ")
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::spelled(|known| known.eq_ignore_ascii_case(&name.replace('_', "-")))
            .ok_or_else(|| invalid!("`{name}` is not a format; use {}", Self::names()))
    }
}

impl fmt::Display for InputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spellings()[0])
    }
}
