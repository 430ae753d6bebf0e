//! Loops and branches.

use std::ops::Range;

use super::{Parsed, Parser};
use crate::{
    Op,
    language::{ProgramError, expression::DynamicExpr, flow::Widened, lexer::Token},
};

impl<'b> Parser<'_, 'b> {
    /// After `repeat` or `while`: `[count] [while c | until c] { ... } [until c | while c]`.
    pub(super) fn repeat(&mut self, word: &str, start: &Range<usize>) -> Parsed<()> {
        if word == "while" {
            // The word is also the start of the loop's condition.
            self.next -= 1;
        }
        let first = self.next;
        loop {
            let mark = self.builder.mark();
            let names = self.names.clone();
            let until = self.loop_body(start)?;
            let widened = self.builder.widened();
            if widened.is_empty() {
                self.builder.end_loop(until, Some(self.line(start)));
                return Ok(());
            }
            // Build the loop again with wider variables, so that `total = 0` can start a sum of rows.
            self.builder.go_back(mark);
            self.next = first;
            self.names = names;
            for Widened { variable, kind } in widened {
                let entry = self.builder.get(variable).expect("a variable with a head has a value");
                let spread = self.builder.operation(Op::Spread, &[entry], kind);
                self.builder.set(variable, spread.with_extra(entry.extra()));
            }
        }
    }

    /// Begins a loop and builds its body. Returns what ends it early.
    fn loop_body(&mut self, start: &Range<usize>) -> Parsed<Option<DynamicExpr<'b>>> {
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
        let trailing = self.stop()?;
        let end = self.next;
        // A leading condition is parsed once more, as the test before the next iteration.
        self.next = leading;
        let before_next = builder.between_iterations(false, || self.stop())?;
        self.next = end;
        let until = match (trailing, before_next) {
            (Some(trailing), Some(before_next)) => Some(trailing.or(before_next)),
            (only, None) | (None, only) => only,
        };
        if until.is_none() && !has_count {
            let mistake = ProgramError::new("this loop never ends")
                .help("give it a count, an `until` or a `while`");
            return Err(self.place(mistake, start.clone()));
        }
        Ok(until.map(|until| builder.ending(until)))
    }

    /// An `until` or a `while`, as the condition on which the loop stops.
    fn stop(&mut self) -> Parsed<Option<DynamicExpr<'b>>> {
        let is_while = self.text() == "while";
        let span = self.span();
        if !self.eat_word("while") && !self.eat_word("until") {
            return Ok(None);
        }
        let condition = self.expression(0)?;
        self.builder.need_condition(condition);
        self.checked(Some(if is_while { !condition } else { condition }), span)
    }

    /// After `if`: `c { ... } [else { ... } | else if ...]`.
    pub(super) fn branch(&mut self, start: &Range<usize>) -> Parsed<()> {
        self.descend()?;
        let condition = self.expression(0)?;
        let branch = self.builder.begin_branch(condition, Some(self.line(start)));
        self.checked((), start.clone())?;
        self.block()?;
        let after_yes = self.builder.begin_else(&branch);
        self.checked((), start.clone())?;
        self.skip_lines_before("else");
        if self.eat_word("else") {
            let span = self.span();
            if self.eat_word("if") {
                self.branch(&span)?;
            } else {
                self.block()?;
            }
        }
        self.builder.end_branch(&branch, &after_yes);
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
        self.expect(Token::OpenBlock, "`{`")?;
        Ok(open)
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
