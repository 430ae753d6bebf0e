//! Turns one stage into a job.

use itertools::Itertools;

use super::{
    assembly::Assembly,
    cast,
    models::{Addition, Model, Models},
    parameters::Parameters,
    stage::{ModelName, Stage, Token, TokenRow, Vocabulary},
    yaml::Document,
};
use crate::{
    Job, Param, Result, Source, Tokenizer,
    job::{TokenRule, TokenSource, TokenizerOptions},
    param::Value,
    source::{Content, Tensors},
    tensors::{EntryTables, Part},
};

pub(super) fn job(
    document: &Document,
    stage: &Stage,
    models: &mut Models<'_>,
) -> Result<Job<'static>> {
    for name in stage.merged_models() {
        models.open(name)?;
    }
    let models = &*models;
    let casts = cast::of_stage(document, stage)?;
    let first = casts[0].base.as_ref().unwrap_or(&casts[0].rows[0]);
    let template_name = stage.base.as_ref().unwrap_or(first.model);
    let template = models.get(template_name);
    check_is_described(document, stage, template_name, template)?;
    let assembly = Assembly { document, models, casts: &casts, template };

    let has_base = casts[0].base.is_some();
    let mut base = Vec::new();
    if has_base {
        base = assembly.row(|cast| cast.base.as_ref().expect("every slice has a base"))?;
    }
    let rows = (0..casts[0].rows.len()).map(|row| assembly.row(move |cast| &cast.rows[row]));
    let rows: Vec<_> = rows.try_collect()?;

    assembly.check_shapes(if has_base { &base } else { &rows[0] }, stage.tokenizer.is_some())?;

    let source = |parts: Vec<Part<'static>>| {
        let mut tables = EntryTables::default();
        let shared =
            |part: Part<'static>| Part { entries: tables.shared(part.entries.clone()), ..part };
        let parts = parts.into_iter().map(shared).collect();
        Source { content: Content::Tensors(Tensors { parts, ..template.tensors.clone() }) }
    };
    // Without a base among the inputs, the first row is the template.
    let parts = rows
        .iter()
        .enumerate()
        .map(|(at, row)| assembly.part(row, (at == 0 && !has_base).then_some(template)));
    let mut job = Job::recipe(stage.method.name)?.input("X", source(parts.collect()));
    if has_base {
        job = job.input("base", source(vec![assembly.part(&base, Some(template))]));
    }
    job.folder_edits.config = assembly.config_edits()?;

    let parameters = Parameters::new(document, stage, &casts, &base, &rows);
    let declared = job.program.parameters().to_vec();
    for key in stage.method.keys {
        if let Some(declared) = declared.iter().find(|it| Some(&*it.name) == key.parameter) {
            job = job.param(&declared.name, parameters.value(key, declared)?);
        }
    }
    for name in stage.method.switches {
        job = job.param(name, true);
    }
    if let Some(seed) = stage.seed.filter(|_| declared.iter().any(|it| it.name == "seed")) {
        job = job.param("seed", seed);
    }
    job.is_order_deliberate = true;
    job.dtype = stage.dtype;
    job.tokenizer = stage.tokenizer.as_ref().map(|vocabulary| tokenizer(vocabulary, models));
    job.chat_template.clone_from(&stage.chat_template);
    job.notices.push(document.placed(stage.line, summary(&job)));
    Ok(job)
}

/// The result has the template's config and tokenizer, so those must describe it.
fn check_is_described(
    document: &Document,
    stage: &Stage,
    name: &ModelName,
    template: &Model,
) -> Result<()> {
    let problem = match &template.addition {
        None => return Ok(()),
        Some(Addition::Tokens) if stage.tokenizer.is_some() => return Ok(()),
        Some(Addition::Tokens) => "adds tokens; give `tokenizer_source: union`".into(),
        Some(Addition::Tensor(tensor)) => format!(
            "has {tensor:?}, which the model's config does not describe; fold it into the model first"
        ),
    };
    Err(document.mistake(name.line, format!("the adapter of {} {problem}", name.text)))
}

/// The recipe and its parameters, as the command would take them.
fn summary(job: &Job<'_>) -> String {
    let shown = |(name, value): (&String, &Param)| match value.0 {
        Value::PerTensor(_) => format!("{name} by tensor"),
        _ => format!("{name}={value}"),
    };
    let recipe = format!("this is the recipe {}", job.program.name());
    match job.parameters.iter().map(shown).join(", ") {
        parameters if parameters.is_empty() => recipe,
        parameters => format!("{recipe}, with {parameters}"),
    }
}

fn tokenizer(vocabulary: &Vocabulary, models: &Models<'_>) -> TokenizerOptions {
    let rule = |token: &Token| TokenRule {
        token: token.text.clone(),
        force: token.is_forced,
        source: match &token.row {
            None => TokenSource::Usual,
            Some(TokenRow::Zero) => TokenSource::Zero,
            Some(TokenRow::Same(model)) => {
                TokenSource::Token { model: models.path(model), token: token.text.clone() }
            }
            Some(TokenRow::Text(model, text)) => {
                TokenSource::Token { model: models.path(model), token: text.clone() }
            }
            Some(TokenRow::Id(model, id)) => TokenSource::Id { model: models.path(model), id: *id },
        },
    };
    TokenizerOptions {
        source: match Tokenizer::from(&*vocabulary.source.text) {
            Tokenizer::Model(_) => Tokenizer::Model(models.path(&vocabulary.source)),
            other => other,
        },
        tokens: vocabulary.tokens.iter().map(rule).collect(),
        pad_to_multiple_of: vocabulary.pad_to_multiple_of,
    }
}
