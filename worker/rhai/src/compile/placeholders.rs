//! A resource script is a template, yet event data never becomes code.
//!
//! Each tag is swapped for a marker, and Rhai's tokenizer says where the marker fell. In code it
//! becomes a variable that holds the value; a string that contains markers becomes a variable that
//! holds the rendered text. The script is then compiled once, and the variables are looked up per event.

use std::cell::RefCell;
use std::collections::HashMap;

use handlebars::Context;
use regex::Regex;
use rhai::{Dynamic, EvalAltResult, Token};
use serde_json::{Map, Value, json};

use super::Source;
use super::blocks::{self, Blocks};
use super::tags::{self, Kind, Tag};
use super::tokens::{Lexeme, tokens};
use super::usage::Usage;
use crate::engine::variable;
use crate::failure::Failure;
use crate::json;
use crate::sandbox::budget;
use crate::sandbox::limits::Limits;
use crate::template::{Path, Template};

pub struct Environment {
    pub variables: HashMap<String, String>,
    /// False when only checking: the variables of the place where the flow will run are unknown.
    pub is_complete: bool,
}

enum Lookup {
    Path(String, Path),
    /// A helper's result, which is text that may spell a number or a boolean.
    HelperCall(Template),
    Text(Vec<Part>),
}

enum Part {
    Literal(String),
    Rendered(Template),
}

#[derive(Default)]
pub struct Lookups {
    marker: Option<Regex>,
    /// By the number of the first tag in each.
    lookups: HashMap<usize, Lookup>,
    variables: Map<String, Value>,
    pub needs_context: bool,
    pub usage: Usage,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

pub fn with_event<T>(read: impl FnOnce(&Context) -> T) -> T {
    CONTEXT.with_borrow(|context| read(context.as_ref().expect("a script with placeholders remembers its event")))
}

impl Lookups {
    /// Placeholders see the event as it arrived, whatever the script then does to its copy.
    pub fn remember_event(&self, event: &Dynamic, limits: &Limits) -> Result<(), String> {
        if self.needs_context {
            let mut context = json!({"env": self.variables});
            context["event"] = json::to_tree(event, limits)?;
            CONTEXT.set(Some(context.into()));
        }
        Ok(())
    }

    pub fn forget_event(&self) {
        if self.needs_context {
            CONTEXT.set(None);
        }
    }

    /// The token that the parser gets in place of one that holds a marker.
    pub fn replace(&self, token: Token) -> Token {
        let found = self.markers_in(&token).first().and_then(|&(number, _)| Some((number, self.lookups.get(&number)?)));
        let Some((number, lookup)) = found else {
            return token;
        };
        match (token, lookup.constant()) {
            (Token::StringConstant(_), Some(text)) => Token::StringConstant(Box::new(text.into())),
            _ => variable(format!("${number}")),
        }
    }

    pub fn value(&self, number: &str, limits: &Limits) -> Result<Dynamic, Box<EvalAltResult>> {
        let lookup = number.parse().ok().and_then(|number: usize| self.lookups.get(&number));
        let lookup = lookup.ok_or("unknown placeholder")?;
        Ok(budget::scratch(|| with_event(|context| lookup.value(context, limits)))?)
    }

    fn markers_in(&self, token: &Token) -> Vec<(usize, std::ops::Range<usize>)> {
        let (Some(marker), Some(text)) = (&self.marker, text_of(token)) else {
            return Vec::new();
        };
        let found = marker.captures_iter(text);
        found.filter_map(|found| Some((found[1].parse().ok()?, found.get_match().range()))).collect()
    }
}

fn text_of(token: &Token) -> Option<&str> {
    match token {
        Token::Identifier(text) => Some(text),
        Token::StringConstant(text) | Token::InterpolatedString(text) => Some(text),
        _ => None,
    }
}

impl Lookup {
    /// The text of a string whose only placeholders are environment variables.
    fn constant(&self) -> Option<&str> {
        let Self::Text(parts) = self else {
            return None;
        };
        match &parts[..] {
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    fn value(&self, context: &Context, limits: &Limits) -> Result<Dynamic, String> {
        match self {
            Self::Path(written, path) => {
                let json = path.json_in(context).ok_or_else(|| format!("`{written}` is missing"))?;
                Ok(json::read(json.as_bytes(), limits)?.value)
            }
            Self::HelperCall(template) => {
                let json = template.text(context, limits.max_string_size)?;
                Ok(json::read(json.as_bytes(), limits)?.value)
            }
            Self::Text(parts) => {
                let mut text = String::new();
                for part in parts {
                    match part {
                        Part::Literal(literal) => text.push_str(literal),
                        Part::Rendered(template) => text.push_str(&template.text(context, limits.max_string_size)?),
                    }
                    limits.check_string(text.len())?;
                }
                Ok(text.into())
            }
        }
    }
}

/// What stands in the compiled code in place of a tag, or of the tags up to `last` and the text between them.
enum Edit {
    Write { code: String, last: usize },
    Block,
}

struct Expansion<'a> {
    code: &'a str,
    tags: Vec<Tag<'a>>,
    environment: &'a Environment,
    stem: String,
    lookups: Lookups,
    /// A tag with no edit, such as one in a comment, is left alone.
    edits: HashMap<usize, Edit>,
}

pub fn expand(source: &Source, environment: &Environment) -> Result<(Blocks, Lookups), Failure> {
    let mut stem = "Zq".to_owned();
    while source.code.contains(&stem) || source.modules.values().any(|module| module.contains(&stem)) {
        stem.push('x');
    }
    let mut expansion = Expansion {
        code: source.code,
        tags: tags::find(source.code),
        environment,
        lookups: Lookups { marker: Some(tags::regex(&format!(" ?{stem}([0-9]+)Z ?"))), ..Lookups::default() },
        stem,
        edits: HashMap::new(),
    };
    let lexemes = tokens(&expansion.marked_code());
    for index in 0..lexemes.len() {
        expansion.plan(&lexemes, index)?;
    }
    Ok((expansion.apply_edits()?, expansion.lookups))
}

impl Expansion<'_> {
    fn marker(&self, number: usize) -> String {
        format!(" {}{number}Z ", self.stem)
    }

    fn marked_code(&self) -> String {
        let (mut marked, mut copied) = (String::new(), 0);
        for (number, tag) in self.tags.iter().enumerate() {
            marked += &self.code[copied..tag.span.start];
            marked += &self.marker(number);
            copied = tag.span.end;
        }
        marked + &self.code[copied..]
    }

    fn plan(&mut self, lexemes: &[Lexeme], index: usize) -> Result<(), Failure> {
        let lexeme = &lexemes[index];
        let markers = self.lookups.markers_in(&lexeme.token);
        let (Some((first, start)), Some((last, end))) = (markers.first().cloned(), markers.last().cloned()) else {
            return Ok(());
        };
        if lexeme.is_render_argument {
            return Ok(());
        }
        (first..=last).for_each(|number| self.note_mentions(number));
        let position = self.tags[first].position;
        let here = |message: String| Failure::at(position, message);
        let lookup = match (&lexeme.token, text_of(&lexeme.token)) {
            (Token::Identifier(_), _) | (_, None) => self.plan_code(first).map_err(here)?,
            (_, Some(text)) => {
                let span = if lexeme.is_interpolated_text { start.start..end.end } else { 0..text.len() };
                Some(Lookup::Text(self.parts(text, span, &markers).map_err(here)?))
            }
        };
        let Some(lookup) = lookup else {
            return Ok(());
        };
        let is_constant = lookup.constant().is_some();
        if !is_constant && !lexeme.is_interpolated_text && is_a_name(lexemes, index) {
            return Err(here("a placeholder is a value and cannot be a name; use map[...] for a computed key".into()));
        }
        self.lookups.needs_context |= !is_constant || lexeme.is_interpolated_text;
        self.lookups.lookups.insert(first, lookup);
        let marker = self.marker(first);
        let replaced = &self.code[self.tags[first].span.start..self.tags[last].span.end];
        let wrap = if lexeme.is_interpolated_text { ("${", "}") } else { ("", "") };
        let width = marker.len() + wrap.0.len() + wrap.1.len();
        let blank = tags::blank(replaced);
        let padding = &blank[width.min(blank.find('\n').unwrap_or(blank.len()))..];
        // A quoted string cannot span lines unless each ends in a backslash.
        let padding = if wrap.0.is_empty() { &padding.replace('\n', "\\\n") } else { padding };
        let code = [wrap.0, &marker, padding, wrap.1].concat();
        self.edits.insert(first, Edit::Write { code, last });
        Ok(())
    }

    fn note_mentions(&mut self, number: usize) {
        for (root, field) in self.tags[number].mentions() {
            if root == "event" {
                self.lookups.usage.note_event(field);
            } else if let Some((name, value)) = field.and_then(|name| self.environment.variables.get_key_value(name)) {
                self.lookups.variables.insert(name.clone(), value.as_str().into());
            }
        }
    }

    /// The text of an `{{env.X}}` tag, if it is one and the variable is known.
    fn variable_text(&self, tag: &Tag) -> Result<Option<&str>, String> {
        let Some(name) = tag.variable() else {
            return Ok(None);
        };
        match self.environment.variables.get(name) {
            None if self.environment.is_complete => Err(format!("the environment variable {name} is not set")),
            text => Ok(text.map(String::as_str)),
        }
    }

    fn plan_code(&mut self, number: usize) -> Result<Option<Lookup>, String> {
        let tag = &self.tags[number];
        let edit = match (tag.kind, self.variable_text(tag)?) {
            (_, Some(text)) => Edit::Write { code: text.to_owned(), last: number },
            (Kind::Path, None) => return Ok(Some(Lookup::Path(tag.content.to_owned(), Path::parse(tag.content)))),
            (Kind::HelperCall, None) if tag.content.starts_with("lookup") => {
                return Err("`lookup` works only inside a string; index the map in Rhai instead".to_owned());
            }
            (Kind::HelperCall, None) => return Ok(Some(Lookup::HelperCall(Template::compile(tag.text)?))),
            _ => {
                self.lookups.needs_context = true;
                Edit::Block
            }
        };
        self.edits.insert(number, edit);
        Ok(None)
    }

    /// Splits a string's text. Inside one of our blocks every tag counts, `{{this}}` included.
    fn parts(
        &self,
        text: &str,
        span: std::ops::Range<usize>,
        markers: &[(usize, std::ops::Range<usize>)],
    ) -> Result<Vec<Part>, String> {
        let mut parts = Vec::new();
        let (mut pending, mut depth, mut copied) = (String::new(), 0, span.start);
        for (number, marker) in markers {
            let tag = &self.tags[*number];
            pending += &text[copied..marker.start];
            copied = marker.end;
            if depth == 0 {
                if tag.variable().is_some() {
                    pending += self.variable_text(tag)?.unwrap_or_default();
                    continue;
                }
                parts.push(Part::Literal(std::mem::take(&mut pending)));
            }
            pending += tag.text;
            depth += i32::from(tag.kind == Kind::Open) - i32::from(tag.kind == Kind::Close);
            if depth <= 0 {
                parts.push(Part::Rendered(Template::compile(&std::mem::take(&mut pending))?));
            }
        }
        if depth > 0 {
            return Err("a block that opens inside a string must close inside the same string".to_owned());
        }
        parts.push(Part::Literal(pending + &text[copied..span.end]));
        Ok(parts)
    }

    fn apply_edits(&self) -> Result<Blocks, Failure> {
        let mut builder = blocks::Builder::default();
        let mut copied = 0;
        for (number, tag) in self.tags.iter().enumerate() {
            let Some(edit) = self.edits.get(&number) else {
                continue;
            };
            builder.push_code(&self.code[copied..tag.span.start]);
            copied = match edit {
                Edit::Write { code, last } => {
                    builder.push_code(code);
                    self.tags[*last].span.end
                }
                Edit::Block => {
                    builder.push_tag(tag)?;
                    tag.span.end
                }
            };
        }
        builder.push_code(&self.code[copied..]);
        builder.finish()
    }
}

/// Whether the token stands where Rhai expects a key, a property, a function or a new variable.
fn is_a_name(lexemes: &[Lexeme], index: usize) -> bool {
    let before = index.checked_sub(1).map(|index| &lexemes[index].token);
    let after = lexemes.get(index + 1).map(|lexeme| &lexeme.token);
    matches!(before, Some(Token::Period | Token::Elvis | Token::Let | Token::Const | Token::Fn | Token::For))
        || matches!(after, Some(Token::Colon | Token::DoubleColon))
}
