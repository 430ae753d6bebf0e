//! The formats of input files. Each is a file in `tensors` or `table`, and an entry here.

use std::{fmt, path::Path, str::FromStr, sync::Arc};

use itertools::Itertools;

use crate::{
    Error, Result, TableOptions,
    error::invalid,
    storage::OpenFile,
    table::{self, Compression, Origin, Table},
    tensors::{Header, HeaderReader, fcv1, npy},
};

type OpenTable = fn(Arc<[Origin]>, &TableOptions) -> Result<Arc<dyn Table>>;
type ReadHeader = fn(&mut HeaderReader, &OpenFile<'_>) -> Result<Header>;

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
    (
        $($(#[$doc:meta])* $variant:ident $names:expr => $holds:expr,)*
        ;
        $($(#[$compressed_doc:meta])* $compressed:ident = $plain:ident + $compression:ident,)*
    ) => {
        /// The format of an input's files.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum InputFormat {
            $($(#[$doc])* $variant,)*
            $($(#[$compressed_doc])* $compressed,)*
        }

        impl InputFormat {
            const ALL: &[Self] = &[$(Self::$variant,)* $(Self::$compressed,)*];

            /// Its own name first. Each is an extension too, before that of its compression.
            fn spellings(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &$names,)*
                    $(Self::$compressed)|* => self.inflated().spellings(),
                }
            }

            pub(crate) fn holds(self) -> Holds {
                match self {
                    $(Self::$variant => $holds,)*
                    $(Self::$compressed)|* => self.inflated().holds(),
                }
            }

            /// The same without its compression.
            pub(super) fn inflated(self) -> Self {
                match self {
                    $(Self::$compressed => Self::$plain,)*
                    _ => self,
                }
            }

            pub(super) fn compression(self) -> Option<Compression> {
                match self {
                    $(Self::$compressed => Some(Compression::$compression),)*
                    _ => None,
                }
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
    Fcv1 ["fcv1"] => Holds::Checkpoint(|_, file| fcv1::read_header(file)),
    /// A NumPy array.
    Npy ["npy"] => Holds::Array(|_, file| npy::read_header(file)),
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
    ;
    /// TFRecord under gzip.
    TfrecordGzip = Tfrecord + Gzip,
    /// TFRecord under Zstandard.
    TfrecordZstd = Tfrecord + Zstd,
    /// CSV under gzip.
    CsvGzip = Csv + Gzip,
    /// CSV under Zstandard.
    CsvZstd = Csv + Zstd,
    /// LIBSVM under gzip.
    LibsvmGzip = Libsvm + Gzip,
    /// LIBSVM under Zstandard.
    LibsvmZstd = Libsvm + Zstd,
    /// Matrix Market under gzip.
    MatrixMarketGzip = MatrixMarket + Gzip,
    /// Matrix Market under Zstandard.
    MatrixMarketZstd = MatrixMarket + Zstd,
}

impl InputFormat {
    /// The format that a file's extension tells, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (name, compression) = Compression::split(&name);
        Self::spelled(name.rsplit_once('.')?.1, compression)
    }

    fn spelled(name: &str, compression: Option<Compression>) -> Option<Self> {
        let fits = |it: &Self| it.compression() == compression && it.spellings().contains(&name);
        Self::ALL.iter().copied().find(fits)
    }

    pub(crate) fn names() -> String {
        let (plain, compressed): (Vec<Self>, Vec<Self>) =
            Self::ALL.iter().partition(|it| it.compression().is_none());
        let compressible = compressed.iter().map(|it| it.inflated()).dedup().join(", ");
        format!("{} (.gz or .zst may follow {compressible})", plain.iter().join(", "))
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (plain, compression) = Compression::split(name);
        Self::spelled(&plain.to_lowercase().replace('_', "-"), compression)
            .ok_or_else(|| invalid!("`{name}` is not a format; use {}", Self::names()))
    }
}

impl fmt::Display for InputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.spellings()[0];
        match self.compression() {
            Some(compression) => f.pad(&format!("{name}.{}", compression.extensions()[0])),
            None => f.pad(name),
        }
    }
}
