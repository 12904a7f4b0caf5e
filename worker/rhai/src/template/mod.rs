//! Handlebars with Flowgen's rules: a missing path is an error, maps and lists are JSON, and the
//! caller learns which parts of the output were values.

mod helpers;
mod rewrite;

use std::io;

use handlebars::template::Parameter;
use handlebars::{Context, Output, RenderContext, RenderErrorReason, Renderable};

#[derive(Clone)]
pub struct Template(handlebars::Template);

impl Template {
    pub fn compile(source: &str) -> Result<Self, String> {
        rewrite::refuse_deep_nesting(source)?;
        let mut template = handlebars::Template::compile(source).map_err(|error| {
            let reason = error.reason().to_string();
            let reason = reason.trim_end_matches([' ', ':', '.']);
            match error.pos() {
                Some((line, column)) => format!("{reason} (line {line}, column {column} of the template)"),
                None => reason.to_owned(),
            }
        })?;
        rewrite::apply_rules(&mut template, 0)?;
        Ok(Self(template))
    }

    /// Literal text at even indexes, the text of one `{{value}}` at each odd one.
    pub fn pieces(&self, context: &Context, max_bytes: usize) -> Result<Vec<String>, String> {
        let mut output = Pieces { finished: Vec::new(), current: String::new(), room: max_bytes };
        self.0.render(&helpers::REGISTRY, context, &mut RenderContext::new(None), &mut output).map_err(|error| {
            match error.reason() {
                RenderErrorReason::Other(message) => message.clone(),
                RenderErrorReason::IOError(_) => format!("the rendered text is longer than {max_bytes} bytes"),
                RenderErrorReason::InvalidJsonIndex(key) => format!("a list has no field `{key}`"),
                reason => reason.to_string(),
            }
        })?;
        output.finished.push(output.current);
        Ok(output.finished)
    }

    pub fn text(&self, context: &Context, max_bytes: usize) -> Result<String, String> {
        Ok(self.pieces(context, max_bytes)?.concat())
    }
}

/// A path into the data. It is parsed ahead, because the parser does not work on a run's stack (see `stack::fixed`).
pub struct Path(Option<Parameter>);

impl Path {
    pub fn parse(source: &str) -> Self {
        Self(handlebars::Path::parse(source).ok().map(Parameter::Path))
    }

    /// The JSON of the value that it leads to.
    pub fn json_in(&self, context: &Context) -> Option<String> {
        let found = self.0.as_ref()?.expand(&helpers::REGISTRY, context, &mut RenderContext::new(None)).ok()?;
        (!found.is_value_missing()).then(|| found.value().to_string())
    }
}

/// Recognised by its address, not its content, so no text can pass for it.
static BOUNDARY: [u8; 1] = [0];

fn boundary() -> &'static str {
    str::from_utf8(&BOUNDARY).expect("NUL is valid UTF-8")
}

struct Pieces {
    finished: Vec<String>,
    current: String,
    room: usize,
}

impl Output for Pieces {
    fn write(&mut self, text: &str) -> io::Result<()> {
        self.room = self.room.checked_sub(text.len()).ok_or(io::ErrorKind::OutOfMemory)?;
        if std::ptr::eq(text, boundary()) {
            self.finished.push(std::mem::take(&mut self.current));
        } else {
            self.current.push_str(text);
        }
        Ok(())
    }
}
