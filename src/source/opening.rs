//! Sources that are files or streams.

use std::{
    collections::{BTreeMap, HashSet},
    io::Read,
    path::Path,
    sync::Arc,
};

use itertools::Itertools;

use super::{
    Arrangement, Backing, Content, InputFile, Part, Source, Store, Tensors, folder, npz, pickle,
    safetensors::HeaderReader, shared,
};
use crate::{
    Examples, InputFormat, Result, TableOptions,
    error::{invalid, require},
    formats::Holds,
    table::{Origin, TableSource},
};

fn format_of(path: &Path) -> Result<InputFormat> {
    InputFormat::of_path(path).ok_or_else(|| {
        if pickle::is_pickle(path) {
            return pickle::refusal(path, &path.with_extension("safetensors"));
        }
        let advice = format!("name one of {} with --input-format", InputFormat::names());
        InputFile::open(path).err().unwrap_or_else(|| {
            invalid!("{}: its extension tells no format; {advice}", path.display())
        })
    })
}

/// What one path is.
enum Opened {
    /// A checkpoint or an array, with its metadata.
    Part(Part<'static>, Arc<BTreeMap<String, String>>),
    Table(Origin),
}

/// Also gives its format, which is the same for those that can be mixed.
fn open(
    path: &Path,
    given: Option<InputFormat>,
    headers: &mut HeaderReader,
) -> Result<(Opened, InputFormat)> {
    if path.is_dir() {
        return folder::open(path, headers)
            .map(|(part, metadata)| (Opened::Part(part, metadata), InputFormat::Safetensors));
    }
    let (file, handle) = InputFile::open(path)?;
    let format = given.map_or_else(|| format_of(path), Ok)?;
    let (header, family) = match format.holds() {
        Holds::Checkpoint(read) => (read(headers, &file, &handle)?, InputFormat::Safetensors),
        Holds::Array(read) => (read(headers, &file, &handle)?, InputFormat::Npy),
        Holds::Table(_) => return Ok((Opened::Table(Origin::File(file)), format)),
        Holds::Archive(_) => {
            return Ok(match npz::members(&file)? {
                members if npz::is_sparse(&members) => (Opened::Table(Origin::File(file)), format),
                members => {
                    let part = npz::checkpoint(file, members)?;
                    (Opened::Part(part, Arc::default()), InputFormat::Safetensors)
                }
            });
        }
    };
    let backing = Backing::Stored(vec![Store::File(file.into(), header.data_start)]);
    let part = Part::new(path.display().to_string(), backing, header.entries);
    Ok((Opened::Part(part, header.metadata), family))
}

fn files_of(origins: &[Origin]) -> impl Iterator<Item = &InputFile> {
    origins.iter().filter_map(Origin::file)
}

impl Part<'_> {
    fn files(&self) -> impl Iterator<Item = &InputFile> {
        self.stores().iter().filter_map(|store| match store {
            Store::File(file, _) => Some(&**file),
            _ => None,
        })
    }

    /// The file or the folder that it was opened from.
    fn path(&self) -> Option<&Path> {
        match &self.folder {
            Some(folder) => Some(&folder.given),
            None => self.files().next().map(|file| &*file.path),
        }
    }

    fn is_unchanged(&self) -> bool {
        self.files().all(InputFile::is_unchanged)
            && self.folder.as_ref().is_none_or(|folder| folder.is_unchanged())
    }
}

impl Source<'_> {
    /// Files in the [`InputFormat`] that their extensions tell. A checkpoint or a model folder is one row,
    /// and a table has many. Several `.npy` files also need [`arranged`](Self::arranged).
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        Self::of_files(paths, None)
    }

    /// Files in this format, whatever their extensions.
    pub fn files_as(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        format: InputFormat,
    ) -> Result<Self> {
        Self::of_files(paths, Some(format))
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

    /// The same paths opened again, if any of its files has changed.
    pub(crate) fn reopened(&self) -> Result<Option<Self>> {
        match &self.0 {
            Content::Table(TableSource::Encoded { origins, format, options })
                if !files_of(origins).all(InputFile::is_unchanged) =>
            {
                let paths = files_of(origins).map(|file| &file.path);
                Self::files_as(paths, *format)?.table_options(options.clone()).map(Some)
            }
            Content::Tensors(old) if !old.parts.iter().all(Part::is_unchanged) => {
                let source = Self::of_files(old.parts.iter().filter_map(Part::path), old.format)?;
                Ok(Some(old.arrangement.into_iter().fold(source, Self::arranged)))
            }
            _ => Ok(None),
        }
    }

    /// The files and model folders that it was opened from.
    pub(crate) fn paths(&self) -> Vec<&Path> {
        let mut paths = Vec::new();
        match &self.0 {
            Content::Table(TableSource::Encoded { origins, .. }) => {
                paths.extend(files_of(origins).map(|file| &*file.path));
            }
            Content::Tensors(tensors) => {
                for part in tensors.parts.iter() {
                    paths.extend(part.folder.as_ref().map(|folder| &*folder.given));
                    paths.extend(part.files().map(|file| &*file.path));
                }
            }
            _ => {}
        }
        paths
    }

    /// Whether it is a table, which takes [`table_options`](Self::table_options).
    #[cfg(feature = "command")]
    pub(crate) fn is_table(&self) -> bool {
        matches!(self.0, Content::Table(_))
    }

    /// Says how to read a table. Any other source is refused.
    pub fn table_options(mut self, given: TableOptions) -> Result<Self> {
        let Content::Table(TableSource::Encoded { options, .. } | TableSource::Open(_, options)) =
            &mut self.0
        else {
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
        given: Option<InputFormat>,
    ) -> Result<Self> {
        let (mut parts, mut origins, mut tables) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut first, mut metadata, mut headers) = (None, None, HeaderReader::default());
        for path in paths {
            let (opened, format) = open(path.as_ref(), given, &mut headers)?;
            let (first, expected) =
                first.get_or_insert_with(|| (path.as_ref().display().to_string(), format));
            require!(
                format == *expected,
                "{}: it cannot be mixed with {first}, which is another kind of file",
                path.as_ref().display()
            );
            match opened {
                Opened::Table(origin) => origins.push(origin),
                Opened::Part(part, own) => {
                    metadata.get_or_insert(own);
                    parts.push(Part { entries: shared(&mut tables, part.entries.clone()), ..part });
                }
            }
        }
        let (_, format) = first.ok_or_else(|| invalid!("no files were given"))?;
        let Some(mut metadata) = metadata else {
            return Ok(Self::of_origins(origins.into(), format));
        };
        // It describes the folder that a file is in, and so no result.
        Arc::make_mut(&mut metadata).remove(folder::WRITTEN_KEY);
        let are_named = format != InputFormat::Npy;
        let tensors = Tensors::new(parts, are_named, are_named.then_some(Arrangement::Stack));
        Ok(Self(Content::Tensors(Tensors { metadata, format: given, ..tensors })))
    }
}
