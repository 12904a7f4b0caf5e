//! CSV text as rows.

use std::collections::HashSet;
use std::io::Read;

use csv::{ReaderBuilder, StringRecord};
use rhai::{Array, Dynamic, Map, Module};

use super::documents::without_bom;
use super::strings::scalar_text;
use super::{define, excerpt, named, room};
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE, Timed};

/// The library lets an open quote run to the end of the text. Such a quote swallows this added row.
const LAST_ROW: &str = "end";

pub fn register(module: &mut Module) {
    define!(module, "parse_csv", |text: &str| named("parse_csv", || parse(text, &Map::new())));
    define!(module, "parse_csv", |text: &str, options: Map| named("parse_csv", || parse(text, &options)));
}

fn parse(text: &str, options: &Map) -> Result<Array, String> {
    let (mut delimiter, mut has_header) = (b',', true);
    for (name, value) in options {
        match name.as_str() {
            "delimiter" => match scalar_text(value).unwrap_or_default().as_bytes() {
                [byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(byte) => delimiter = *byte,
                _ => return Err("`delimiter` must be one ASCII character, such as \";\" or \"\\t\"".to_owned()),
            },
            "has_header" => has_header = value.as_bool().map_err(|_| "`has_header` must be true or false")?,
            _ => return Err(format!("the options are `delimiter` and `has_header`, not {}", excerpt(name))),
        }
    }
    budget::scratch(|| rows(without_bom(text), delimiter, has_header))
}

fn rows(text: &str, delimiter: u8, has_header: bool) -> Result<Array, String> {
    // The library makes a whole row at a time, however many fields it has.
    let widest = text.lines().map(|line| line.bytes().filter(|byte| *byte == delimiter).count()).max();
    budget::reserve(widest.unwrap_or(0) * size_of::<Dynamic>())?;
    let input = Timed(text.as_bytes().chain(&b"\n"[..]).chain(LAST_ROW.as_bytes()));
    let reader = ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input);
    let mut records = reader.into_records().peekable();
    let (mut rows, mut header, mut pace) = (Array::new(), None::<StringRecord>, Pace::default());
    while let Some(record) = records.next() {
        let record = record.map_err(|error| error.to_string())?;
        let at_line = |cause: String| format!("line {}: {cause}", line_of(&record, text));
        if records.peek().is_none() {
            if record.iter().eq([LAST_ROW]) {
                break;
            }
            return Err(at_line("a quote is never closed".to_owned()));
        }
        pace.advance(STEPS_PER_VALUE * record.len() + header.as_ref().map_or(0, |names| names.as_slice().len()))?;
        if has_header && header.is_none() {
            check_header(&record).map_err(at_line)?;
            header = Some(record);
            continue;
        }
        room::array(rows.len() + 1)?;
        rows.push(row(&record, header.as_ref()).map_err(at_line)?);
    }
    Ok(rows)
}

fn check_header(names: &StringRecord) -> Result<(), String> {
    room::map(names.len())?;
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(format!("the header names the column {} twice", excerpt(name))),
        None => Ok(()),
    }
}

fn row(record: &StringRecord, header: Option<&StringRecord>) -> Result<Dynamic, String> {
    let Some(names) = header else {
        room::array(record.len())?;
        return Ok(Dynamic::from_array(record.iter().map(Into::into).collect()));
    };
    if record.len() != names.len() {
        return Err(format!("the header has {} fields, and this row has {}", names.len(), record.len()));
    }
    Ok(Dynamic::from_map(names.iter().zip(record).map(|(name, field)| (name.into(), field.into())).collect()))
}

/// The library's position is before the line ends that it skipped.
fn line_of(record: &StringRecord, text: &str) -> usize {
    let after_previous = record.position().map_or(0, |position| position.byte() as usize);
    let rest = text.get(after_previous..).unwrap_or_default().trim_start_matches(['\r', '\n']);
    text[..text.len() - rest.len()].matches('\n').count() + 1
}
