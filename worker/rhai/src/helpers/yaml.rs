//! YAML events to Rhai values. The crate's own loader expands aliases without bound.

use std::collections::HashMap;

use rhai::{Array, Dynamic, Map};
use yaml_rust2::Yaml;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::exact;
use crate::sandbox::budget;
use crate::sandbox::clock::Pace;
use crate::sandbox::guards::copy_size;
use crate::sandbox::limits::{Limits, check_nesting};

pub fn read(text: &str, limits: &Limits) -> Result<Dynamic, String> {
    // The parser may read a whole `[...]` before it gives one event.
    let mut pace = Pace::default();
    let characters = text.chars().take_while(move |_| pace.advance(8).and_then(|()| budget::check_memory()).is_ok());
    let mut reader = Reader { parser: Parser::new(characters), anchors: HashMap::new(), limits };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(document.unwrap_or_default()),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            _ if document.is_some() => return Err("the text holds more than one document".to_owned()),
            event => document = Some(reader.value(event, 0)?),
        }
    }
}

struct Reader<'a, Characters> {
    parser: Parser<Characters>,
    anchors: HashMap<usize, Dynamic>,
    limits: &'a Limits,
}

impl<Characters: Iterator<Item = char>> Reader<'_, Characters> {
    fn next(&mut self) -> Result<Event, String> {
        if budget::spend_operation() {
            return Err("stopped".to_owned());
        }
        let (event, _) = self.parser.next_token().map_err(|error| format!("invalid YAML: {error}"))?;
        Ok(event)
    }

    fn value(&mut self, event: Event, depth: usize) -> Result<Dynamic, String> {
        let (value, anchor) = match event {
            Event::Scalar(text, TScalarStyle::Plain, anchor, None) if has_leading_zero(&text) => (text.into(), anchor),
            Event::Scalar(text, TScalarStyle::Plain, anchor, tag)
                if tag.as_ref().is_none_or(|tag| tag.suffix != "str") =>
            {
                (plain_scalar(text), anchor)
            }
            Event::Scalar(text, _, anchor, _) => (text.into(), anchor),
            Event::SequenceStart(anchor, _) => (self.array(depth + 1)?.into(), anchor),
            Event::MappingStart(anchor, _) => (self.map(depth + 1)?.into(), anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias refers to the value that contains it")?;
                budget::reserve(copy_size(value, depth)?)?;
                return Ok(value.clone());
            }
            _ => return Err("invalid YAML: a value is missing".to_owned()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn array(&mut self, depth: usize) -> Result<Array, String> {
        check_nesting(depth)?;
        let mut items = Array::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.value(event, depth)?),
            }
            self.limits.check_array(items.len())?;
        }
    }

    fn map(&mut self, depth: usize) -> Result<Map, String> {
        check_nesting(depth)?;
        let mut fields = Map::new();
        loop {
            let (key, style) = match self.next()? {
                Event::MappingEnd => return Ok(fields),
                Event::Scalar(key, style, ..) => (key, style),
                _ => return Err("a map's key must be a plain value".to_owned()),
            };
            let event = self.next()?;
            let value = self.value(event, depth)?;
            if key == "<<" && style == TScalarStyle::Plain {
                merge(&mut fields, value)?;
            } else {
                fields.insert(key.into(), value);
            }
            self.limits.check_map(fields.len())?;
        }
    }
}

fn merge(fields: &mut Map, merged: Dynamic) -> Result<(), String> {
    for source in merged.try_cast_result::<Array>().unwrap_or_else(|single| vec![single]) {
        for (key, value) in source.try_cast::<Map>().ok_or("`<<` takes a map or a list of maps")? {
            fields.entry(key).or_insert(value);
        }
    }
    Ok(())
}

/// As a number, a postcode or an account number such as `007` would lose digits. Flow files keep it as text too.
fn has_leading_zero(text: &str) -> bool {
    matches!(text.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn plain_scalar(text: String) -> Dynamic {
    match Yaml::from_str(&text) {
        Yaml::Null => Dynamic::UNIT,
        Yaml::Boolean(truth) => truth.into(),
        Yaml::Integer(integer) => integer.into(),
        Yaml::Real(_) if text.parse::<serde_json::Number>().is_ok() => exact::number(&text),
        real @ Yaml::Real(_) => real.as_f64().map_or(Dynamic::UNIT, Dynamic::from_float),
        _ if text == "Null" || text == "NULL" => Dynamic::UNIT,
        _ => text.into(),
    }
}
