//! A Pratt parser that calls the builder as it goes, so there is no syntax tree.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Dynamic, Expr, Program, ProgramBuilder, ProgramError,
    error::abridged,
    functions::{self, Argument},
    lexer::{Token, fix_for_stray, tokens},
};
use crate::{
    Binary, Kind, Op, Unary,
    operators::{COMPARISON, NEGATION, NOT},
    suggestion,
};

type Value<'b> = Expr<'b, Dynamic>;
type Parsed<T> = Result<T, ProgramError>;

const STATEMENTS: [&str; 5] = ["input", "param", "output", "require", "warn"];
/// Not names, so that the statements which they will start break no program.
const RESERVED: [&str; 8] = ["repeat", "until", "while", "for", "fn", "return", "if", "else"];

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
        let (tokens, scope) = (tokens(source), BTreeMap::new());
        let mut parser =
            Parser { file, source, tokens, next: 0, depth: 0, builder: &builder, scope };
        while parser.peek() != Token::End {
            if !parser.eat(Token::LineEnd) {
                parser.statement()?;
            }
        }
        builder.build().map_err(|mistake| parser.place(mistake, parser.span()))
    }
}

struct Parser<'s, 'b> {
    file: &'s str,
    source: &'s str,
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    depth: usize,
    builder: &'b ProgramBuilder,
    scope: BTreeMap<&'s str, Value<'b>>,
}

impl<'s, 'b> Parser<'s, 'b> {
    fn statement(&mut self) -> Parsed<()> {
        let start = self.span();
        let word = self.expect(Token::Name, "a statement, such as `name = value`")?;
        match word {
            _ if RESERVED.contains(&word) => {
                let mistake =
                    format!("`{word}` is reserved, and starts no statement in this version");
                return Err(self.place(ProgramError::new(mistake), start));
            }
            _ if self.eat(Token::Assign) => {
                let value = self.expression(0)?.named(word);
                self.scope.insert(word, value);
            }
            "input" => self.input()?,
            "param" => {
                let name = self.expect(Token::Name, "the parameter's name")?;
                self.declare(name, self.builder.param(name).dynamic())?;
            }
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
        let mut input = self.builder.input(name, kind);
        if self.eat(Token::Open) {
            for word in ["integers", "=", "carry", ")"] {
                if self.text() != word {
                    return Err(self.unexpected("`(integers = carry)`"));
                }
                self.advance();
            }
            input = input.carrying_integers();
        }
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
        self.scope.insert(name, value);
        Ok(())
    }

    fn output(&mut self) -> Parsed<()> {
        let name = self.expect(Token::Name, "the output's name, as in `output result = ...`")?;
        let dtype =
            self.eat(Token::Colon).then(|| self.expect(Token::Name, "a dtype")).transpose()?;
        self.expect(Token::Assign, "`=` and the output's value")?;
        let value = self.expression(0)?;
        match dtype {
            Some(dtype) => self.builder.output_as(name, dtype, value),
            None => self.builder.output(name, value),
        }
        Ok(())
    }

    fn check(&mut self, is_required: bool) -> Parsed<()> {
        self.expect(Token::Open, "`(`, as in `require(condition, \"message\")`")?;
        let condition = self.expression(0)?;
        self.expect(Token::Comma, "`,` and a message")?;
        let message = self.expect(Token::Text, "a message in quotes")?.trim_matches('"');
        self.expect(Token::Close, "`)`")?;
        self.builder.check(is_required, condition, message, &|name| self.scope.get(name).copied());
        Ok(())
    }

    /// Parses operators that bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Parsed<Value<'b>> {
        self.depth += 1;
        if self.depth > Program::MAX_NESTING {
            let mistake = format!("nesting is deeper than the limit of {}", Program::MAX_NESTING);
            let mistake = ProgramError::new(mistake).help("name some of the inner values");
            return Err(self.place(mistake, self.span()));
        }
        let (mut left, mut has_compared) = (self.operand()?, false);
        while let Token::Operator(op) = self.peek()
            && let Some(precedence) = op.precedence().filter(|&precedence| precedence >= least)
        {
            let span = self.advance();
            if precedence == COMPARISON && std::mem::replace(&mut has_compared, true) {
                let mistake = ProgramError::new("comparisons do not chain");
                return Err(self.place(mistake.help("write `a < b and b < c`"), span));
            }
            let right =
                self.expression(if op == Binary::Power { NEGATION } else { precedence + 1 })?;
            left = self.checked(left.binary(op, right), span)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Parsed<Value<'b>> {
        let (token, word, span) = (self.peek(), self.text(), self.span());
        let starts_value =
            matches!(token, Token::Number(_) | Token::Name | Token::Open | Token::Not)
                || matches!(token, Token::Operator(Binary::Add | Binary::Subtract));
        if !starts_value {
            return Err(self.unexpected("a value"));
        }
        self.advance();
        let value = match token {
            Token::Number(number) => self.builder.constant(number).dynamic(),
            Token::Not => self.expression(NOT)?.unary(Unary::Not),
            Token::Operator(Binary::Subtract) => self.expression(NEGATION)?.unary(Unary::Negate),
            Token::Operator(_) => self.expression(NEGATION)?,
            Token::Open => {
                let inner = self.expression(0)?;
                self.close(span.clone())?;
                inner
            }
            _ if self.peek() == Token::Open => self.call(word, span.clone())?,
            _ => self.variable(word).map_err(|mistake| self.place(mistake, span.clone()))?,
        };
        self.checked(value, span)
    }

    fn variable(&self, name: &str) -> Parsed<Value<'b>> {
        self.scope.get(name).copied().ok_or_else(|| {
            let shown = abridged(name);
            let help = match suggestion(name, self.scope.keys().copied()) {
                _ if functions::exists(name) => format!("call the function, as in `{name}(X)`"),
                Some(likely) => format!("did you mean `{likely}`?"),
                None => format!("assign it above, or declare it with `param {shown}`"),
            };
            ProgramError::new(format!("`{shown}` is not defined")).help(help)
        })
    }

    fn call(&mut self, name: &str, span: Range<usize>) -> Parsed<Value<'b>> {
        let open = self.advance();
        let mut uri = None;
        if name == "aggregate" {
            uri = Some(self.expect(Token::Text, "a URI in quotes")?.trim_matches('"'));
            self.expect(Token::Comma, "`,` and the value to aggregate")?;
        } else if !functions::exists(name) {
            return Err(self.place(functions::unknown(name), span));
        }
        let mut arguments = Vec::new();
        while self.peek() != Token::Close {
            let is_named =
                self.peek() == Token::Name && self.tokens[self.next + 1].0 == Token::Assign;
            let name = is_named.then(|| self.text());
            self.next += 2 * usize::from(is_named);
            arguments.push(Argument { name, value: self.expression(0)? });
            if !self.eat(Token::Comma) {
                break;
            }
        }
        self.close(open)?;
        let value = match uri {
            Some(uri) => functions::aggregate(uri, &arguments),
            None => functions::call(name, &arguments),
        };
        let value = value.map_err(|mistake| self.place(mistake, span.clone()))?;
        self.builder.edit(|program| {
            let term = &mut program.terms[value.id];
            if term.what.as_ref().is_ok_and(Op::is_aggregate) {
                term.place = Some(format!(
                    "{}:{}",
                    self.file,
                    self.source[..span.start].matches('\n').count() + 1
                ));
            }
        });
        Ok(value)
    }

    fn close(&mut self, open: Range<usize>) -> Parsed<()> {
        if self.eat(Token::Close) {
            return Ok(());
        }
        let gap = self.source.get(self.tokens[self.next - 1].1.end..self.span().start);
        if self.peek() == Token::End || gap.is_some_and(|gap| gap.contains('\n')) {
            return Err(
                self.place(ProgramError::new("this `(` is never closed").help("add `)`"), open)
            );
        }
        Err(self.unexpected("an operator, `,` or `)`"))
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
