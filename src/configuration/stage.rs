//! One merge of a configuration, as it is written.

use std::ops::Range;

use itertools::Itertools;

use super::{
    methods::{METHODS, Method},
    schedule::{Owner, Schedules},
    yaml::{Document, Fields, Line, Node, Reader, Value, advice},
};
use crate::{DType, Result, error::invalid};

const KEYS: [&str; 13] = [
    "merge_method",
    "base_model",
    "models",
    "slices",
    "modules",
    "parameters",
    "dtype",
    "out_dtype",
    "tokenizer",
    "tokenizer_source",
    "chat_template",
    "name",
    "random_seed",
];

#[derive(Debug)]
pub(super) struct Stage {
    /// By which another stage takes its result as a model.
    pub name: Option<String>,
    pub line: Line,
    pub method: &'static Method,
    pub base: Option<ModelName>,
    /// Without `modules`, one that has no name.
    pub modules: Vec<Module>,
    pub parameters: Schedules,
    pub dtype: Option<DType>,
    pub seed: Option<usize>,
    pub tokenizer: Option<Vocabulary>,
    pub chat_template: Option<String>,
}

#[derive(Debug)]
pub(super) struct Module {
    pub name: Option<String>,
    pub line: Line,
    pub parameters: Schedules,
    /// `models` are one slice.
    pub slices: Vec<Slice>,
}

#[derive(Debug)]
pub(super) struct Slice {
    pub line: Line,
    pub base: Option<ModelName>,
    pub parameters: Schedules,
    pub sources: Vec<SliceSource>,
}

#[derive(Debug)]
pub(super) struct SliceSource {
    pub model: ModelName,
    /// Without them it has all layers.
    pub layers: Option<Range<usize>>,
    pub parameters: Schedules,
}

/// A path, a name on the Hub, or the name of a stage.
#[derive(Debug, Clone)]
pub(super) struct ModelName {
    pub text: String,
    pub line: Line,
}

/// The keys `tokenizer` and `tokenizer_source`.
#[derive(Debug)]
pub(super) struct Vocabulary {
    /// `base`, `union` or a model.
    pub source: ModelName,
    pub tokens: Vec<Token>,
    pub pad_to_multiple_of: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Token {
    pub text: String,
    pub row: Option<TokenRow>,
    pub is_forced: bool,
}

/// Where the embedding of a token comes from.
#[derive(Debug)]
pub(super) enum TokenRow {
    Same(ModelName),
    Text(ModelName, String),
    Id(ModelName, usize),
    Zero,
}

/// The stages that the result needs, each after those that it reads.
pub(super) fn in_order(document: &Document, warnings: &mut Vec<String>) -> Result<Vec<Stage>> {
    let reader = &mut Reader { document, warnings };
    let roots = document.roots.iter().filter(|root| !matches!(root.value, Value::Null));
    let mut unused: Vec<_> = roots.map(|root| Stage::read(reader, root)).try_collect()?;
    if let Some(twice) = unused.iter().duplicates_by(|stage| &stage.name).next() {
        return Err(reader.mistake(
            twice.line,
            match &twice.name {
                Some(name) => format!("two stages are named {name:?}"),
                None => "every stage but the final one needs a `name`".into(),
            },
        ));
    }
    let unnamed = unused.iter().position(|stage| stage.name.is_none());
    let last = unnamed.or(unused.len().checked_sub(1));
    let last = last.ok_or_else(|| invalid!("{}: it is empty", document.path.display()))?;
    let mut ordered = Vec::new();
    add_with_sources(reader, unused.remove(last), &mut unused, &mut Vec::new(), &mut ordered)?;
    for stage in unused {
        reader.warn(stage.line, "the result does not need this stage, so it is not run");
    }
    Ok(ordered)
}

/// `waiting` has the names of the stages that need this one.
fn add_with_sources(
    reader: &Reader<'_>,
    stage: Stage,
    unused: &mut Vec<Stage>,
    waiting: &mut Vec<Option<String>>,
    ordered: &mut Vec<Stage>,
) -> Result<()> {
    for model in stage.models() {
        let name = Some(model.text.clone());
        if waiting.contains(&name) {
            let problem = format!("the stage {:?} needs its own result", model.text);
            return Err(reader.mistake(model.line, problem));
        }
        if let Some(at) = unused.iter().position(|other| other.name == name) {
            waiting.push(stage.name.clone());
            add_with_sources(reader, unused.remove(at), unused, waiting, ordered)?;
            waiting.pop();
        }
    }
    ordered.push(stage);
    Ok(())
}

impl Stage {
    fn read(reader: &mut Reader<'_>, root: &Node) -> Result<Self> {
        let fields = reader.fields(root, "a configuration", &KEYS)?;
        let method = method(reader, reader.required(fields, "merge_method")?)?;
        let modules = match fields.get("modules") {
            Some(_) if fields.get("models").or(fields.get("slices")).is_some() => {
                return Err(
                    reader.mistake(root.line, "give only one of `models`, `slices` and `modules`")
                );
            }
            Some(node) => modules(reader, node, method)?,
            None => {
                let slices = slices(reader, fields, method)?;
                vec![Module {
                    name: None,
                    line: root.line,
                    parameters: Schedules::default(),
                    slices,
                }]
            }
        };
        let dtype = |key| fields.get(key).map(|node| dtype(reader, node)).transpose();
        let text =
            |key| fields.get(key).map(|node| reader.text(node, &format!("`{key}`"))).transpose();
        Ok(Self {
            name: text("name")?,
            line: root.line,
            method,
            base: base(reader, fields)?,
            modules,
            dtype: dtype("out_dtype")?.or(dtype("dtype")?),
            chat_template: text("chat_template")?,
            seed: fields
                .get("random_seed")
                .map(|it| reader.count(it, "`random_seed`"))
                .transpose()?,
            tokenizer: vocabulary(reader, fields)?,
            parameters: Schedules::read(reader, fields.get("parameters"), method, Owner::Several)?,
        })
    }

    /// The models that it merges, the base first.
    pub fn merged_models(&self) -> impl Iterator<Item = &ModelName> {
        let slices = self.modules.iter().flat_map(|module| &module.slices);
        let of_slices = slices
            .flat_map(|slice| slice.base.iter().chain(slice.sources.iter().map(|it| &it.model)));
        self.base.iter().chain(of_slices)
    }

    /// Those, and any that its tokenizer names.
    fn models(&self) -> impl Iterator<Item = &ModelName> {
        let tokens = self.tokenizer.iter().flat_map(|tokenizer| &tokenizer.tokens);
        let of_tokens = tokens.filter_map(|token| match token.row.as_ref()? {
            TokenRow::Same(model) | TokenRow::Text(model, _) | TokenRow::Id(model, _) => {
                Some(model)
            }
            TokenRow::Zero => None,
        });
        self.merged_models().chain(self.tokenizer.iter().map(|it| &it.source)).chain(of_tokens)
    }
}

fn method(reader: &Reader<'_>, node: &Node) -> Result<&'static Method> {
    let name = reader.text(node, "`merge_method`")?.to_lowercase().replace('-', "_");
    METHODS.iter().find(|method| method.name == name).ok_or_else(|| {
        let names = || METHODS.iter().map(|method| method.name);
        let mut advice = advice(&name, names());
        if advice.is_empty() {
            advice = format!("; use one of {}", names().join(", "));
        }
        reader.mistake(node.line, format!("there is no merge method `{name}`{advice}"))
    })
}

fn dtype(reader: &Reader<'_>, node: &Node) -> Result<DType> {
    let name = reader.text(node, "a dtype")?.to_lowercase();
    match name.trim_start_matches("torch.") {
        "bfloat16" | "bf16" => Ok(DType::BF16),
        "float16" | "fp16" | "f16" | "half" => Ok(DType::F16),
        "float32" | "fp32" | "f32" | "float" => Ok(DType::F32),
        "float64" | "f64" | "double" => Ok(DType::F64),
        _ => {
            let problem =
                format!("`{name}` is no dtype; use bfloat16, float16, float32 or float64");
            Err(reader.mistake(node.line, problem))
        }
    }
}

fn base(reader: &Reader<'_>, fields: Fields<'_>) -> Result<Option<ModelName>> {
    fields.get("base_model").map(|node| model(reader, node)).transpose()
}

/// A name, or the long form that mergekit writes: `model`, which is a name or its `path` and `revision`.
fn model(reader: &Reader<'_>, node: &Node) -> Result<ModelName> {
    let Value::Map(_) = node.value else {
        return Ok(ModelName { text: reader.text(node, "a model")?, line: node.line });
    };
    let fields = reader.map(node, "a model")?;
    let mut name =
        model(reader, fields.get("path").map_or_else(|| reader.required(fields, "model"), Ok)?)?;
    if let Some(revision) = fields.get("revision") {
        name.text = format!("{}@{}", name.text, reader.text(revision, "`revision`")?);
    }
    if let Some(adapter) = fields.get("lora") {
        name.text = format!("{}+{}", name.text, model(reader, adapter)?.text);
    }
    Ok(name)
}

fn modules(reader: &mut Reader<'_>, node: &Node, method: &Method) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    for field in reader.map(node, "`modules`")?.all {
        let fields = reader.fields(&field.node, "a module", &["models", "slices", "parameters"])?;
        modules.push(Module {
            name: Some(field.key.clone()),
            line: field.line,
            parameters: Schedules::read(reader, fields.get("parameters"), method, Owner::Several)?,
            slices: slices(reader, fields, method)?,
        });
    }
    if modules.is_empty() {
        return Err(reader.mistake(node.line, "`modules` is empty"));
    }
    Ok(modules)
}

fn slices(reader: &mut Reader<'_>, fields: Fields<'_>, method: &Method) -> Result<Vec<Slice>> {
    // As in mergekit, an empty list is one that is not given.
    let is_given = |node: &&Node| !matches!(&node.value, Value::List(items) if items.is_empty());
    match (fields.get("models").filter(is_given), fields.get("slices").filter(is_given)) {
        (Some(models), None) => {
            let items = reader.list(models, "`models`")?;
            let sources = items.iter().map(|it| source(reader, it, method, false)).try_collect()?;
            Ok(vec![Slice {
                line: models.line,
                base: None,
                parameters: Schedules::default(),
                sources,
            }])
        }
        (None, Some(slices)) => {
            reader.list(slices, "`slices`")?.iter().map(|it| slice(reader, it, method)).collect()
        }
        _ => Err(reader.mistake(fields.line, "give either `models` or `slices`")),
    }
}

fn slice(reader: &mut Reader<'_>, node: &Node, method: &Method) -> Result<Slice> {
    let fields = reader.fields(node, "a slice", &["sources", "base_model", "parameters"])?;
    let items = reader.list(reader.required(fields, "sources")?, "`sources`")?;
    let sources: Vec<_> = items.iter().map(|it| source(reader, it, method, true)).try_collect()?;
    let lengths = sources.iter().flat_map(|source| &source.layers).map(Range::len);
    if let Some((one, other)) = lengths.dedup().next_tuple() {
        let problem = format!("the sources of a slice need as many layers, not {one} and {other}");
        return Err(reader.mistake(node.line, problem));
    }
    Ok(Slice {
        line: node.line,
        base: base(reader, fields)?,
        parameters: Schedules::read(reader, fields.get("parameters"), method, Owner::Several)?,
        sources,
    })
}

fn source(
    reader: &mut Reader<'_>,
    node: &Node,
    method: &Method,
    has_layers: bool,
) -> Result<SliceSource> {
    if let (Value::Text(_), false) = (&node.value, has_layers) {
        return Ok(SliceSource {
            model: model(reader, node)?,
            layers: None,
            parameters: Schedules::default(),
        });
    }
    let fields = if has_layers {
        reader.fields(node, "a source", &["model", "layer_range", "parameters"])?
    } else {
        reader.fields(node, "an item of `models`", &["model", "parameters"])?
    };
    let layers = has_layers.then(|| layers(reader, reader.required(fields, "layer_range")?));
    Ok(SliceSource {
        model: model(reader, reader.required(fields, "model")?)?,
        layers: layers.transpose()?,
        parameters: Schedules::read(reader, fields.get("parameters"), method, Owner::Model)?,
    })
}

fn layers(reader: &Reader<'_>, node: &Node) -> Result<Range<usize>> {
    let mistake = || {
        reader.mistake(
            node.line,
            "`layer_range` is the first layer and the one after the last, such as [0, 32]",
        )
    };
    let Value::List(ends) = &node.value else { return Err(mistake()) };
    let [start, end] = &ends[..] else { return Err(mistake()) };
    let layers = reader.count(start, "a layer")?..reader.count(end, "a layer")?;
    if layers.start > layers.end { Err(mistake()) } else { Ok(layers) }
}

fn vocabulary(reader: &mut Reader<'_>, stage: Fields<'_>) -> Result<Option<Vocabulary>> {
    let node = match (stage.get("tokenizer_source"), stage.get("tokenizer")) {
        (None, None) => return Ok(None),
        (Some(source), None) => {
            let source = model(reader, source)?;
            return Ok(Some(Vocabulary { source, tokens: Vec::new(), pad_to_multiple_of: None }));
        }
        (None, Some(node)) => node,
        (Some(_), Some(node)) => {
            return Err(reader.mistake(node.line, "give either `tokenizer` or `tokenizer_source`"));
        }
    };
    let fields = reader.fields(node, "`tokenizer`", &["source", "tokens", "pad_to_multiple_of"])?;
    let mut tokens = Vec::new();
    if let Some(node) = fields.get("tokens") {
        for field in reader.map(node, "`tokens`")?.all {
            tokens.push(token(reader, &field.key, &field.node)?);
        }
    }
    let padding =
        fields.get("pad_to_multiple_of").map(|it| reader.count(it, "`pad_to_multiple_of`"));
    Ok(Some(Vocabulary {
        source: match fields.get("source") {
            Some(source) => model(reader, source)?,
            None => ModelName { text: "union".into(), line: node.line },
        },
        tokens,
        pad_to_multiple_of: padding.transpose()?.filter(|&multiple| multiple > 0),
    }))
}

fn token(reader: &mut Reader<'_>, text: &str, node: &Node) -> Result<Token> {
    if let Value::Null = node.value {
        return Ok(Token { text: text.into(), row: None, is_forced: false });
    }
    let fields = reader.fields(node, "a token", &["source", "force"])?;
    let is_forced = match fields.get("force") {
        Some(node) => node
            .truth()
            .ok_or_else(|| reader.mistake(node.line, "`force` must be true or false"))?,
        None => false,
    };
    let row = fields.get("source").map(|source| token_row(reader, source)).transpose()?;
    Ok(Token { text: text.into(), row, is_forced })
}

fn token_row(reader: &Reader<'_>, node: &Node) -> Result<TokenRow> {
    let fields = reader.map(node, "a source").ok();
    let Some((fields, kind)) = fields.and_then(|fields| Some((fields, fields.get("kind")?))) else {
        return Ok(TokenRow::Same(model(reader, node)?));
    };
    match &*reader.text(kind, "`kind`")? {
        "zero" => return Ok(TokenRow::Zero),
        "model_token" => {}
        _ => return Err(reader.mistake(kind.line, "`kind` must be model_token or zero")),
    }
    let model = model(reader, reader.required(fields, "model")?)?;
    match (fields.get("token"), fields.get("token_id")) {
        (Some(text), None) => Ok(TokenRow::Text(model, reader.text(text, "`token`")?)),
        (None, Some(id)) => Ok(TokenRow::Id(model, reader.count(id, "`token_id`")?)),
        _ => Err(reader.mistake(node.line, "give either `token` or `token_id`")),
    }
}
