//! Sources that are files or streams.

use std::{collections::HashSet, io::Read, path::Path, sync::Arc};

use itertools::Itertools;

use super::{
    Arrangement, Backing, Content, InputFile, Part, Source, Tensors, fcv1, npy, safetensors, shared,
};
use crate::{
    Examples, InputFormat, Result, TableOptions,
    error::{invalid, require},
    table::{Origin, TableSource},
};

fn format_of(path: &Path) -> Result<InputFormat> {
    InputFormat::of_path(path).ok_or_else(|| {
        let advice = format!("name one of {} with --input-format", InputFormat::names());
        InputFile::open(path).err().unwrap_or_else(|| {
            invalid!("{}: its extension tells no format; {advice}", path.display())
        })
    })
}

/// Formats that can be mixed have the same one.
fn family(format: InputFormat) -> InputFormat {
    match format {
        InputFormat::Fcv1 => InputFormat::Safetensors,
        InputFormat::Tsv => InputFormat::Csv,
        _ => format,
    }
}

impl Source<'_> {
    /// Files in the [`InputFormat`] that their extensions tell. A checkpoint is one row, and a table
    /// has many. Several `.npy` files also need [`arranged`](Self::arranged).
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        Self::of_files(paths, format_of)
    }

    /// Files in this format, whatever their extensions.
    pub fn files_as(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        format: InputFormat,
    ) -> Result<Self> {
        Self::of_files(paths, |_| Ok(format))
    }

    /// One file.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        Self::files([path])
    }

    /// The bytes of a table, which can be read once, such as standard input. Messages call it `name`.
    pub fn reader(name: &str, reader: impl Read + Send + 'static, format: InputFormat) -> Self {
        Self::of_origins([Origin::of_reader(name, format, Box::new(reader))].into(), format)
    }

    /// The records of a table, which can be read once. Each is a serialized `tf.train.Example` if the
    /// format is [`InputFormat::Tfrecord`], and a line if it is one of text.
    pub fn examples(name: &str, examples: Examples, format: InputFormat) -> Self {
        Self::of_origins([Origin::of_examples(name, examples, true)].into(), format)
    }

    /// A column of the first stack's table, which is then not part of the stack.
    pub fn column(name: &str) -> Self {
        Self::columns([name])
    }

    /// Several columns of the first stack's table, as keys.
    pub fn columns(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Content::Columns(names.into_iter().map_into().collect()))
    }

    /// Whether it is a table, which takes [`table_options`](Self::table_options).
    pub fn is_table(&self) -> bool {
        matches!(self.0, Content::Table(_))
    }

    /// Says how to read a table. Any other source is refused.
    pub fn table_options(mut self, given: TableOptions) -> Result<Self> {
        let Content::Table(TableSource::Encoded { options, .. }) = &mut self.0 else {
            return Err(invalid!(
                "only a table, such as a CSV or Parquet, takes the options for tables"
            ));
        };
        *options = given;
        Ok(self)
    }

    fn of_origins(origins: Arc<[Origin]>, format: InputFormat) -> Self {
        Self(Content::Table(TableSource::Encoded {
            origins,
            format,
            options: TableOptions::default(),
        }))
    }

    fn of_files(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        format_of: impl Fn(&Path) -> Result<InputFormat>,
    ) -> Result<Self> {
        let (mut parts, mut origins, mut tables) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut first, mut metadata, mut checkpoints) =
            (None, None, safetensors::HeaderReader::default());
        for path in paths {
            let path = path.as_ref();
            let ((file, handle), format) = (InputFile::open(path)?, format_of(path)?);
            let first = *first.get_or_insert(format);
            require!(
                family(first) == family(format),
                "{}: .{first} and .{format} files cannot be mixed",
                path.display()
            );
            let header = match format {
                InputFormat::Safetensors => checkpoints.read(&file, &handle)?,
                InputFormat::Fcv1 => fcv1::read_header(&file, &handle)?,
                InputFormat::Npy => npy::read_header(&file, &handle)?,
                _ => {
                    origins.push(Origin::File(file));
                    continue;
                }
            };
            metadata.get_or_insert(header.metadata);
            let entries = shared(&mut tables, header.entries);
            parts.push(Part::new(
                path.display().to_string(),
                Backing::File(file, header.data_start),
                entries,
            ));
        }
        let format = first.ok_or_else(|| invalid!("no files were given"))?;
        let Some(metadata) = metadata else { return Ok(Self::of_origins(origins.into(), format)) };
        let are_named = format != InputFormat::Npy;
        let tensors = Tensors::new(parts, are_named, are_named.then_some(Arrangement::Stack));
        Ok(Self(Content::Tensors(Tensors { metadata, ..tensors })))
    }
}
