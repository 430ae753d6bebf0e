//! Expressions, by precedence.

use std::ops::Range;

use super::{Parsed, Parser};
use crate::{
    Binary, Op, Unary,
    language::{
        Patterns, ProgramError, What,
        error::abridged,
        expression::DynamicExpr,
        functions::{self, Argument},
        lexer::Token,
    },
    operators::{COMPARISON, NEGATION, NOT},
    suggestion,
};

impl<'s, 'b> Parser<'s, 'b> {
    /// Parses operators that bind at least as tightly as `least`.
    pub(super) fn expression(&mut self, least: u8) -> Parsed<DynamicExpr<'b>> {
        self.descend()?;
        let mut left = self.operand()?;
        let mut has_compared = false;
        while let Token::Operator(op) = self.peek()
            && let Some(precedence) = op.precedence().filter(|&precedence| precedence >= least)
        {
            let span = self.advance();
            if precedence == COMPARISON {
                if has_compared {
                    let mistake = ProgramError::new("comparisons do not chain");
                    return Err(self.place(mistake.help("write `a < b and b < c`"), span));
                }
                has_compared = true;
            }
            let right =
                self.expression(if op == Binary::Power { NEGATION } else { precedence + 1 })?;
            left = self.checked(left.binary(op, right), span)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Parsed<DynamicExpr<'b>> {
        let token = self.peek();
        let word = self.text();
        let span = self.span();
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
            _ if self.peek() == Token::Open
                && word == "matches"
                && !self.definitions.contains_key(word) =>
            {
                let (value, patterns) = self.value_and_patterns()?;
                value.matches(&patterns).dynamic()
            }
            _ if self.peek() == Token::Open => self.call(word, span.clone())?,
            _ => self.variable(word).map_err(|mistake| self.place(mistake, span.clone()))?,
        };
        self.checked(value, span)
    }

    fn variable(&mut self, name: &'s str) -> Parsed<DynamicExpr<'b>> {
        if let Some(value) = self.value_of(name) {
            return Ok(value);
        }
        if name == "iteration" {
            return Ok(self.builder.iteration().dynamic());
        }
        let shown = abridged(name);
        let help = if self.patterns.contains_key(name) {
            format!("it is patterns, for `matches(X, {shown})`")
        } else if functions::exists(name) || self.definitions.contains_key(name) {
            format!("call the function, as in `{shown}(X)`")
        } else if let Some(likely) = suggestion(name, self.names.visible()) {
            format!("did you mean `{likely}`?")
        } else {
            format!("assign it above, or declare it with `param {shown}`")
        };
        Err(ProgramError::new(format!("`{shown}` is not defined")).help(help))
    }

    fn call(&mut self, name: &'s str, span: Range<usize>) -> Parsed<DynamicExpr<'b>> {
        let open = self.advance();
        let mut uri = None;
        let is_defined = self.definitions.contains_key(name);
        if name == "aggregate" && !is_defined {
            uri = Some(self.expect(Token::Text, "a URI in quotes")?.trim_matches('"'));
            self.expect(Token::Comma, "`,` and the value to aggregate")?;
        } else if !is_defined && !functions::exists(name) {
            return Err(self.place(functions::unknown(name), span));
        }
        let arguments = self.arguments()?;
        self.close(open)?;
        let value = match uri {
            Some(uri) => functions::aggregate(uri, &arguments),
            None if is_defined => return self.inline(name, &arguments, span),
            None => functions::call(name, &arguments),
        };
        let value = value.map_err(|mistake| self.place(mistake, span.clone()))?;
        let line = self.line(&span);
        self.builder.edit(|program| {
            let term = &mut program.terms[value.id];
            let may_fail = match &term.what {
                What::Op(op) => op.is_aggregate() || matches!(op, Op::AcrossExtra { .. }),
                what => matches!(what, What::Matrix(_)),
            };
            if term.groups.is_some() || may_fail {
                term.place = Some(line);
            }
        });
        Ok(value)
    }

    fn arguments(&mut self) -> Parsed<Vec<Argument<'s, 'b>>> {
        let mut arguments = Vec::new();
        while self.peek() != Token::Close {
            let mut name = None;
            if self.peek() == Token::Name && self.peek_second() == Token::Assign {
                name = Some(self.text());
                self.next += 2;
            }
            arguments.push(Argument { name, value: self.expression(0)? });
            if !self.eat(Token::Comma) {
                break;
            }
        }
        Ok(arguments)
    }

    /// `(x, "patterns")`, or a parameter in place of the text.
    pub(super) fn value_and_patterns(&mut self) -> Parsed<(DynamicExpr<'b>, Patterns)> {
        let open = self.span();
        self.expect(Token::Open, "`(`, a value and patterns")?;
        let value = self.expression(0)?;
        self.expect(Token::Comma, "`,` and patterns")?;
        let wanted = "patterns in quotes, or a parameter whose default is such a text";
        let patterns = match self.patterns.get(self.text()).cloned() {
            Some(parameter) => {
                self.expect(Token::Name, wanted)?;
                parameter
            }
            None => self.builder.patterns(self.expect(Token::Text, wanted)?.trim_matches('"')),
        };
        self.close(open)?;
        Ok((value, patterns))
    }

    /// Takes the `)` that belongs to the `(` at `open`.
    pub(super) fn close(&mut self, open: Range<usize>) -> Parsed<()> {
        if self.eat(Token::Close) {
            return Ok(());
        }
        let gap = self.source.get(self.tokens[self.next - 1].span.end..self.span().start);
        if self.peek() == Token::End || gap.is_some_and(|gap| gap.contains('\n')) {
            return Err(
                self.place(ProgramError::new("this `(` is never closed").help("add `)`"), open)
            );
        }
        Err(self.unexpected("an operator, `,` or `)`"))
    }
}
