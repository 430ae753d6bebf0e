//! YAML as a tree whose nodes know their lines.

use std::{fmt, path::PathBuf};

use aggplan_planner::suggestion;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::{Error, Result, error::invalid, storage::read_text};

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Document {
    pub path: PathBuf,
    pub text: String,
    /// One for each part between lines of `---`.
    pub roots: Vec<Node>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub line: Line,
    pub value: Value,
}

/// Counted from 1.
#[derive(Debug, Clone, Copy)]
pub(super) struct Line(u64);

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Truth(bool),
    Number(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Field>),
}

#[derive(Debug)]
pub(super) struct Field {
    pub key: String,
    pub line: Line,
    pub node: Node,
}

impl Document {
    pub fn read(path: PathBuf) -> Result<Self> {
        // What is copied from a model card may bring its fence along, and spaces that do not break.
        let copied = read_text(&path, MOST_BYTES)?.replace('\u{a0}', " ");
        let lines = copied.trim_start_matches('\u{feff}').lines();
        let text: String = lines
            .flat_map(|line| [if line.starts_with("```") { "" } else { line }, "\n"])
            .collect();
        let options = serde_saphyr::options! {
            strict_booleans: true,
            // One anchor may serve every slice. The limit on what aliases expand to still holds.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
            duplicate_keys: DuplicateKeyPolicy::LastWins,
        };
        let roots = serde_saphyr::from_multiple_with_options(&text, options).map_err(|cause| {
            let line = cause.location().map_or(1, |location| location.line());
            invalid!("{}:{line}: this is not YAML: {}", path.display(), cause.without_snippet())
        })?;
        Ok(Self { path, text, roots })
    }

    /// A message after its file and line.
    pub fn placed(&self, Line(line): Line, message: impl fmt::Display) -> String {
        format!("{}:{line}: {message}", self.path.display())
    }

    pub fn mistake(&self, line: Line, message: impl fmt::Display) -> Error {
        Error::invalid(self.placed(line, message))
    }
}

/// Takes values of the wanted kinds out of a document, and collects the warnings.
pub(super) struct Reader<'r> {
    pub document: &'r Document,
    pub warnings: &'r mut Vec<String>,
}

/// The fields of a map. One without a value counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Fields<'n> {
    pub line: Line,
    pub all: &'n [Field],
}

impl<'n> Fields<'n> {
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        let field = self.all.iter().rfind(|field| field.key == key)?;
        Some(&field.node).filter(|node| !matches!(node.value, Value::Null))
    }
}

impl Reader<'_> {
    pub fn mistake(&self, line: Line, message: impl fmt::Display) -> Error {
        self.document.mistake(line, message)
    }

    pub fn warn(&mut self, line: Line, message: impl fmt::Display) {
        self.warnings.push(self.document.placed(line, message));
    }

    /// `what` is what a message calls the node.
    pub fn map<'n>(&self, node: &'n Node, what: &str) -> Result<Fields<'n>> {
        match &node.value {
            Value::Map(all) => Ok(Fields { line: node.line, all }),
            _ => Err(self.mistake(node.line, format!("{what} must be lines of `key: value`"))),
        }
    }

    /// The same, with a warning for each key that is not `known`.
    pub fn fields<'n>(&mut self, node: &'n Node, what: &str, known: &[&str]) -> Result<Fields<'n>> {
        let fields = self.map(node, what)?;
        for field in fields.all.iter().filter(|field| !known.contains(&&*field.key)) {
            let advice = advice(&field.key, known.iter().copied());
            self.warn(
                field.line,
                format!("`{}` is no key of {what}, and is ignored{advice}", field.key),
            );
        }
        Ok(fields)
    }

    pub fn required<'n>(&self, fields: Fields<'n>, key: &str) -> Result<&'n Node> {
        fields.get(key).ok_or_else(|| self.mistake(fields.line, format!("`{key}` is missing")))
    }

    pub fn list<'n>(&self, node: &'n Node, what: &str) -> Result<&'n [Node]> {
        match &node.value {
            Value::List(items) if !items.is_empty() => Ok(items),
            _ => Err(self.mistake(node.line, format!("{what} must be a list of one item or more"))),
        }
    }

    pub fn text(&self, node: &Node, what: &str) -> Result<String> {
        match &node.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(self.mistake(node.line, format!("{what} must be text"))),
        }
    }

    pub fn count(&self, node: &Node, what: &str) -> Result<usize> {
        match node.number() {
            Some(number @ 0.0..=1e9) if number.fract() == 0.0 => Ok(number as usize),
            _ => Err(self.mistake(node.line, format!("{what} must be a whole number, 0 or more"))),
        }
    }
}

/// The end of a message about a name that is none of the `known` ones.
pub(super) fn advice<'k>(name: &str, known: impl Iterator<Item = &'k str>) -> String {
    suggestion(name, known).map(|likely| format!("; did you mean `{likely}`?")).unwrap_or_default()
}

impl Node {
    /// It may be in quotes, as `1e-5` must be for some readers of YAML.
    pub fn number(&self) -> Option<f64> {
        let number = match &self.value {
            &Value::Number(number) => number,
            Value::Text(text) => text.trim().parse().ok()?,
            _ => return None,
        };
        number.is_finite().then_some(number)
    }

    /// With the spellings of YAML 1.1, which mergekit reads.
    pub fn truth(&self) -> Option<bool> {
        match &self.value {
            &Value::Truth(truth) => Some(truth),
            Value::Text(text) => match &*text.to_lowercase() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            },
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { line: Line(referenced.line()), value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Truth(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            fields.push(Field { line: Line(key.referenced.line()), key: key.value, node });
        }
        Ok(Value::Map(fields))
    }
}
