//! Names, and the functions that a program defines, which are inlined where they are called.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use itertools::Itertools;

use super::{Parsed, Parser, RESERVED, STATEMENTS, Value};
use crate::language::{
    ProgramError,
    error::abridged,
    functions::{self, Argument},
    lexer::Token,
};

#[derive(Clone)]
pub(super) struct Definition<'s> {
    parameters: Vec<&'s str>,
    /// The token after the parameters.
    body: usize,
}

/// The builder's variable for each name.
#[derive(Clone, Default)]
pub(super) struct Names<'s> {
    global: BTreeMap<&'s str, usize>,
    calls: Vec<Call<'s>>,
}

#[derive(Clone, Default)]
struct Call<'s> {
    function: &'s str,
    local: BTreeMap<&'s str, usize>,
    globals_read: BTreeSet<&'s str>,
}

impl<'s> Names<'s> {
    pub fn visible(&self) -> impl Iterator<Item = &'s str> {
        let local = self.calls.last().into_iter().flat_map(|call| call.local.keys());
        local.chain(self.global.keys()).copied()
    }
}

impl<'s, 'b> Parser<'s, 'b> {
    pub(super) fn value_of(&mut self, name: &'s str) -> Option<Value<'b>> {
        if let Some(call) = self.names.calls.last_mut() {
            if let Some(&local) = call.local.get(name) {
                return self.builder.get(local);
            }
            call.globals_read.extend(self.names.global.contains_key(name).then_some(name));
        }
        self.builder.get(*self.names.global.get(name)?)
    }

    pub(super) fn assign(&mut self, name: &'s str, value: Value<'b>) -> Parsed<()> {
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
        let (open, mut parameters) = (self.span(), Vec::new());
        self.expect(Token::Open, "`(` and the function's arguments")?;
        while self.peek() != Token::Close && (parameters.is_empty() || self.eat(Token::Comma)) {
            parameters.push(self.expect(Token::Name, "the name of an argument")?);
        }
        self.close(open)?;
        let shown = abridged(name);
        let mistake = match parameters.iter().duplicates().next() {
            _ if self.depth > 0 => {
                Some(("a function is defined outside all braces".into(), start.clone()))
            }
            _ if RESERVED.contains(&name) => Some((format!("`{shown}` is reserved"), span)),
            _ if self.definitions.contains_key(name) => {
                Some((format!("`{shown}` is defined twice"), span))
            }
            twice => {
                twice.map(|it| (format!("`{shown}` has two arguments `{}`", abridged(it)), span))
            }
        };
        if let Some((mistake, span)) = mistake {
            return Err(self.place(ProgramError::new(mistake), span));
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
        let (open, mut depth) = (self.open_block()?, 1);
        while depth > 0 {
            let goes_on = self.goes_on(&open)?;
            depth = depth + usize::from(self.peek() == Token::OpenBlock) - usize::from(!goes_on);
            self.advance();
        }
        Ok(())
    }

    pub(super) fn inline(
        &mut self,
        function: &'s str,
        arguments: &[Argument<'_, 'b>],
        span: Range<usize>,
    ) -> Parsed<Value<'b>> {
        let (Definition { parameters, body }, shown) =
            (self.definitions[function].clone(), abridged(function));
        if self.names.calls.iter().any(|call| call.function == function) {
            let mistake = ProgramError::new(format!("`{shown}` calls itself"));
            return Err(self.place(mistake.help("write a loop in place of recursion"), span));
        }
        let values = functions::matched(
            function,
            &parameters,
            (parameters.len(), parameters.len()),
            arguments,
        );
        let values = values.map_err(|mistake| self.place(mistake, span))?;
        self.names.calls.push(Call { function, ..Call::default() });
        for (name, value) in parameters.into_iter().zip(values.into_iter().flatten()) {
            self.assign(name, value)?;
        }
        let after_call = std::mem::replace(&mut self.next, body);
        let value = self.function_body()?;
        self.next = after_call;
        let locals = self.names.calls.pop().into_iter().flat_map(|call| call.local.into_values());
        locals.for_each(|local| self.builder.forget(local));
        Ok(value)
    }

    fn function_body(&mut self) -> Parsed<Value<'b>> {
        if self.eat(Token::Assign) {
            let value = self.expression(0)?;
            let is_whole = matches!(self.peek(), Token::LineEnd | Token::End);
            return if is_whole {
                Ok(value)
            } else {
                Err(self.unexpected("an operator or the end of the line"))
            };
        }
        let open = self.open_block()?;
        while self.goes_on(&open)? {
            let is_assignment = self.tokens[self.next + 1].0 == Token::Assign;
            if is_assignment || STATEMENTS.contains(&self.text()) {
                self.statement()?;
                continue;
            }
            self.eat_word("return");
            let value = self.expression(0)?;
            return if self.goes_on(&open)? {
                Err(self.unexpected("`}` after the function's value"))
            } else {
                Ok(value)
            };
        }
        Err(self.unexpected("the function's value, as in `return value`"))
    }
}
