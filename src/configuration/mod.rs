//! Configurations of mergekit. Each stage becomes an ordinary job of the recipe that has its method's name.
//!
//! ```text
//! yaml --> stage (what is written) --> cast (who is the base, and who a row)
//!                                        --> assembly (each tensor's source) --> parameters --> Job
//! ```

mod architecture;
mod assembly;
mod card;
mod cast;
mod layer_kinds;
mod methods;
mod models;
mod parameters;
mod schedule;
mod stage;
mod translation;
mod yaml;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

#[cfg(feature = "command")]
pub(crate) use card::record_replaced;
use models::Models;
use stage::Stage;
use yaml::Document;

use crate::{Error, Job, Plan, Program, Recipe, Result, Runtime, Sink, Source};

/// A merge as mergekit's YAML describes it.
#[derive(Debug)]
pub struct Configuration {
    document: Document,
    /// Those that the result needs, each after those that it reads. The last gives the result.
    stages: Vec<Stage>,
    warnings: Vec<String>,
}

/// What became of the plan of an earlier stage.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StagePlan {
    Ran,
    /// Later stages are then planned on a model that has the tensors of its result, and must not be run either.
    #[cfg(feature = "command")]
    OnlyShown,
}

impl Configuration {
    /// Whether a file's extension is that of a configuration.
    pub fn is_named_by(path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        extension.eq_ignore_ascii_case("yml") || extension.eq_ignore_ascii_case("yaml")
    }

    /// Reads one, and finds the mistakes that need no model.
    pub fn read(path: impl Into<PathBuf>) -> Result<Self> {
        let document = Document::read(path.into())?;
        let mut warnings = Vec::new();
        let stages = stage::in_order(&document, &mut warnings)?;
        Ok(Self { document, stages, warnings })
    }

    /// A line for each key that has no effect.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The program of its last stage.
    pub fn program(&self) -> Result<Program> {
        Recipe::named(self.stages[self.stages.len() - 1].method.name)?.program()
    }

    /// The job of its last stage, which has no output yet. Any earlier stages are run now, into the
    /// runtime's folder for temporary files. Their results last as long as the job.
    pub fn job(&self, runtime: &Runtime) -> Result<Job<'static>> {
        self.job_after(runtime, &mut |plan| plan.run().map(|_| StagePlan::Ran))
    }

    pub(crate) fn job_after(
        &self,
        runtime: &Runtime,
        carry_out: &mut dyn FnMut(&Plan<'_>) -> Result<StagePlan>,
    ) -> Result<Job<'static>> {
        let (last, earlier) = self.stages.split_last().expect("a configuration has a stage");
        let mut models = Models::new(&self.document, runtime);
        let mut folder = None;
        if !earlier.is_empty() {
            let place = &runtime.0.temp_dir;
            let made = tempfile::Builder::new().prefix("aggplan-stages-").tempdir_in(place);
            folder = Some(Arc::new(made.map_err(Error::io(place))?));
        }
        for (number, stage) in earlier.iter().enumerate() {
            let path = folder.as_ref().expect("it was made above").path().join(number.to_string());
            let job = translation::job(&self.document, stage, &mut models)?;
            let job = job.output("result", Sink::folder(&path));
            let result = match carry_out(&runtime.optimize(&job)?)? {
                StagePlan::Ran => Source::file(&path)?,
                #[cfg(feature = "command")]
                StagePlan::OnlyShown => job.inputs.get("base").unwrap_or(&job.inputs["X"]).clone(),
            };
            models.add(stage.name.as_deref().unwrap_or_default(), &result)?;
        }
        let mut job = translation::job(&self.document, last, &mut models)?;
        job.folder_edits.files.extend(card::files(&self.document, &self.stages));
        job.temporary_inputs = folder;
        Ok(job)
    }
}
