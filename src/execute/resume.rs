//! Saves the state of each outermost loop, and restores it.
//!
//! The file `loop-N.state` is one line of JSON, then the bytes of each carried value, then the
//! CRC-32 of all that. What comes before a loop is computed again.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{Kind, Loop, Scope};
use crc32fast::Hasher;
use itertools::Itertools;
use serde_json::{Map, json};

use super::{
    Run,
    combiner::cut,
    loops::{LoopState, Value},
    store::{Filling, Region},
};
use crate::{
    Error, Job, Result,
    coordinator::{Interceptor, Iteration, Session},
    error::{invalid, require},
    prepare::Prepared,
    runtime::lock,
    sink::PendingFile,
    source::{OpenFiles, Reader, Selection},
};

const KIND: &str = "aggplan loop";
const VERSION: u64 = 1;
const PIECE_BYTES: u64 = 64 << 10;
const MOST_HEADER_BYTES: u64 = 4 << 20;
/// What saving and restoring hold at once.
pub(crate) const RESUME_BYTES: u64 = 3 * PIECE_BYTES;
/// Unless told how often to save, it waits this long, and this many times as long as a save takes.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 20;

type Json = serde_json::Value;

pub(super) struct Saver<'s> {
    save_every: Option<u64>,
    folder: &'s Path,
    /// The program, the parameters and the inputs, to which the state belongs.
    job: Mutex<Json>,
    due: Mutex<Instant>,
    pub bytes_read: AtomicU64,
}

impl<'s> Saver<'s> {
    pub fn new(of: &'s Job<'_>) -> Option<Self> {
        let (job, bytes_read) = Default::default();
        let (folder, due) = (of.resume_dir.as_deref()?, Mutex::new(Instant::now() + LEAST_PAUSE));
        Some(Self { save_every: of.save_every, folder, job, due, bytes_read })
    }

    fn path(&self, scope: Scope) -> PathBuf {
        self.folder.join(format!("loop-{scope}.state"))
    }

    /// Refuses a folder that holds a damaged state, or one of another job.
    pub fn open(&self, session: &Session<'_>, prepared: &Prepared<'_>) -> Result<()> {
        fs::create_dir_all(self.folder).map_err(Error::io(self.folder))?;
        let job = self.describe(session, prepared)?;
        for entry in fs::read_dir(self.folder).map_err(Error::io(self.folder))? {
            let path = entry.map_err(Error::io(self.folder))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("loop-")
                && name.ends_with(".state")
                && let Some(difference) = difference(&read(&path)?.1["job"], &job)
            {
                return Err(invalid!(
                    "{}: the saved state is for {difference}; remove it or choose another --resume-dir",
                    path.display()
                ));
            }
        }
        *lock(&self.job) = job;
        Ok(())
    }

    /// Inputs count by their values, so a file may move, and cannot change unnoticed.
    fn describe(&self, session: &Session<'_>, prepared: &Prepared<'_>) -> Result<Json> {
        let (job, level, mut inputs) =
            (prepared.job, session.runtime.0.registry.level(), Map::new());
        for (input, view) in job.program.inputs().iter().zip(&*prepared.views) {
            let Some(view) = view else {
                inputs.insert(
                    input.name.clone(),
                    json!(prepared.numbers.get(&input.name).map(f64::to_string)),
                );
                continue;
            };
            let (files, selection, mut hasher) =
                (&OpenFiles::new(view.file_count()), &Selection::all(view.rows()), Hasher::new());
            let tensors = view
                .layout
                .segments
                .iter()
                .map(|it| json!([it.name, it.shape, view.dtypes[it.band].name()]));
            tensors.for_each(|tensor| hasher.update(tensor.to_string().as_bytes()));
            let mut piece = Buffer::default();
            for spool in view.sparse().iter().flat_map(|stored| &stored.spools) {
                for range in cut(0..spool.len(), PIECE_BYTES) {
                    spool.read_counted(
                        range.start,
                        piece.reuse((range.end - range.start) as usize),
                        &files.bytes_read,
                    )?;
                    hasher.update(&piece);
                }
            }
            for band in (0..view.layout.bands.len()).filter(|_| view.sparse().is_none()) {
                Reader { view, files, selection, level }.scan(
                    band,
                    PIECE_BYTES / 8,
                    |_, _, tile| {
                        let tile = tile.reshaped(1, tile.rows() * tile.columns()).unwrap_or(*tile);
                        (0..tile.rows()).for_each(|row| hasher.update(tile.row_bytes(row)));
                        session.go_on()
                    },
                )?;
            }
            self.bytes_read.fetch_add(files.bytes_read.load(Relaxed), Relaxed);
            inputs.insert(input.name.clone(), json!([view.rows(), hasher.finalize()]));
        }
        let parameters = job.program.parameters().iter().map(|parameter| {
            let (given, name) = (job.parameters.get(&parameter.name), parameter.name.clone());
            let patterns = given
                .and_then(crate::Param::patterns)
                .or(parameter.patterns.as_deref())
                .map(String::from);
            (
                name,
                json!(
                    patterns.or(given
                        .and_then(crate::Param::number)
                        .or(parameter.default)
                        .map(|value| value.to_string()))
                ),
            )
        });
        let program = crc32fast::hash(job.program.outline().as_bytes());
        Ok(
            json!({ "program": program, "parameters": parameters.collect::<Map<_, _>>(), "inputs": inputs }),
        )
    }

    /// Puts a saved state in place of `values`. Returns its iterations, and whether they were all.
    pub fn restore(
        &self,
        run: &mut Run<'_>,
        repeat: &Loop,
        (scope, form): (Scope, u32),
        values: &mut Vec<Option<Value>>,
    ) -> Result<Option<(u64, bool)>> {
        let path = self.path(scope);
        if !path.exists() {
            return Ok(None);
        }
        let (file, header, mut offset) = read(&path)?;
        let (Some(iterations), Some(is_last), true) =
            (header["iterations"].as_u64(), header["finished"].as_bool(), header["form"] == form)
        else {
            let cause = "other outputs, other dropped rows or another rewrite";
            run.warn(format!("{} was saved with {cause}, so its loop starts over", path.display()));
            return Ok(None);
        };
        let mut take = |into: &mut [u8]| {
            offset += into.len() as u64;
            file.read_exact_at(into, offset - into.len() as u64).map_err(Error::io(&path))
        };
        values.clear();
        for stored in &repeat.carries {
            if run.prepared.graph()[stored.node].kind == Kind::Scalar {
                let mut bytes = Buffer::zeroed(stored.bytes as usize);
                take(&mut bytes)?;
                values.push(Some(Value::Scalar(run.scalar(stored.node, bytes)?)));
                continue;
            }
            let (filling, mut piece) = (
                Filling::part(
                    run,
                    stored.node,
                    &Region::of(run, stored.node, None),
                    stored.properties.location,
                )?,
                Buffer::default(),
            );
            for range in cut(0..filling.bytes(), PIECE_BYTES) {
                take(piece.reuse((range.end - range.start) as usize))?;
                filling.write_bytes([(range.start, &piece[..])].into_iter())?;
            }
            values.push(Some(Value::Kept(filling.finish())));
        }
        let warnings = header["warnings"].as_array().into_iter().flatten().filter_map(Json::as_str);
        warnings.for_each(|warning| run.warn(warning.into()));
        Ok(Some((iterations, is_last)))
    }

    fn save(&self, iteration: &Iteration<'_>, state: &LoopState<'_>) -> Result<()> {
        let header = json!({
            "kind": KIND,
            "version": VERSION,
            "job": *lock(&self.job),
            "form": state.form,
            "iterations": iteration.index + 1,
            "finished": iteration.is_last,
            "warnings": state.warnings,
        });
        let (file, mut hasher, mut offset) =
            (PendingFile::create(&self.path(state.scope))?, Hasher::new(), 0);
        let mut append = |bytes: &[u8]| {
            hasher.update(bytes);
            offset += bytes.len() as u64;
            file.write(offset - bytes.len() as u64, bytes)
        };
        append(format!("{header}\n").as_bytes())?;
        let mut piece = Buffer::default();
        for value in state.values.iter().flatten() {
            match value {
                Value::Scalar(tensor) => append(tensor.bytes())?,
                Value::Kept(kept) => cut(0..kept.bytes(), PIECE_BYTES).try_for_each(|range| {
                    kept.read_bytes(range.start, piece.reuse((range.end - range.start) as usize))?;
                    append(&piece)
                })?,
            }
        }
        file.write(offset, &hasher.finalize().to_le_bytes())?;
        file.sync()?;
        file.commit()
    }
}

impl Interceptor for Saver<'_> {
    fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        let (Some(state), 0, now) = (iteration.state, iteration.depth, Instant::now()) else {
            return Ok(());
        };
        let every = self.save_every;
        if iteration.is_last
            || every.map_or(now >= *lock(&self.due), |every| {
                (iteration.index + 1).is_multiple_of(every)
            })
        {
            self.save(iteration, state)?;
            *lock(&self.due) = Instant::now() + LEAST_PAUSE.max(now.elapsed() * PAUSE_FACTOR);
        }
        Ok(())
    }
}

impl Run<'_> {
    /// A checksum of what a loop carries, for which rows.
    pub(super) fn form_of(&self, repeat: &Loop) -> u32 {
        let (prepared, graph) = (self.prepared, self.prepared.graph());
        let slots = repeat.carries.iter().filter(|_| self.saver.is_some()).map(|it| {
            let dtypes = prepared
                .bands(it.node)
                .into_iter()
                .map(|band| prepared.types.of(it.node, band).name());
            json!([graph[it.node].op, it.bytes, dtypes.collect_vec()])
        });
        let form = json!([slots.collect_vec(), graph.rewrite, prepared.rows.finite.len()]);
        crc32fast::hash(form.to_string().as_bytes())
    }
}

/// Checks a whole file. Returns it, its header, and where the values start.
fn read(path: &Path) -> Result<(File, Json, u64)> {
    let name = path.display();
    require!(path.is_file(), "{name}: this is not a regular file");
    let file = File::open(path).map_err(Error::io(path))?;
    let (mut line, len) = (Vec::new(), file.metadata().map_err(Error::io(path))?.len());
    BufReader::new((&file).take(MOST_HEADER_BYTES))
        .read_until(b'\n', &mut line)
        .map_err(Error::io(path))?;
    let header: Json = serde_json::from_slice(&line).unwrap_or_default();
    require!(header["kind"] == KIND, "{name}: the saved state is damaged: it has no header");
    require!(
        header["version"] == VERSION,
        "{name}: the saved state has version {}, and this aggplan reads {VERSION}",
        header["version"]
    );
    let (mut hasher, mut piece, mut checksum) = (Hasher::new(), Buffer::default(), [0; 4]);
    for range in cut(0..len - 4, PIECE_BYTES) {
        file.read_exact_at(piece.reuse((range.end - range.start) as usize), range.start)
            .map_err(Error::io(path))?;
        hasher.update(&piece);
    }
    file.read_exact_at(&mut checksum, len - 4).map_err(Error::io(path))?;
    require!(
        hasher.finalize().to_le_bytes() == checksum,
        "{name}: the saved state is damaged: its checksum is wrong"
    );
    Ok((file, header, line.len() as u64))
}

/// How the job of a saved state differs from this one.
fn difference(saved: &Json, job: &Json) -> Option<String> {
    let changed = |group: &str| {
        let mut entries = job[group].as_object().into_iter().flatten();
        entries.find(|&(name, value)| saved[group][name] != *value).map(|(name, _)| name.clone())
    };
    if saved["program"] != job["program"] {
        return Some("another program".into());
    }
    let parameter = changed("parameters").map(|name| {
        format!(
            "other parameters: `{name}` was {}",
            saved["parameters"][&name].as_str().unwrap_or("not given")
        )
    });
    parameter
        .or_else(|| changed("inputs").map(|name| format!("other inputs: `{name}` has changed")))
}
