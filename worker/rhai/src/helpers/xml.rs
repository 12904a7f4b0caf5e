//! XML as maps. The parser reads no DTD, so it expands no declared entity and fetches nothing.

use std::collections::HashSet;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use rhai::{Dynamic, ImmutableString, Map, Module};

use super::documents::without_bom;
use super::{define, excerpt, named, room};
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};
use crate::sandbox::limits::check_nesting;

pub fn register(module: &mut Module) {
    define!(module, "parse_xml", |text: &str| named("parse_xml", || parse(text, &Map::new())));
    define!(module, "parse_xml", |text: &str, options: Map| named("parse_xml", || parse(text, &options)));
}

fn parse(text: &str, options: &Map) -> Result<Map, String> {
    let text = without_bom(text);
    let mut builder = Builder::default();
    for (name, value) in options {
        if name != "arrays" {
            return Err(format!("the only option is `arrays`, not {}", excerpt(name)));
        }
        let names = value.clone().into_typed_array::<ImmutableString>();
        builder.arrays.extend(names.map_err(|_| "`arrays` must be an array of element names")?);
    }
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    budget::scratch(|| builder.read(&mut reader)).map_err(|cause| {
        let line = text.bytes().take(reader.buffer_position() as usize).filter(|byte| *byte == b'\n').count() + 1;
        format!("line {line}: {cause}")
    })?;
    Ok(builder.document)
}

fn invalid(error: impl std::fmt::Display) -> String {
    format!("invalid XML: {}", error.to_string().chars().take(200).collect::<String>())
}

fn is_blank(text: &str) -> bool {
    text.trim_ascii().is_empty()
}

struct Element {
    name: String,
    fields: Map,
    text: String,
    has_children: bool,
}

#[derive(Default)]
struct Builder {
    arrays: HashSet<ImmutableString>,
    open: Vec<Element>,
    document: Map,
    pace: Pace,
}

impl Builder {
    fn read(&mut self, reader: &mut Reader<&[u8]>) -> Result<(), String> {
        loop {
            let event = reader.read_event().map_err(invalid)?;
            self.pace.advance(4 * STEPS_PER_VALUE + event.len())?;
            match event {
                Event::Start(tag) => self.start(&tag)?,
                Event::End(_) => self.end()?,
                Event::Text(text) => self.text(&text.xml10_content())?,
                Event::CData(text) => self.text(&text.xml10_content())?,
                Event::GeneralRef(reference) => self.reference(&reference)?,
                Event::Eof => break,
                _ => {}
            }
        }
        match self.open.last() {
            Some(element) => Err(invalid(format!("the element {} is never closed", excerpt(&element.name)))),
            None if self.document.is_empty() => Err(invalid("there is no element")),
            None => Ok(()),
        }
    }

    fn start(&mut self, tag: &BytesStart) -> Result<(), String> {
        check_nesting(self.open.len() + 1)?;
        let name = tag.name().0;
        if !name.starts_with(|first: char| first.is_alphabetic() || matches!(first, '_' | ':')) {
            return Err(invalid(format!("{} is not an element's name", excerpt(name))));
        }
        if !self.document.is_empty() {
            return Err(invalid("there is more than one root element"));
        }
        let mut fields = Map::new();
        for attribute in tag.attributes().with_checks(false) {
            self.pace.advance(4 * STEPS_PER_VALUE)?;
            let attribute = attribute.map_err(invalid)?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(invalid)?;
            if fields.insert(format!("@{}", attribute.key.0).into(), Dynamic::from(value.into_owned())).is_some() {
                return Err(invalid(format!("the attribute {} is repeated", excerpt(attribute.key.0))));
            }
            room::map(fields.len())?;
        }
        self.open.push(Element { name: name.to_owned(), fields, text: String::new(), has_children: false });
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        let Element { name, mut fields, text, has_children } =
            self.open.pop().ok_or_else(|| invalid("an end tag has no start"))?;
        let value = if fields.is_empty() {
            text.into()
        } else {
            let is_layout = text.is_empty() || (has_children && is_blank(&text));
            if !is_layout {
                room::gather(&mut fields, "#text", text.into(), false)?;
            }
            Dynamic::from_map(fields)
        };
        let siblings = self.open.last_mut().map_or(&mut self.document, |parent| {
            parent.has_children = true;
            &mut parent.fields
        });
        room::gather(siblings, &name, value, self.arrays.contains(name.as_str()))
    }

    fn text(&mut self, text: &str) -> Result<(), String> {
        match self.open.last_mut() {
            Some(element) => element.text.push_str(text),
            None if is_blank(text) => {}
            None => return Err(invalid("there is text outside the root element")),
        }
        budget::check_memory()
    }

    fn reference(&mut self, reference: &BytesRef) -> Result<(), String> {
        if let Some(character) = reference.resolve_char_ref().map_err(invalid)? {
            return self.text(character.encode_utf8(&mut [0; 4]));
        }
        let unknown =
            || format!("the entity {} is not one of XML's five, and no other is expanded", excerpt(reference));
        self.text(resolve_xml_entity(reference).ok_or_else(unknown)?)
    }
}
