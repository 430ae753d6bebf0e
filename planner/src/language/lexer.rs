//! Cuts the text of a program into tokens.

use std::ops::Range;

use logos::Logos;

use crate::Binary;

#[derive(Debug, Clone, Copy, PartialEq, Logos)]
#[logos(skip r"[ \t\u{a0}\u{feff}]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")]
    Name,
    #[regex(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", |lexer| lexer.slice().parse().ok())]
    #[token("inf", |_| f64::INFINITY)]
    #[token("true", |_| 1.0)]
    #[token("false", |_| 0.0)]
    Number(f64),
    #[regex(r#""[^"\n]*""#)]
    Text,
    #[token("+", |_| Binary::Add)]
    #[token("-", |_| Binary::Subtract)]
    #[token("*", |_| Binary::Multiply)]
    #[token("/", |_| Binary::Divide)]
    #[token("^", |_| Binary::Power)]
    #[token("<", |_| Binary::Less)]
    #[token("<=", |_| Binary::LessOrEqual)]
    #[token(">", |_| Binary::Greater)]
    #[token(">=", |_| Binary::GreaterOrEqual)]
    #[token("==", |_| Binary::Equal)]
    #[token("!=", |_| Binary::NotEqual)]
    #[token("and", |_| Binary::And)]
    #[token("or", |_| Binary::Or)]
    Operator(Binary),
    #[token("not")]
    Not,
    #[token("=")]
    Assign,
    #[token(":")]
    Colon,
    #[token(",")]
    Comma,
    #[token("(")]
    Open,
    #[token(")")]
    Close,
    #[token("{")]
    OpenBlock,
    #[token("}")]
    CloseBlock,
    #[token("\n")]
    LineEnd,
    /// Anything else. The operators of other languages are taken whole, to suggest ours.
    #[regex(r"\*\*|&&|\|\||//|[-+*/]=")]
    Stray,
    End,
}

/// A token and its bytes in the source.
pub(super) struct Spanned {
    pub token: Token,
    pub span: Range<usize>,
}

/// The tokens of `source`, ending in [`Token::End`]. A line goes on inside parentheses and after
/// an operator.
pub(super) fn tokens(source: &str) -> Vec<Spanned> {
    let mut tokens: Vec<Spanned> = Vec::new();
    let mut depth = 0usize;
    for (token, span) in Token::lexer(source).spanned() {
        let token = token.unwrap_or(Token::Stray);
        match token {
            Token::Open => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            _ => {}
        }
        let follows_operator =
            tokens.last().is_some_and(|last| matches!(last.token, Token::Operator(_)));
        let goes_on = depth > 0 || follows_operator;
        if token != Token::LineEnd || !goes_on {
            tokens.push(Spanned { token, span });
        }
    }
    let last = tokens.iter().rfind(|it| it.token != Token::LineEnd);
    let end = last.map_or(0, |last| last.span.end);
    tokens.push(Spanned { token: Token::End, span: end..end });
    tokens
}

/// Our way to write what a stray token means elsewhere.
pub(super) fn fix_for_stray(text: &str) -> Option<&'static str> {
    Some(match text.chars().next()? {
        _ if text == "**" => "a power is written `^`",
        _ if text == "//" => {
            "a comment starts with `#`, and `floor(a / b)` divides and rounds down"
        }
        '+' | '-' | '*' | '/' => "write it out, as in `a = a + b`",
        '&' => "write `and`",
        '|' => "write `or`",
        '!' | '~' => "write `not`",
        '@' => "write `dot(a, b)`, or for matrices `product` or `crossprod`",
        '%' => "write `a - b * floor(a / b)`",
        ';' => "put each statement on a line of its own",
        '.' => "functions are called as in `mean(X)`",
        '"' | '\'' | '“' | '”' => "a text stands between two \" on one line",
        '−' | '–' => "write `-`",
        _ => return None,
    })
}
