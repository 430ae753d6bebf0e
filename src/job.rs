mod adapters;
mod precedents;
mod tokenizer;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

pub use adapters::{Adapters, Rank};
use aggplan_planner::{Binding, Bindings, Constraints};
pub use precedents::Precedents;
use tempfile::TempDir;
pub use tokenizer::Tokenizer;
pub(crate) use tokenizer::{TokenRule, TokenSource, TokenizerOptions};

use crate::{
    Advice, Constraint, DType, Integers, Missing, NonFinite, Param, PinnedPlan, Program, Recipe,
    Result, Sink, Source, StateFolder, Wording, runtime::Terms, sink::InputPaths, source::Content,
    table::ValueRules,
};

/// A program with its inputs, parameters, outputs and options. It borrows data for `'a`.
///
/// Names are checked when the job is optimized.
#[derive(Debug, Clone)]
#[must_use]
pub struct Job<'a> {
    pub(crate) program: Arc<Program>,
    pub(crate) inputs: BTreeMap<String, Source<'a>>,
    pub(crate) parameters: BTreeMap<String, Param>,
    pub(crate) outputs: Vec<(String, Sink)>,
    pub(crate) report: Option<PathBuf>,
    pub(crate) dtype: Option<DType>,
    pub(crate) non_finite: NonFinite,
    pub(crate) missing: Missing,
    pub(crate) is_reproducible: bool,
    pub(crate) constraints: Constraints,
    pub(crate) pinned: Option<PinnedPlan>,
    pub(crate) resume_dir: Option<PathBuf>,
    pub(crate) save_every: Option<u64>,
    pub(crate) include: Vec<String>,
    pub(crate) exclude: Vec<String>,
    pub(crate) mismatch: Mismatch,
    pub(crate) integers: Option<Integers>,
    pub(crate) keep_from: Option<PathBuf>,
    pub(crate) adapters: Option<Adapters>,
    pub(crate) rank: Option<Rank>,
    pub(crate) tokenizer: Option<TokenizerOptions>,
    /// As [`chat_template`](Self::chat_template) takes it.
    pub(crate) chat_template: Option<String>,
    pub(crate) folder_edits: crate::sink::FolderEdits,
    pub(crate) shard_bytes: Option<u64>,
    pub(crate) state: Option<StateFolder>,
    pub(crate) is_forced: bool,
    /// Whether each row was given its place on purpose, so that names out of order are no slip.
    pub(crate) is_order_deliberate: bool,
    /// A folder that some of its inputs are in, and that goes when the job does.
    pub(crate) temporary_inputs: Option<Arc<TempDir>>,
    /// What was chosen for the user while the job was put together.
    pub(crate) notices: Vec<String>,
    /// How its warnings spell an option, which is as the front end that made it does.
    pub(crate) wording: Wording,
    pub(crate) terms: Terms,
    pub(crate) precedents: Option<Precedents>,
}

/// What to do about checkpoints whose tensors differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// Fail, naming the tensors.
    #[default]
    Error,
    /// Take missing tensors and rows from the input `base`, cut surplus ones, and warn with their numbers.
    Base,
    /// Combine each tensor over the rows that have it, and take one that none has from the input `base`.
    /// A program that needs whole rows is refused.
    Skip,
}

impl<'a> Job<'a> {
    /// Starts a job of a program.
    pub fn new(program: Program) -> Self {
        Self {
            terms: Terms::of(program.name()),
            precedents: None,
            program: program.into(),
            inputs: BTreeMap::new(),
            parameters: BTreeMap::new(),
            outputs: Vec::new(),
            report: None,
            dtype: None,
            non_finite: NonFinite::default(),
            missing: Missing::default(),
            is_reproducible: false,
            constraints: Constraints::default(),
            pinned: None,
            resume_dir: None,
            save_every: None,
            include: Vec::new(),
            exclude: Vec::new(),
            mismatch: Mismatch::default(),
            integers: None,
            keep_from: None,
            adapters: None,
            rank: None,
            tokenizer: None,
            chat_template: None,
            folder_edits: Default::default(),
            shard_bytes: None,
            state: None,
            is_forced: false,
            is_order_deliberate: false,
            temporary_inputs: None,
            notices: Vec::new(),
            wording: Advice::to_string,
        }
    }

    /// Starts a job of a [`Recipe`].
    pub fn recipe(name: &str) -> Result<Self> {
        Recipe::named(name)?.program().map(Self::new)
    }

    /// Its program.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The name of the program's first stack.
    pub(crate) fn stack_name(&self) -> &str {
        &self.program.inputs()[self.program.first_stack()].name
    }

    /// Whether it asks for an output, by its name or by naming none.
    pub(crate) fn asks_for(&self, output: &str) -> bool {
        self.outputs.is_empty() || self.outputs.iter().any(|(name, _)| name == output)
    }

    /// What was given for an input.
    pub(crate) fn content(&self, input: &str) -> Option<&Content<'a>> {
        self.inputs.get(input).map(|source| &source.content)
    }

    /// Its parameters, and inputs with these contents, as far as no size is needed. No output is wanted.
    pub(crate) fn bindings_without_sizes<'c, 'j: 'c>(
        &self,
        contents: impl Iterator<Item = Option<&'c Content<'j>>>,
    ) -> Bindings {
        let binding = |content: Option<&Content<'_>>| match content {
            None => Binding::Absent,
            Some(Content::Number(number)) => Binding::Number(*number),
            Some(_) => Binding::Data,
        };
        let mut bindings = Bindings {
            inputs: contents.map(binding).collect(),
            outputs: vec![false; self.program.outputs().len()],
            ..Bindings::default()
        };
        for (position, declared) in self.program.parameters().iter().enumerate() {
            let given = self.parameters.get(&declared.name);
            // Until the rows and the tensors are known, one number stands for all of a list.
            bindings.parameters.push(given.and_then(|it| it.numbers().next()));
            if declared.is_list
                && let Some(list) = given.and_then(Param::list)
            {
                bindings.lists.insert(position, list.into());
            }
            if let Some(patterns) = given.and_then(Param::patterns) {
                bindings.patterns.insert(position, patterns.into());
            }
        }
        bindings
    }

    /// What was given for each of the program's inputs.
    pub(crate) fn contents(&self) -> impl Iterator<Item = Option<&Content<'a>>> {
        self.program.inputs().iter().map(|input| self.content(&input.name))
    }

    /// Whether an input is taken as an adapter, and not as its plain tensors.
    pub(crate) fn has_adapters(&self) -> bool {
        let has_factors = |source: &Source<'_>| match &source.content {
            Content::Tensors(tensors) => tensors.has_factors(),
            _ => false,
        };
        self.adapters != Some(Adapters::Factors) && self.inputs.values().any(has_factors)
    }

    /// What a reading of the first stack's table does about missing values, NaNs and infinities.
    pub(crate) fn value_rules(&self) -> ValueRules {
        ValueRules { missing: Some(self.missing), non_finite: self.non_finite }
    }

    /// The files and folders that its inputs are.
    pub(crate) fn input_paths(&self) -> InputPaths<'_> {
        let mut paths = InputPaths::default();
        for (name, source) in &self.inputs {
            if name == self.stack_name() {
                paths.rows = source.paths();
            } else {
                paths.others.extend(source.paths());
            }
            paths.table_folders.extend(source.table_folders().iter().map(|it| &**it));
        }
        paths.others.extend(self.keep_from.as_deref());
        paths
    }

    /// The same job with its changed files opened again, if any has changed.
    pub(crate) fn reopened(&self) -> Result<Option<Self>> {
        let mut job: Option<Self> = None;
        for (name, source) in &self.inputs {
            if let Some(source) = source.reopened().map_err(|error| error.with_input(name))? {
                let changed = job.get_or_insert_with(|| self.clone());
                changed.inputs.insert(name.clone(), source);
            }
        }
        Ok(job)
    }

    /// The same job of other inputs.
    pub(crate) fn with_inputs<'b>(&self, inputs: BTreeMap<String, Source<'b>>) -> Job<'b> {
        Job {
            program: self.program.clone(),
            inputs,
            parameters: self.parameters.clone(),
            outputs: self.outputs.clone(),
            report: self.report.clone(),
            dtype: self.dtype,
            non_finite: self.non_finite,
            missing: self.missing,
            is_reproducible: self.is_reproducible,
            constraints: self.constraints.clone(),
            pinned: self.pinned.clone(),
            resume_dir: self.resume_dir.clone(),
            save_every: self.save_every,
            include: self.include.clone(),
            exclude: self.exclude.clone(),
            mismatch: self.mismatch,
            integers: self.integers,
            keep_from: self.keep_from.clone(),
            adapters: self.adapters,
            rank: self.rank,
            tokenizer: self.tokenizer.clone(),
            chat_template: self.chat_template.clone(),
            folder_edits: self.folder_edits.clone(),
            shard_bytes: self.shard_bytes,
            state: self.state.clone(),
            is_forced: self.is_forced,
            is_order_deliberate: self.is_order_deliberate,
            temporary_inputs: self.temporary_inputs.clone(),
            notices: self.notices.clone(),
            wording: self.wording,
            terms: self.terms.clone(),
            precedents: self.precedents.clone(),
        }
    }

    /// Gives an input.
    pub fn input(mut self, name: &str, source: Source<'a>) -> Self {
        self.inputs.insert(name.into(), source);
        self
    }

    /// Gives a parameter.
    pub fn param(mut self, name: &str, value: impl Into<Param>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// Sends an output to a sink. Once this is called, only the named outputs are computed; until
    /// then, all are, into memory.
    pub fn output(mut self, name: &str, sink: Sink) -> Self {
        self.outputs.push((name.into(), sink));
        self
    }

    /// Writes the [`Report`](crate::Report) as JSON, together with the outputs.
    pub fn report_file(self, path: impl Into<PathBuf>) -> Self {
        Self { report: Some(path.into()), ..self }
    }

    /// Sets the dtype of the float results that do not ask for one.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Says what to do about a NaN or an infinity in an input.
    pub fn non_finite(self, non_finite: NonFinite) -> Self {
        Self { non_finite, ..self }
    }

    /// Says what to do about a missing value where a whole row is needed.
    pub fn missing(self, missing: Missing) -> Self {
        Self { missing, ..self }
    }

    /// Combines only the tensors that match a pattern of this or another call. A result takes the others
    /// from the input `base`, or else from the first row.
    pub fn include(mut self, patterns: &str) -> Self {
        self.include.push(patterns.into());
        self
    }

    /// Leaves the tensors that match out, as those that are not [included](Self::include) are.
    pub fn exclude(mut self, patterns: &str) -> Self {
        self.exclude.push(patterns.into());
        self
    }

    /// Says what to do about checkpoints whose tensors differ.
    pub fn mismatch(self, mismatch: Mismatch) -> Self {
        Self { mismatch, ..self }
    }

    /// Carries the integer tensors of checkpoints by this rule, whatever the program says.
    pub fn integers(self, rule: Integers) -> Self {
        Self { integers: Some(rule), ..self }
    }

    /// Takes the config, the other files and the tensors that are not combined from this model. A result
    /// has exactly its tensors, and combines those that every model has in the same shape.
    pub fn keep_from(self, model: impl Into<PathBuf>) -> Self {
        Self { keep_from: Some(model.into()), ..self }
    }

    /// Says what the factors of LoRA mean in inputs that have no `adapter_config.json`.
    pub fn adapters(self, meaning: Adapters) -> Self {
        Self { adapters: Some(meaning), ..self }
    }

    /// Writes each result as the best adapter of this rank. The [`Report`](crate::Report) says how much is lost.
    pub fn rank(self, rank: impl Into<Rank>) -> Self {
        Self { rank: Some(rank.into()), ..self }
    }

    /// Chooses the result's vocabulary. The rows of embeddings and heads are then matched by token.
    pub fn tokenizer(self, tokenizer: impl Into<Tokenizer>) -> Self {
        Self { tokenizer: Some(tokenizer.into().into()), ..self }
    }

    /// Gives an output folder a chat template: a text in Jinja, one of `alpaca`, `chatml`, `exaone`,
    /// `llama3` and `mistral`, or `auto` for the one that most models have.
    pub fn chat_template(self, template: &str) -> Self {
        Self { chat_template: Some(template.into()), ..self }
    }

    /// The most bytes of a file in a [`Sink::folder`]. The default is 5 GB. A larger tensor has a file of its own.
    pub fn shard_size(self, bytes: u64) -> Self {
        Self { shard_bytes: Some(bytes), ..self }
    }

    /// Makes each run a round: every output that has the name of an input is that input in the next one.
    pub fn state(self, state: StateFolder) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Allows what is otherwise refused as a likely mistake: an output that is a row of the first stack or
    /// is named like one, and a [`state`](Self::state) that a program of another name wrote.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// What the runtime's [`Status`](crate::Status) calls it. The default is its program's name.
    pub fn named(mut self, name: &str) -> Self {
        self.terms.job = name.into();
        self
    }

    /// Plans it within so many bytes of the runtime's budget.
    pub fn memory_cap(mut self, bytes: u64) -> Self {
        self.terms.most_bytes = bytes;
        self
    }

    /// Fails a run with [`Error::Timeout`](crate::Error::Timeout) if its memory is not free within this time.
    /// With [`Duration::ZERO`] it only tries.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.terms.longest_wait = Some(wait);
        self
    }

    /// Lets it keep the decisions of earlier jobs of its program, as the runs of a prepared plan do.
    #[doc(hidden)]
    pub fn following(self, precedents: Precedents) -> Self {
        Self { precedents: Some(precedents), ..self }
    }

    /// Narrows the search.
    pub fn constrain(mut self, constraint: Constraint) -> Self {
        self.constraints.set(constraint);
        self
    }

    /// Takes a pinned plan in place of a search. The job is refused if that plan is not valid for it.
    pub fn pinned(self, plan: PinnedPlan) -> Self {
        Self { pinned: Some(plan), ..self }
    }

    /// Saves the state of each outermost loop in a folder, and resumes from what is there. The state
    /// of another program, or of other inputs or parameters, is refused.
    pub fn resume_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { resume_dir: Some(folder.into()), ..self }
    }

    /// With a [`resume_dir`](Self::resume_dir), saves after every so many iterations. The default is
    /// as often as is cheap.
    pub fn save_every(self, iterations: u64) -> Self {
        Self { save_every: Some(iterations), ..self }
    }

    /// Forbids whatever could let resources change a bit of the result: a change of format, and
    /// an algebraic rewrite.
    pub fn reproducible(self) -> Self {
        Self { is_reproducible: true, ..self }
            .constrain(Constraint::Format(crate::BlockFormat::Dense))
            .constrain(Constraint::NoRewrite)
    }
}
