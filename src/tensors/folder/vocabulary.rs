//! The token that each id stands for, from the files of a tokenizer.

use std::{
    collections::BTreeMap,
    fmt,
    io::{BufRead, BufReader, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::{
    ADDED_TOKENS, Contents, TOKENIZER, TOKENIZER_CONFIG, names_in, tokenizer::holds_tokens,
};
use crate::{
    Error, Result,
    error::{invalid, require},
    storage::{InputFile, are_same_files},
};

/// Twice the largest vocabularies. Later ids are not kept.
const MOST_TOKENS: usize = 1 << 21;
const MOST_SENTENCEPIECE_BYTES: u64 = 16 << 20;
/// A tokenizer takes its tokens from the first of these that it has.
const MAIN_FILES: [&str; 3] = [TOKENIZER, "vocab.json", "vocab.txt"];
/// The SentencePiece file whose ids are the model's. Tokenizers with other such files shift or extend them.
const PLAIN_SENTENCEPIECE: &str = "tokenizer.model";
/// These add tokens, or give ids another meaning.
const ADDING_FILES: [&str; 2] = [ADDED_TOKENS, TOKENIZER_CONFIG];

/// The files that give one range of ids its meaning.
pub(crate) struct Vocabulary {
    /// The subfolder that has them, as a component's prefix is written.
    pub prefix: String,
    /// The name of a file that numbers its tokens in its own way, or nothing for the tokenizer's ids.
    pub own_file: String,
    pub files: Vec<PathBuf>,
}

/// Tokens by id, in one text, since a string for each would take several times the memory.
#[derive(Default)]
pub(crate) struct Tokens {
    text: String,
    places: Vec<Range<u32>>,
    /// The tokens that are found in a text before it is split.
    added: BTreeMap<usize, Matching>,
    /// Whether a token was past the limit, and is not kept.
    is_cut: bool,
}

/// How an added token is found in a text.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Matching {
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub normalized: Option<bool>,
    pub special: bool,
}

impl Tokens {
    /// The first id past all that it has.
    pub fn end(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, id: usize) -> Option<&str> {
        let place = self.places.get(id).filter(|place| !place.is_empty())?;
        Some(&self.text[place.start as usize..place.end as usize])
    }

    pub fn set(&mut self, id: usize, token: &str) {
        let start = self.text.len();
        match u32::try_from(start + token.len()) {
            Ok(end) if id < MOST_TOKENS => {
                self.places.resize(self.end().max(id + 1), 0..0);
                self.places[id] = start as u32..end;
                self.text += token;
            }
            _ => self.is_cut = true,
        }
    }

    pub fn added(&self) -> &BTreeMap<usize, Matching> {
        &self.added
    }

    pub fn set_added(&mut self, id: usize, token: &str, matching: Matching) {
        self.set(id, token);
        self.added.insert(id, matching);
    }

    pub fn check_complete(&self) -> Result<()> {
        require!(!self.is_cut, "the vocabulary is over the limit of 2,097,152 tokens");
        Ok(())
    }

    fn add(&mut self, more: Self) {
        if self.places.is_empty() && !self.is_cut {
            *self = more;
            return;
        }
        for id in 0..more.end() {
            if let Some(token) = more.get(id) {
                self.set(id, token);
            }
        }
        self.added.extend(more.added);
        self.is_cut |= more.is_cut;
    }

    /// Adds the tokens of a file that does not say how they are found.
    fn add_plain(&mut self, more: Self) {
        for id in (0..more.end()).filter(|&id| more.get(id).is_some()) {
            self.added.entry(id).or_default();
        }
        let added = std::mem::take(&mut self.added);
        self.add(more);
        self.added = added;
    }
}

/// An object of tokens and their ids, or a list of tokens and their scores in the order of the ids.
impl<'de> Deserialize<'de> for Tokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Tokens {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((token, id)) = object.next_entry::<String, usize>()? {
            self.set(id, &token);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((token, _)) = list.next_element::<(String, IgnoredAny)>()? {
            self.set(self.end(), &token);
        }
        Ok(self)
    }
}

/// What `tokenizer.json` and `tokenizer_config.json` say of tokens.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokenizer {
    model: Model,
    added_tokens: Vec<AddedToken>,
    added_tokens_decoder: BTreeMap<usize, AddedToken>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model {
    vocab: Tokens,
}

#[derive(Deserialize)]
struct AddedToken {
    #[serde(default)]
    id: usize,
    content: String,
    #[serde(flatten)]
    matching: Matching,
}

fn is_sentencepiece(name: &str) -> bool {
    name.ends_with(".model") || name.ends_with(".spm")
}

impl Vocabulary {
    pub fn all_in(root: &Path, contents: &Contents) -> Vec<Self> {
        let mut by_folder = BTreeMap::<&str, Vec<&str>>::new();
        for path in &contents.files {
            let (prefix, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            by_folder.entry(prefix).or_default().push(name);
        }
        let mut all = Vec::new();
        for (prefix, names) in by_folder {
            let of = |own_file: &str, names: &[&str]| Self {
                prefix: prefix.into(),
                own_file: own_file.into(),
                files: names.iter().map(|name| root.join(prefix).join(name)).collect(),
            };
            let main = MAIN_FILES.into_iter().find(|name| names.contains(name));
            let adding = ADDING_FILES.into_iter().filter(|name| names.contains(name));
            let files: Vec<_> = main.into_iter().chain(adding).collect();
            if !files.is_empty() {
                all.push(of("", &files));
            }
            for name in names.into_iter().filter(|name| !MAIN_FILES.contains(name)) {
                if is_sentencepiece(name) || name.contains("vocab") && name.ends_with(".json") {
                    all.push(of(name, &[name]));
                }
            }
        }
        all
    }

    /// That of the tokenizer in a model's own folder, if it has one.
    pub fn of_model(root: &Path) -> Result<Option<Self>> {
        let names = names_in(root)?;
        let is_there = |name: &&str| names.iter().any(|it| it == name);
        let Some(main) = MAIN_FILES.into_iter().chain([PLAIN_SENTENCEPIECE]).find(is_there) else {
            let Some(other) = names.iter().find(|name| holds_tokens(name)) else { return Ok(None) };
            return Err(invalid!(
                "{}: {other} does not tell the ids of the tokens; load the tokenizer with transformers, and call save_pretrained for a {TOKENIZER}",
                root.display()
            ));
        };
        let adding = ADDING_FILES.into_iter().filter(is_there);
        let files = [main].into_iter().chain(adding).map(|name| root.join(name)).collect();
        Ok(Some(Self { prefix: String::new(), own_file: String::new(), files }))
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        let mut pairs = self.files.iter().zip(&other.files);
        self.files.len() == other.files.len()
            && pairs.all(|(one, other)| are_same_files(one, other).unwrap_or(false))
    }

    /// Like [`tokens`](Self::tokens), but refuses a vocabulary that is empty or over the limit.
    pub fn all_tokens(&self) -> Result<Tokens> {
        let tokens = self.tokens()?;
        let path = self.files[0].display().to_string();
        tokens.check_complete().map_err(|error| error.within(&*path))?;
        require!(tokens.end() > 0, "{path}: it has no tokens");
        Ok(tokens)
    }

    pub fn tokens(&self) -> Result<Tokens> {
        let mut tokens = Tokens::default();
        for path in &self.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (_, handle) = InputFile::open(path)?;
            let file = BufReader::new(handle);
            match &*name {
                TOKENIZER | TOKENIZER_CONFIG => tokens.add(of_tokenizer(json(path, file)?)),
                ADDED_TOKENS => tokens.add_plain(json(path, file)?),
                "vocab.txt" => tokens.add(of_lines(path, file)?),
                name if is_sentencepiece(name) => tokens.add(of_sentencepiece(path, file)?),
                _ => tokens.add(json(path, file)?),
            }
        }
        Ok(tokens)
    }
}

fn json<T: DeserializeOwned>(path: &Path, file: impl Read) -> Result<T> {
    serde_json::from_reader(file).map_err(|cause| invalid!("{}: {cause}", path.display()))
}

fn of_tokenizer(tokenizer: Tokenizer) -> Tokens {
    let mut tokens = tokenizer.model.vocab;
    for added in tokenizer.added_tokens {
        tokens.set_added(added.id, &added.content, added.matching);
    }
    for (id, added) in tokenizer.added_tokens_decoder {
        tokens.set_added(id, &added.content, added.matching);
    }
    tokens
}

fn of_lines(path: &Path, file: impl BufRead) -> Result<Tokens> {
    let mut tokens = Tokens::default();
    for (id, line) in file.lines().enumerate() {
        tokens.set(id, line.map_err(Error::io(path))?.trim_start_matches('\u{feff}'));
    }
    Ok(tokens)
}

/// A protocol buffer that starts with its pieces. Each is field 1, and has its text as its own field 1.
fn of_sentencepiece(path: &Path, file: impl Read) -> Result<Tokens> {
    let mut bytes = Vec::new();
    file.take(MOST_SENTENCEPIECE_BYTES).read_to_end(&mut bytes).map_err(Error::io(path))?;
    let mut rest = &bytes[..];
    let mut tokens = Tokens::default();
    while let Some(mut piece) = take_first_field(&mut rest)
        && let Some(text) = take_first_field(&mut piece)
    {
        tokens.set(tokens.end(), &String::from_utf8_lossy(text));
    }
    if tokens.end() == 0 {
        return Err(invalid!("{}: it is no SentencePiece model", path.display()));
    }
    Ok(tokens)
}

/// The bytes of field 1, if that comes next.
fn take_first_field<'b>(rest: &mut &'b [u8]) -> Option<&'b [u8]> {
    let after_tag = rest.strip_prefix(&[0x0a])?;
    let last = after_tag.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    let (digits, after_length) = after_tag.split_at(last + 1);
    let length = digits.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    let (field, after) = after_length.split_at_checked(length)?;
    *rest = after;
    Some(field)
}
