//! What a job asks of its result's vocabulary.

use std::path::PathBuf;

/// Whose tokenizer a result has.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tokenizer {
    /// That of the template: the model to [keep from](crate::Job::keep_from), or else the input
    /// `base`, or else the first row.
    Base,
    /// The template's, followed by the tokens that only other models have.
    Union,
    /// That of this model, or in this folder.
    Model(PathBuf),
}

/// `base`, `union`, or else a model.
impl From<&str> for Tokenizer {
    fn from(word: &str) -> Self {
        match word {
            "base" => Self::Base,
            "union" => Self::Union,
            model => Self::Model(model.into()),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TokenizerOptions {
    pub source: Tokenizer,
    /// A token that the tokenizer lacks is added to it.
    pub tokens: Vec<TokenRule>,
    /// Embeddings and heads are filled up to a multiple of so many rows, with their mean row.
    pub pad_to_multiple_of: Option<usize>,
}

impl From<Tokenizer> for TokenizerOptions {
    fn from(source: Tokenizer) -> Self {
        Self { source, tokens: Vec::new(), pad_to_multiple_of: None }
    }
}

/// Where the row of one token comes from, for the models that lack it.
#[derive(Debug, Clone)]
pub(crate) struct TokenRule {
    pub token: String,
    pub source: TokenSource,
    /// Whether the models that have the token take that row too.
    pub force: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum TokenSource {
    /// Where any missing row comes from.
    Usual,
    Zero,
    /// The row of a token in a model, which need not be one of the job's.
    Token {
        model: PathBuf,
        token: String,
    },
    /// The row at one of that model's own ids.
    Id {
        model: PathBuf,
        id: usize,
    },
}
