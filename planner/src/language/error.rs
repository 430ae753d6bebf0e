//! A mistake in a program, shown at its place.

use std::{fmt, ops::Range};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// The characters of a line that are quoted on each side of a mistake.
const CONTEXT: usize = 40;

/// A mistake in a program, with its place and the likely fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgramError(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    message: String,
    help: Option<String>,
    excerpt: Option<Excerpt>,
}

/// Where a mistake is, and the text around it.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Excerpt {
    file: String,
    line: usize,
    column: usize,
    quote: String,
    marked: Range<usize>,
}

impl ProgramError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), help: None, excerpt: None }))
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    pub(crate) fn at(mut self, file: &str, source: &str, span: Range<usize>) -> Self {
        let line_start = source[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let before = &source[line_start..span.start];
        let rest = source[span.start..].lines().next().unwrap_or_default();
        let (marked, after) = rest.split_at(span.len().min(rest.len()));
        let column = before.chars().count();
        let near: String = before.chars().skip(column.saturating_sub(CONTEXT)).collect();
        let before = if column > CONTEXT { format!("...{near}") } else { near };
        let marked = abridged(marked);
        self.0.excerpt = Some(Excerpt {
            file: file.into(),
            line: source[..span.start].matches('\n').count() + 1,
            column: column + 1,
            quote: format!("{before}{marked}{}", abridged(after)),
            marked: before.len()..before.len() + marked.len(),
        });
        self
    }

    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The line of the mistake, from 1, if the program was parsed.
    pub fn line(&self) -> Option<usize> {
        self.0.excerpt.as_ref().map(|excerpt| excerpt.line)
    }
}

/// The start of a text that may be very long.
pub(crate) fn abridged(text: &str) -> String {
    match text.char_indices().nth(CONTEXT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

impl fmt::Display for ProgramError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, help, excerpt } = &*self.0;
        let Some(Excerpt { file, line, column, quote, marked }) = excerpt else {
            return match help {
                Some(help) => write!(f, "{message}; {help}"),
                None => write!(f, "{message}"),
            };
        };
        // The place goes in the title: the renderer would count columns in the abridged quote.
        let title = format!("{file}:{line}:{column}: {message}");
        let mark = AnnotationKind::Primary.span(marked.clone()).label(help.as_deref());
        let snippet = Snippet::source(quote).line_start(*line).annotation(mark);
        let report = [Level::ERROR.no_name().primary_title(title).element(snippet)];
        f.write_str(&Renderer::plain().term_width(400).render(&report))
    }
}

impl std::error::Error for ProgramError {}
