//! Variables, and the functions that a program defines, which are inlined where they are called.

use std::ops::Range;

use itertools::Itertools;

use super::{
    Parsed, Parser, RESERVED, STATEMENTS,
    names::{Call, Definition},
};
use crate::language::{
    ProgramError,
    error::abridged,
    expression::DynamicExpr,
    functions::{self, Argument, Signature},
    lexer::Token,
};

impl<'s, 'b> Parser<'s, 'b> {
    pub(super) fn value_of(&mut self, name: &'s str) -> Option<DynamicExpr<'b>> {
        if let Some(call) = self.names.calls.last_mut() {
            if let Some(&local) = call.local.get(name) {
                return self.builder.get(local);
            }
            if self.names.global.contains_key(name) {
                call.globals_read.insert(name);
            }
        }
        self.builder.get(*self.names.global.get(name)?)
    }

    pub(super) fn assign(&mut self, name: &'s str, value: DynamicExpr<'b>) -> Parsed<()> {
        let names = match self.names.calls.last_mut() {
            Some(call) if call.globals_read.contains(name) => {
                let mistake =
                    format!("a function cannot change `{}`, which is outside it", abridged(name));
                return Err(
                    ProgramError::new(mistake).help("pass it as an argument, or use another name")
                );
            }
            Some(call) => &mut call.local,
            None => &mut self.names.global,
        };
        let variable = *names.entry(name).or_insert_with(|| self.builder.new_variable(name));
        self.builder.set(variable, value);
        Ok(())
    }

    /// After `fn`: `name(a, b) = value` or `name(a, b) { ... return value }`.
    pub(super) fn define(&mut self, start: &Range<usize>) -> Parsed<()> {
        let span = self.span();
        let name = self.expect(Token::Name, "the function's name")?;
        let open = self.span();
        let mut parameters = Vec::new();
        self.expect(Token::Open, "`(` and the function's arguments")?;
        while self.peek() != Token::Close && (parameters.is_empty() || self.eat(Token::Comma)) {
            parameters.push(self.expect(Token::Name, "the name of an argument")?);
        }
        self.close(open)?;
        let shown = abridged(name);
        let refused = |message: String, span| Err(self.place(ProgramError::new(message), span));
        if self.depth > 0 {
            return refused("a function is defined outside all braces".into(), start.clone());
        }
        if RESERVED.contains(&name) {
            return refused(format!("`{shown}` is reserved"), span);
        }
        if self.definitions.contains_key(name) {
            return refused(format!("`{shown}` is defined twice"), span);
        }
        if let Some(twice) = parameters.iter().duplicates().next() {
            return refused(format!("`{shown}` has two arguments `{}`", abridged(twice)), span);
        }
        self.definitions.insert(name, Definition { parameters, body: self.next });
        self.skip_body()
    }

    fn skip_body(&mut self) -> Parsed<()> {
        if self.eat(Token::Assign) {
            while !matches!(self.peek(), Token::LineEnd | Token::End) {
                self.advance();
            }
            return Ok(());
        }
        let open = self.open_block()?;
        let mut depth = 1;
        while depth > 0 {
            if !self.goes_on(&open)? {
                depth -= 1;
            } else if self.peek() == Token::OpenBlock {
                depth += 1;
            }
            self.advance();
        }
        Ok(())
    }

    /// Parses the body of a defined function again, with these arguments.
    pub(super) fn inline(
        &mut self,
        function: &'s str,
        arguments: &[Argument<'_, 'b>],
        span: Range<usize>,
    ) -> Parsed<DynamicExpr<'b>> {
        let Definition { parameters, body } = self.definitions[function].clone();
        let shown = abridged(function);
        if self.names.calls.iter().any(|call| call.function == function) {
            let mistake = ProgramError::new(format!("`{shown}` calls itself"));
            return Err(self.place(mistake.help("write a loop in place of recursion"), span));
        }
        let count = parameters.len();
        let signature = Signature { names: &parameters, required: count, positional: count };
        let values = functions::matched(function, &signature, arguments);
        let values = values.map_err(|mistake| self.place(mistake, span))?;
        self.names.calls.push(Call { function, ..Call::default() });
        for (name, value) in parameters.into_iter().zip(values.into_iter().flatten()) {
            self.assign(name, value)?;
        }
        let after_call = std::mem::replace(&mut self.next, body);
        let value = self.function_body()?;
        self.next = after_call;
        let call = self.names.calls.pop().expect("the call was begun above");
        for local in call.local.into_values() {
            self.builder.forget(local);
        }
        Ok(value)
    }

    fn function_body(&mut self) -> Parsed<DynamicExpr<'b>> {
        if self.eat(Token::Assign) {
            let value = self.expression(0)?;
            if !matches!(self.peek(), Token::LineEnd | Token::End) {
                return Err(self.unexpected("an operator or the end of the line"));
            }
            return Ok(value);
        }
        let open = self.open_block()?;
        while self.goes_on(&open)? {
            let is_assignment = self.peek_second() == Token::Assign;
            if is_assignment || STATEMENTS.contains(&self.text()) {
                self.statement()?;
                continue;
            }
            self.eat_word("return");
            let value = self.expression(0)?;
            if self.goes_on(&open)? {
                return Err(self.unexpected("`}` after the function's value"));
            }
            return Ok(value);
        }
        Err(self.unexpected("the function's value, as in `return value`"))
    }
}
