//! A Pratt parser that calls the builder as it goes, so there is no syntax tree.
//!
//! What must be built more than once, such as the body of a function, is parsed again.

mod blocks;
mod definitions;
mod expressions;

use std::{collections::BTreeMap, ops::Range};

use definitions::{Definition, Names};

use super::{
    Dynamic, Expr, Integers, Patterns, Program, ProgramBuilder, ProgramError,
    error::abridged,
    lexer::{Token, fix_for_stray, tokens},
};
use crate::{Binary, Kind, suggestion};

type Value<'b> = Expr<'b, Dynamic>;
type Parsed<T> = Result<T, ProgramError>;

const STATEMENTS: [&str; 11] = [
    "carry", "robust", "input", "param", "output", "require", "warn", "repeat", "while", "if", "fn",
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
        let (source, builder) =
            (&source.replace("\r\n", "\n").replace('\r', "\n"), ProgramBuilder::new());
        let (tokens, (names, definitions)) = (tokens(source), Default::default());
        let mut parser = Parser {
            file,
            source,
            tokens,
            next: 0,
            depth: 0,
            steps: 0,
            builder: &builder,
            names,
            definitions,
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
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    depth: usize,
    steps: usize,
    builder: &'b ProgramBuilder,
    names: Names<'s>,
    definitions: BTreeMap<&'s str, Definition<'s>>,
    /// The parameters that are patterns.
    patterns: BTreeMap<&'s str, Patterns>,
}

impl<'s, 'b> Parser<'s, 'b> {
    fn statement(&mut self) -> Parsed<()> {
        let start = self.span();
        let word = self.expect(Token::Name, "a statement, such as `name = value`")?;
        match word {
            "repeat" | "while" if self.peek() != Token::Assign => self.repeat(word, &start)?,
            "if" if self.peek() != Token::Assign => self.branch(&start)?,
            "fn" if self.peek() != Token::Assign => self.define(&start)?,
            _ if RESERVED.contains(&word) => {
                let help = match word {
                    _ if self.peek() == Token::Assign => "choose another name",
                    "for" => "write `repeat count { ... }`, in which `iteration` counts from 0",
                    "until" => "it follows the `}` of a `repeat`",
                    "else" => "it follows the `}` of an `if`",
                    _ => "it is the last line of a function, outside any other braces",
                };
                let mistake = ProgramError::new(format!(
                    "`{word}` is reserved, and starts no statement here"
                ));
                return Err(self.place(mistake.help(help), start));
            }
            _ if self.eat(Token::Assign) => {
                let value = self.expression(0)?;
                self.assign(word, value).map_err(|mistake| self.place(mistake, start.clone()))?;
            }
            "input" | "param" | "output" if self.depth > 0 => {
                let mistake = ProgramError::new(format!("`{word}` stands outside all braces"));
                return Err(
                    self.place(mistake.help("set a name here, and use it after the `}`"), start)
                );
            }
            "input" => self.input()?,
            "param" => {
                let name = self.expect(Token::Name, "the parameter's name")?;
                if self.peek() == Token::Assign && self.tokens[self.next + 1].0 == Token::Text {
                    self.advance();
                    let default = self.expect(Token::Text, "patterns")?.trim_matches('"');
                    self.patterns.insert(name, self.builder.patterns_param(name, default));
                } else {
                    self.declare(name, self.builder.param(name).dynamic())?;
                }
            }
            "carry" => {
                let (stack, patterns) = self.value_and_patterns()?;
                stack.carry(&patterns);
            }
            "robust" => self.robust()?,
            "output" => self.output()?,
            "require" | "warn" => self.check(word == "require")?,
            _ => {
                let mistake =
                    ProgramError::new(format!("`{}` starts no statement", abridged(word)));
                let help = match suggestion(word, STATEMENTS) {
                    Some(likely) => format!("did you mean `{likely}`?"),
                    None => "write `name = value`, or `output name = value`".into(),
                };
                return Err(self.place(mistake.help(help), start));
            }
        }
        self.checked((), start)?;
        match self.peek() {
            Token::LineEnd | Token::End => Ok(()),
            Token::CloseBlock if self.depth > 0 => Ok(()),
            _ => Err(self.unexpected("an operator or the end of the line")),
        }
    }

    fn input(&mut self) -> Parsed<()> {
        const KINDS: [Kind; 4] = [Kind::Stack, Kind::PerRow, Kind::PerColumn, Kind::Scalar];
        let name = self.expect(Token::Name, "the input's name")?;
        self.expect(Token::Colon, "`:` and a kind, as in `input X: stack`")?;
        let (span, names) = (self.span(), KINDS.map(|kind| kind.to_string()));
        let word = self.expect(Token::Name, "stack, per_row, per_column or scalar")?;
        let Some(kind) = names.iter().position(|name| name == word).map(|at| KINDS[at]) else {
            let help = match suggestion(word, names.iter().map(String::as_str)) {
                Some(likely) => format!("did you mean `{likely}`?"),
                None => format!("use one of {}", names.join(", ")),
            };
            let mistake = ProgramError::new(format!("`{}` is not a kind", abridged(word)));
            return Err(self.place(mistake.help(help), span));
        };
        let input = if !self.eat(Token::Open) {
            self.builder.input(name, kind)
        } else if kind == Kind::PerColumn && self.text() == "groups" {
            self.spelled(&["groups", "="], "`(groups = k)`")?;
            let groups = self.expression(0)?;
            self.expect(Token::Close, "`)`")?;
            self.builder.per_group(name, groups)
        } else {
            let wanted = "`(integers = carry)`, or `last` or `max` in place of `carry`";
            self.spelled(&["integers", "="], wanted)?;
            let rules =
                [("carry", Integers::Median), ("last", Integers::Last), ("max", Integers::Max)];
            let (_, rule) = rules
                .into_iter()
                .find(|(word, _)| self.eat_word(word))
                .ok_or_else(|| self.unexpected(wanted))?;
            self.expect(Token::Close, "`)`")?;
            self.builder.input(name, kind).carrying_integers(rule)
        };
        self.declare(name, input)
    }

    fn declare(&mut self, name: &'s str, mut value: Value<'b>) -> Parsed<()> {
        if self.eat(Token::Assign) {
            let sign = if self.eat(Token::Operator(Binary::Subtract)) { -1.0 } else { 1.0 };
            let Token::Number(default) = self.peek() else {
                return Err(self.unexpected("a number as the default"));
            };
            self.advance();
            value = value.with_default(sign * default);
        }
        self.assign(name, value)
    }

    fn output(&mut self) -> Parsed<()> {
        let name = self.expect(Token::Name, "the output's name, as in `output result = ...`")?;
        let dtype =
            self.eat(Token::Colon).then(|| self.expect(Token::Name, "a dtype")).transpose()?;
        let may_be_wider = dtype.is_some() && self.eat(Token::Operator(Binary::Add));
        self.expect(Token::Assign, "`=` and the output's value")?;
        let value = self.expression(0)?;
        match dtype {
            Some(dtype) if may_be_wider => self.builder.output_at_least(name, dtype, value),
            Some(dtype) => self.builder.output_as(name, dtype, value),
            None => self.builder.output(name, value),
        }
        Ok(())
    }

    fn robust(&mut self) -> Parsed<()> {
        let mut faulty = None;
        if self.peek() == Token::Name {
            faulty = Some(self.expression(0)?.cast());
        }
        self.builder.robust(faulty);
        Ok(())
    }

    fn check(&mut self, is_required: bool) -> Parsed<()> {
        self.expect(Token::Open, "`(`, as in `require(condition, \"message\")`")?;
        let condition = self.expression(0)?;
        self.expect(Token::Comma, "`,` and a message")?;
        let message = self.expect(Token::Text, "a message in quotes")?.trim_matches('"');
        self.expect(Token::Close, "`)`")?;
        let quoted = message.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let values: BTreeMap<_, _> = quoted
            .filter_map(|name| {
                let is_count = name == "iteration" && self.builder.has_iteration();
                let count =
                    |builder: &'b ProgramBuilder| is_count.then(|| builder.iteration().dynamic());
                Some((name, self.value_of(name).or_else(|| count(self.builder))?))
            })
            .collect();
        self.builder.check(is_required, condition, message, &|name| values.get(name).copied());
        Ok(())
    }

    /// `(x, "patterns")`, or a parameter in place of the text.
    fn value_and_patterns(&mut self) -> Parsed<(Value<'b>, Patterns)> {
        let open = self.span();
        self.expect(Token::Open, "`(`, a value and patterns")?;
        let (value, wanted) = (
            self.expression(0)?,
            "patterns in quotes, or a parameter whose default is such a text",
        );
        self.expect(Token::Comma, "`,` and patterns")?;
        let patterns = match self.patterns.get(self.text()).cloned() {
            Some(parameter) => self.expect(Token::Name, wanted).map(|_| parameter)?,
            None => self.builder.patterns(self.expect(Token::Text, wanted)?.trim_matches('"')),
        };
        self.close(open).map(|()| (value, patterns))
    }

    /// Goes one level deeper. The caller takes 1 from `depth` when it is done.
    fn descend(&mut self) -> Parsed<()> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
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
        self.tokens[self.next].0
    }

    fn span(&self) -> Range<usize> {
        self.tokens[self.next].1.clone()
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
        self.next += usize::from(is_next);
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
        self.builder.mistake().map(|()| value).map_err(|mistake| self.place(mistake, span))
    }

    fn place(&self, mistake: ProgramError, span: Range<usize>) -> ProgramError {
        let source = self.source;
        let span = source.floor_char_boundary(span.start)..source.ceil_char_boundary(span.end);
        mistake.at(self.file, source, span)
    }
}
