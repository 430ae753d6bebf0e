//! Assignments, declarations and checks.

use std::collections::BTreeMap;

use super::{Parsed, Parser, RESERVED, STATEMENTS};
use crate::{
    Binary, Kind,
    language::{Integers, ProgramError, error::abridged, expression::DynamicExpr, lexer::Token},
    suggestion,
};

const KINDS: [Kind; 4] = [Kind::Stack, Kind::PerRow, Kind::PerColumn, Kind::Scalar];

impl<'s, 'b> Parser<'s, 'b> {
    pub(super) fn statement(&mut self) -> Parsed<()> {
        let start = self.span();
        let word = self.expect(Token::Name, "a statement, such as `name = value`")?;
        match word {
            "repeat" | "while" if self.peek() != Token::Assign => self.repeat(word, &start)?,
            "if" if self.peek() != Token::Assign => self.branch(&start)?,
            "fn" if self.peek() != Token::Assign => self.define(&start)?,
            _ if RESERVED.contains(&word) => return Err(self.place(self.misplaced(word), start)),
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
            "param" => self.parameter()?,
            "carry" => {
                let (stack, patterns) = self.value_and_patterns()?;
                stack.carry(&patterns);
            }
            "complete" => self.complete()?,
            "robust" => self.robust()?,
            "output" => self.output()?,
            "require" | "warn" => self.check(word == "require")?,
            _ => return Err(self.place(unknown_statement(word), start)),
        }
        self.checked((), start)?;
        match self.peek() {
            Token::LineEnd | Token::End => Ok(()),
            Token::CloseBlock if self.depth > 0 => Ok(()),
            _ => Err(self.unexpected("an operator or the end of the line")),
        }
    }

    /// The mistake of starting a statement with this reserved word.
    fn misplaced(&self, word: &str) -> ProgramError {
        let help = match word {
            _ if self.peek() == Token::Assign => "choose another name",
            "for" => "write `repeat count { ... }`, in which `iteration` counts from 0",
            "until" => "it follows the `}` of a `repeat`",
            "else" => "it follows the `}` of an `if`",
            _ => "it is the last line of a function, outside any other braces",
        };
        ProgramError::new(format!("`{word}` is reserved, and starts no statement here")).help(help)
    }

    fn parameter(&mut self) -> Parsed<()> {
        let name = self.expect(Token::Name, "the parameter's name")?;
        if self.eat(Token::Colon) {
            return self.parameter_with_axes(name);
        }
        if self.peek() != Token::Assign || self.peek_second() != Token::Text {
            return self.declare(name, self.builder.param(name).dynamic());
        }
        self.advance();
        let default = self.expect(Token::Text, "patterns")?.trim_matches('"');
        self.patterns.insert(name, self.builder.patterns_param(name, default));
        Ok(())
    }

    /// `list`, or `per_row`, `per_tensor` or both with a comma between them.
    fn parameter_with_axes(&mut self, name: &'s str) -> Parsed<()> {
        if self.text() == "list" {
            self.advance();
            return self.declare(name, self.builder.list_param(name));
        }
        let mut kind = Kind::Scalar;
        loop {
            kind = kind.join(match self.text() {
                "per_row" => Kind::PerRow,
                "per_tensor" => Kind::PerColumn,
                _ if kind == Kind::Scalar => {
                    return Err(self.unexpected("per_row or per_tensor, or list"));
                }
                _ => return Err(self.unexpected("per_row or per_tensor")),
            });
            self.advance();
            if !self.eat(Token::Comma) {
                return self.declare(name, self.builder.varying_param(name, kind));
            }
        }
    }

    fn input(&mut self) -> Parsed<()> {
        let name = self.expect(Token::Name, "the input's name")?;
        self.expect(Token::Colon, "`:` and a kind, as in `input X: stack`")?;
        let kind = self.kind()?;
        let input = if !self.eat(Token::Open) {
            self.builder.input(name, kind)
        } else if kind == Kind::PerColumn && self.text() == "groups" {
            self.spelled(&["groups", "="], "`(groups = k)`")?;
            let groups = self.expression(0)?;
            self.expect(Token::Close, "`)`")?;
            self.builder.per_group(name, groups)
        } else {
            let rule = self.rule_for_integers()?;
            self.expect(Token::Close, "`)`")?;
            self.builder.input(name, kind).carrying_integers(rule)
        };
        self.declare(name, input)
    }

    fn kind(&mut self) -> Parsed<Kind> {
        let span = self.span();
        let names = KINDS.map(|kind| kind.to_string());
        let word = self.expect(Token::Name, "stack, per_row, per_column or scalar")?;
        if let Some(at) = names.iter().position(|name| name == word) {
            return Ok(KINDS[at]);
        }
        let help = match suggestion(word, names.iter().map(String::as_str)) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None => format!("use one of {}", names.join(", ")),
        };
        let mistake = ProgramError::new(format!("`{}` is not a kind", abridged(word)));
        Err(self.place(mistake.help(help), span))
    }

    fn rule_for_integers(&mut self) -> Parsed<Integers> {
        let wanted = "`(integers = carry)`, or `last`, `max` or `base` in place of `carry`";
        self.spelled(&["integers", "="], wanted)?;
        let rule = match self.text() {
            "carry" => Integers::Median,
            "last" => Integers::Last,
            "max" => Integers::Max,
            "base" => Integers::Base,
            _ => return Err(self.unexpected(wanted)),
        };
        self.advance();
        Ok(rule)
    }

    /// Names an input or a parameter, and takes its default if one follows.
    fn declare(&mut self, name: &'s str, mut value: DynamicExpr<'b>) -> Parsed<()> {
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
        let mut dtype = None;
        if self.eat(Token::Colon) {
            dtype = Some(self.expect(Token::Name, "a dtype")?);
        }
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

    fn complete(&mut self) -> Parsed<()> {
        let open = self.span();
        self.expect(Token::Open, "`(`, as in `complete(X)`")?;
        let stack = self.expression(0)?;
        self.close(open)?;
        stack.complete();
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
        let mut values = BTreeMap::new();
        for rest in message.split('{').skip(1) {
            if let Some((name, _)) = rest.split_once('}')
                && let Some(value) = self.quoted_value(name)
            {
                values.insert(name, value);
            }
        }
        self.builder.check(is_required, condition, message, &|name| values.get(name).copied());
        Ok(())
    }

    /// What `{name}` in a message stands for.
    fn quoted_value(&mut self, name: &'s str) -> Option<DynamicExpr<'b>> {
        let value = self.value_of(name);
        if value.is_none() && name == "iteration" && self.builder.has_iteration() {
            return Some(self.builder.iteration().dynamic());
        }
        value
    }
}

fn unknown_statement(word: &str) -> ProgramError {
    let help = match suggestion(word, STATEMENTS) {
        Some(likely) => format!("did you mean `{likely}`?"),
        None => "write `name = value`, or `output name = value`".into(),
    };
    ProgramError::new(format!("`{}` starts no statement", abridged(word))).help(help)
}
