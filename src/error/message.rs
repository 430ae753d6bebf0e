//! A message that knows what it is about.

use std::{fmt, ops::Deref, ops::Range};

use serde::{Deserialize, Serialize};

use super::{
    advice::{Advice, JobOption, Wording},
    kind::ErrorKind,
};

/// The message of an error, with what it is about and the options that it names.
///
/// It displays and dereferences as its text, in which options have their names in Rust. A field is
/// `None` where the error has no such place, or the place is not known.
///
/// ```
/// use aggplan::{Job, Runtime, Source};
///
/// let rows = [[1.0], [f64::NAN]];
/// let job = Job::recipe("mean")?.input("X", Source::rows(&rows));
/// let error = Runtime::builder().build()?.optimize(&job)?.run().unwrap_err();
/// let diagnostic = error.diagnostic();
/// assert_eq!((diagnostic.input(), diagnostic.row()), (Some("X"), Some(1)));
/// assert_eq!(diagnostic.option(), Some("non_finite"));
/// assert!(diagnostic.contains("Job::non_finite(NonFinite::Drop)"));
/// # Ok::<(), aggplan::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    text: String,
    /// Boxed, so that a `Result` stays small.
    details: Box<Details>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    /// Without one, it follows from the other fields.
    kind: Option<ErrorKind>,
    input: Option<String>,
    parameter: Option<String>,
    row: Option<u64>,
    row_name: Option<String>,
    line: Option<u64>,
    tensor: Option<String>,
    column: Option<String>,
    /// In the order of the text.
    mentions: Vec<Mention>,
}

/// An option, and the bytes of the text that spell it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Mention {
    advice: Advice,
    bytes: Range<usize>,
}

impl Diagnostic {
    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The name of the program's input. For a column of a table, it is the input whose table that is.
    pub fn input(&self) -> Option<&str> {
        self.details.input.as_deref()
    }

    /// The position of the row in its input, from 0. A table of text has a [`line`](Self::line) instead.
    pub fn row(&self) -> Option<u64> {
        self.details.row
    }

    /// The name of the row, if it has one: its file, its client, or what it was [given](crate::Source::with_row_names).
    pub fn row_name(&self) -> Option<&str> {
        self.details.row_name.as_deref()
    }

    /// The name of the parameter, as it was given.
    pub fn parameter(&self) -> Option<&str> {
        self.details.parameter.as_deref()
    }

    pub(super) fn kind(&self) -> ErrorKind {
        let Details { kind, parameter, row, row_name, line, .. } = &*self.details;
        match kind {
            Some(kind) => *kind,
            None if parameter.is_some() => ErrorKind::Parameter,
            None if row.is_some() || row_name.is_some() || line.is_some() => ErrorKind::Row,
            None => ErrorKind::Input,
        }
    }

    /// The number of the line in a file of text, from 1.
    pub fn line(&self) -> Option<u64> {
        self.details.line
    }

    /// The name of the tensor.
    pub fn tensor(&self) -> Option<&str> {
        self.details.tensor.as_deref()
    }

    /// The name of the table's column.
    pub fn column(&self) -> Option<&str> {
        self.details.column.as_deref()
    }

    /// The name of the first option in its [`advice`](Self::advice).
    pub fn option(&self) -> Option<&'static str> {
        self.advice().next().map(Advice::option)
    }

    /// Each option that it names, in the order of the text.
    pub fn advice(&self) -> impl Iterator<Item = &Advice> {
        self.details.mentions.iter().map(|mention| &mention.advice)
    }

    /// Its text with each option in the words of another front end.
    pub fn worded(&self, wording: Wording) -> String {
        let mut text = String::new();
        let mut copied = 0;
        for mention in &self.details.mentions {
            text += self.text.get(copied..mention.bytes.start).unwrap_or_default();
            text += &wording(&mention.advice);
            copied = mention.bytes.end;
        }
        text + self.text.get(copied..).unwrap_or_default()
    }

    /// Appends a piece, and takes over the fields that only the piece has.
    pub(crate) fn followed_by(mut self, piece: impl Into<Self>) -> Self {
        self.append(piece.into());
        self
    }

    fn append(&mut self, piece: Self) {
        let Details { kind, input, parameter, row, row_name, line, tensor, column, mentions } =
            *piece.details;
        let own = &mut *self.details;
        own.input = own.input.take().or(input);
        own.kind = own.kind.or(kind);
        own.parameter = own.parameter.take().or(parameter);
        own.row = own.row.or(row);
        own.row_name = own.row_name.take().or(row_name);
        own.line = own.line.or(line);
        own.tensor = own.tensor.take().or(tensor);
        own.column = own.column.take().or(column);
        let start = self.text.len();
        for Mention { advice, bytes } in mentions {
            own.mentions.push(Mention { advice, bytes: start + bytes.start..start + bytes.end });
        }
        self.text += &piece.text;
    }

    /// A line of a file of text, such as `sales.csv line 3`.
    pub(crate) fn of_line(file: &str, line: u64) -> Self {
        Self::from(format!("{file} line {line}")).with_line(line)
    }

    /// Appends a column to a place, as in `sales.csv line 3, column "price"`.
    pub(crate) fn in_column(self, column: &str) -> Self {
        self.followed_by(format!(", column {column:?}")).with_column(column)
    }

    /// Like the other `with_` methods, this leaves the text, and a field that is set already, as they are.
    pub(crate) fn with_input(mut self, input: &str) -> Self {
        self.details.input.get_or_insert_with(|| input.into());
        self
    }

    pub(crate) fn with_row(mut self, row: u64) -> Self {
        self.details.row.get_or_insert(row);
        self
    }

    pub(crate) fn with_row_name(mut self, name: &str) -> Self {
        self.details.row_name.get_or_insert_with(|| name.into());
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.details.kind.get_or_insert(kind);
        self
    }

    pub(crate) fn with_parameter(mut self, name: &str) -> Self {
        self.details.parameter.get_or_insert_with(|| name.into());
        self
    }

    pub(crate) fn with_line(mut self, line: u64) -> Self {
        self.details.line.get_or_insert(line);
        self
    }

    /// An array is a tensor without a name, and leaves the field empty.
    pub(crate) fn with_tensor(mut self, tensor: &str) -> Self {
        if !tensor.is_empty() {
            self.details.tensor.get_or_insert_with(|| tensor.into());
        }
        self
    }

    pub(crate) fn with_column(mut self, column: &str) -> Self {
        self.details.column.get_or_insert_with(|| column.into());
        self
    }
}

impl From<String> for Diagnostic {
    fn from(text: String) -> Self {
        Self { text, details: Box::default() }
    }
}

impl From<&str> for Diagnostic {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Advice> for Diagnostic {
    fn from(advice: Advice) -> Self {
        let mut diagnostic = Self::from(advice.to_string());
        diagnostic.details.mentions.push(Mention { advice, bytes: 0..diagnostic.text.len() });
        diagnostic
    }
}

impl From<JobOption> for Diagnostic {
    fn from(option: JobOption) -> Self {
        Advice::from(option).into()
    }
}

impl From<Diagnostic> for String {
    fn from(diagnostic: Diagnostic) -> Self {
        diagnostic.text
    }
}

impl Deref for Diagnostic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Diagnostic {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl PartialEq<str> for Diagnostic {
    fn eq(&self, text: &str) -> bool {
        self.text == text
    }
}

impl PartialEq<&str> for Diagnostic {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

impl PartialEq<String> for Diagnostic {
    fn eq(&self, text: &String) -> bool {
        self.text == *text
    }
}
