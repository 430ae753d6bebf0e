//! Saves the state of each outermost loop, and restores it.
//!
//! What comes before a loop is computed again.

mod file;
mod identity;

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, atomic::AtomicU64},
    time::{Duration, Instant},
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{Kind, Loop, Scope};
use serde_json::{Value as Json, json};

use super::{
    Run,
    combiner::cut,
    loops::{LoopState, Value},
    store::{Filling, Region},
};
use crate::{
    Error, Job, Program, Result,
    coordinator::{Interceptor, Iteration, Session},
    prepare::Prepared,
    runtime::lock,
    storage::InputFile,
};

const PIECE_BYTES: u64 = 64 << 10;
/// What saving and restoring hold at once.
pub(crate) const RESUME_BYTES: u64 = 3 * PIECE_BYTES;
/// Unless told how often to save, it waits this long, and this many times as long as a save takes.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 20;

pub(super) struct Saver<'s> {
    save_every: Option<u64>,
    folder: &'s Path,
    program: &'s Program,
    /// The program, the parameters and the inputs, to which the state belongs.
    job: Mutex<Json>,
    due: Mutex<Instant>,
    pub bytes_read: AtomicU64,
}

impl<'s> Saver<'s> {
    pub fn new(of: &'s Job<'_>) -> Option<Self> {
        let (job, bytes_read) = Default::default();
        let (folder, due) = (of.resume_dir.as_deref()?, Mutex::new(Instant::now() + LEAST_PAUSE));
        Some(Self { save_every: of.save_every, folder, program: &of.program, job, due, bytes_read })
    }

    fn path(&self, scope: Scope) -> PathBuf {
        self.folder.join(format!("loop-{scope}.state"))
    }

    /// Whether a state was saved by a program that this one corrects.
    fn is_outdated(&self, header: &Json) -> bool {
        let identity = header["job"]["program"].as_u64().and_then(|it| u32::try_from(it).ok());
        identity.is_some() && self.program.outdates(identity)
    }

    /// Refuses a folder that holds a damaged state, or one of another job. Returns a warning for each
    /// outdated state, which the run will replace.
    pub fn open(&self, session: &Session<'_>, prepared: &Prepared<'_>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        fs::create_dir_all(self.folder).map_err(Error::io(self.folder))?;
        let job = self.describe(session, prepared)?;
        for entry in fs::read_dir(self.folder).map_err(Error::io(self.folder))? {
            let path = entry.map_err(Error::io(self.folder))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !(name.starts_with("loop-") && name.ends_with(".state")) {
                continue;
            }
            let (_, header, _) = file::read(&path)?;
            if self.is_outdated(&header) {
                warnings.push(format!(
                    "{} was saved before `{}` was corrected, so its loop starts over",
                    path.display(),
                    self.program.name()
                ));
            } else {
                identity::check(&path, &header, &job)?;
            }
        }
        *lock(&self.job) = job;
        Ok(warnings)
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
        if !InputFile::exists(&path)? {
            return Ok(None);
        }
        let (file, header, mut offset) = file::read(&path)?;
        if self.is_outdated(&header) {
            return Ok(None);
        }
        // Another run may have the same folder.
        identity::check(&path, &header, &lock(&self.job))?;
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
            "job": *lock(&self.job),
            "form": state.form,
            "iterations": iteration.index + 1,
            "finished": iteration.is_last,
            "warnings": state.warnings,
        });
        let (mut file, mut piece) =
            (file::Writer::new(&self.path(state.scope), header)?, Buffer::default());
        for value in state.values.iter().flatten() {
            match value {
                Value::Scalar(tensor) => file.append(tensor.bytes())?,
                Value::Kept(kept) => cut(0..kept.bytes(), PIECE_BYTES).try_for_each(|range| {
                    kept.read_bytes(range.start, piece.reuse((range.end - range.start) as usize))?;
                    file.append(&piece)
                })?,
            }
        }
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
