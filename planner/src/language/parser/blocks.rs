//! Loops and branches.

use std::ops::Range;

use super::{Parsed, Parser, Value};
use crate::{
    Op,
    language::{ProgramError, lexer::Token},
};

impl<'b> Parser<'_, 'b> {
    /// After `repeat` or `while`: `[count] [while c | until c] { ... } [until c | while c]`.
    pub(super) fn repeat(&mut self, word: &str, start: &Range<usize>) -> Parsed<()> {
        self.next -= usize::from(word == "while");
        let first = self.next;
        loop {
            let (mark, names) = (self.builder.mark(), self.names.clone());
            let until = self.loop_body(start)?;
            let widened = self.builder.widened();
            if widened.is_empty() {
                self.builder.end_loop(until, Some(self.line(start)));
                return Ok(());
            }
            // So `total = 0` can start a sum of rows.
            self.builder.go_back(mark);
            (self.next, self.names) = (first, names);
            for (variable, kind) in widened {
                let entry = self.builder.get(variable).expect("a variable with a head has a value");
                let spread = self.builder.operation(Op::Spread, &[entry], kind);
                self.builder.set(variable, spread.with_extra(entry.extra()));
            }
        }
    }

    /// Begins a loop and builds its body. Returns what ends it early.
    fn loop_body(&mut self, start: &Range<usize>) -> Parsed<Option<Value<'b>>> {
        let builder = self.builder;
        let has_count = !matches!(self.text(), "{" | "while" | "until" | "\n");
        let count =
            if has_count { self.expression(0)? } else { builder.constant(f64::INFINITY).dynamic() };
        let leading = self.next;
        let stops_at_once = builder.between_iterations(true, || self.stop())?;
        builder.begin_loop(count, stops_at_once.map(|stops| !stops));
        self.checked((), start.clone())?;
        self.block()?;
        // A `while` on a line of its own starts the next loop.
        self.skip_lines_before("until");
        let (trailing, end) = (self.stop()?, self.next);
        self.next = leading;
        let before_next = builder.between_iterations(false, || self.stop())?;
        self.next = end;
        let until = trailing.into_iter().chain(before_next).reduce(|one, other| one.or(other));
        if until.is_none() && !has_count {
            let mistake = ProgramError::new("this loop never ends");
            return Err(
                self.place(mistake.help("give it a count, an `until` or a `while`"), start.clone())
            );
        }
        Ok(until)
    }

    /// An `until` or a `while`, as the condition on which the loop stops.
    fn stop(&mut self) -> Parsed<Option<Value<'b>>> {
        let (is_while, span) = (self.text() == "while", self.span());
        if !self.eat_word("while") && !self.eat_word("until") {
            return Ok(None);
        }
        let condition = self.expression(0)?;
        self.builder.need_scalar("the condition", condition);
        self.checked(Some(if is_while { !condition } else { condition }), span)
    }

    /// After `if`: `c { ... } [else { ... } | else if ...]`.
    pub(super) fn branch(&mut self, start: &Range<usize>) -> Parsed<()> {
        self.descend()?;
        let condition = self.expression(0)?;
        self.builder.branches(condition, Some(self.line(start)), |holds| {
            self.checked((), start.clone())?;
            if holds {
                return self.block();
            }
            self.skip_lines_before("else");
            match (self.eat_word("else"), self.span()) {
                (false, _) => Ok(()),
                (true, span) if self.eat_word("if") => self.branch(&span),
                (true, _) => self.block(),
            }
        })?;
        self.depth -= 1;
        Ok(())
    }

    fn block(&mut self) -> Parsed<()> {
        let open = self.open_block()?;
        self.descend()?;
        while self.goes_on(&open)? {
            self.statement()?;
        }
        self.depth -= 1;
        self.advance();
        Ok(())
    }

    pub(super) fn open_block(&mut self) -> Parsed<Range<usize>> {
        self.skip_lines_before("{");
        let open = self.span();
        self.expect(Token::OpenBlock, "`{`").map(|_| open)
    }

    /// Whether a statement comes before the `}` of the block that `open` starts.
    pub(super) fn goes_on(&mut self, open: &Range<usize>) -> Parsed<bool> {
        while self.eat(Token::LineEnd) {}
        if self.peek() == Token::End {
            let mistake = ProgramError::new("this `{` is never closed").help("add `}`");
            return Err(self.place(mistake, open.clone()));
        }
        Ok(self.peek() != Token::CloseBlock)
    }

    fn skip_lines_before(&mut self, word: &str) {
        let here = self.next;
        while self.eat(Token::LineEnd) {}
        if self.text() != word {
            self.next = here;
        }
    }
}
