//! A Pratt parser that calls the builder as it goes, so there is no syntax tree.
//!
//! What must be built more than once, such as the body of a function, is parsed again.

mod blocks;
mod definitions;
mod expressions;
mod names;
mod statements;

use std::{collections::BTreeMap, ops::Range};

use names::{Definition, Names};

use super::{
    Patterns, Program, ProgramBuilder, ProgramError,
    error::abridged,
    lexer::{Spanned, Token, fix_for_stray, tokens},
};

type Parsed<T> = Result<T, ProgramError>;

const STATEMENTS: [&str; 12] = [
    "carry", "complete", "robust", "input", "param", "output", "require", "warn", "repeat",
    "while", "if", "fn",
];
/// These cannot be the name of a value.
const RESERVED: [&str; 8] = ["repeat", "until", "while", "for", "fn", "return", "if", "else"];
/// Functions and loops are parsed more than once. This bounds the values and blocks of all that.
const MOST_STEPS: usize = 20 * Program::MAX_OPERATIONS;

impl Program {
    /// Parses the text of a program.
    pub fn parse(source: &str) -> Result<Self, ProgramError> {
        Self::parse_named("program", source)
    }

    /// Parses the text of a program, and places its mistakes in `file`.
    pub fn parse_named(file: &str, source: &str) -> Result<Self, ProgramError> {
        if source.len() > Self::MAX_BYTES {
            return Err(ProgramError::new(format!(
                "{file} is over the limit of 1 MiB for a program"
            )));
        }
        let source = &source.replace("\r\n", "\n").replace('\r', "\n");
        let builder = ProgramBuilder::new();
        let mut parser = Parser {
            file,
            source,
            tokens: tokens(source),
            next: 0,
            depth: 0,
            steps: 0,
            builder: &builder,
            names: Names::default(),
            definitions: BTreeMap::new(),
            patterns: BTreeMap::new(),
        };
        while parser.peek() != Token::End {
            if !parser.eat(Token::LineEnd) {
                parser.statement()?;
            }
        }
        let program = builder.build().map_err(|mistake| parser.place(mistake, parser.span()))?;
        Ok(Self { name: file.into(), ..program })
    }
}

struct Parser<'s, 'b> {
    file: &'s str,
    source: &'s str,
    tokens: Vec<Spanned>,
    /// The position of the next token.
    next: usize,
    /// How many expressions and blocks are open.
    depth: usize,
    /// How many were ever opened.
    steps: usize,
    builder: &'b ProgramBuilder,
    names: Names<'s>,
    definitions: BTreeMap<&'s str, Definition<'s>>,
    /// The parameters that are patterns.
    patterns: BTreeMap<&'s str, Patterns>,
}

impl<'s> Parser<'s, '_> {
    /// Goes one level deeper. The caller takes 1 from `depth` when it is done.
    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        self.steps += 1;
        let mistake = if self.depth > Program::MAX_NESTING {
            let mistake = format!("nesting is deeper than the limit of {}", Program::MAX_NESTING);
            ProgramError::new(mistake).help("name some of the inner values")
        } else if self.steps > MOST_STEPS {
            ProgramError::new(
                "the program is over the limit of size once its functions and loops are written out",
            )
        } else {
            return Ok(());
        };
        Err(self.place(mistake, self.span()))
    }

    /// Takes exactly these words.
    fn spelled(&mut self, words: &[&str], wanted: &str) -> Parsed<()> {
        let is_spelled = words.iter().all(|word| self.eat_word(word));
        if is_spelled { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.text() == word && self.eat(self.peek())
    }

    /// The file and the line of a span.
    fn line(&self, span: &Range<usize>) -> String {
        format!("{}:{}", self.file, self.source[..span.start].matches('\n').count() + 1)
    }

    fn peek(&self) -> Token {
        self.tokens[self.next].token
    }

    /// The token after the next one, which must not be the end.
    fn peek_second(&self) -> Token {
        self.tokens[self.next + 1].token
    }

    fn span(&self) -> Range<usize> {
        self.tokens[self.next].span.clone()
    }

    fn text(&self) -> &'s str {
        &self.source[self.span()]
    }

    fn advance(&mut self) -> Range<usize> {
        let span = self.span();
        self.next += 1;
        span
    }

    fn eat(&mut self, token: Token) -> bool {
        let is_next = self.peek() == token;
        if is_next {
            self.next += 1;
        }
        is_next
    }

    fn expect(&mut self, token: Token, wanted: &str) -> Parsed<&'s str> {
        let text = self.text();
        if self.eat(token) { Ok(text) } else { Err(self.unexpected(wanted)) }
    }

    fn unexpected(&self, wanted: &str) -> ProgramError {
        let found = match self.peek() {
            Token::End => "the end of the program".into(),
            Token::LineEnd => "the end of the line".into(),
            _ => format!("`{}`", abridged(self.text())),
        };
        let mistake = ProgramError::new(format!("expected {wanted}, but found {found}"));
        let fix = match self.peek() {
            Token::Stray => fix_for_stray(self.text()),
            Token::Assign if wanted.starts_with("an operator") => Some("`==` compares two values"),
            Token::Close if wanted.starts_with("an operator") => Some("this `)` has no `(`"),
            _ => None,
        };
        self.place(if let Some(fix) = fix { mistake.help(fix) } else { mistake }, self.span())
    }

    /// Places at `span` any mistake that the builder has just found.
    fn checked<T>(&self, value: T, span: Range<usize>) -> Parsed<T> {
        match self.builder.mistake() {
            Ok(()) => Ok(value),
            Err(mistake) => Err(self.place(mistake, span)),
        }
    }

    fn place(&self, mistake: ProgramError, span: Range<usize>) -> ProgramError {
        let source = self.source;
        let span = source.floor_char_boundary(span.start)..source.ceil_char_boundary(span.end);
        mistake.at(self.file, source, span)
    }
}
