use std::io::BufReader;

use rhai::Dynamic;

use crate::exact;
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE, Timed};
use crate::sandbox::limits::{Limits, check_nesting};

/// Longer JSON is parsed in a slower way that can be stopped.
const MAX_UNTIMED_BYTES: usize = 64 << 10;

pub fn write(value: &Dynamic, limits: &Limits) -> Result<Vec<u8>, String> {
    let mut writer = Writer { out: Vec::with_capacity(512), limits, pace: Pace::default() };
    budget::scratch(|| writer.value(value, 0))?;
    Ok(writer.out)
}

/// The value as templates take it.
pub fn to_tree(value: &Dynamic, limits: &Limits) -> Result<serde_json::Value, String> {
    let json = write(value, limits)?;
    let tree = budget::scratch(|| match json.len() {
        0..=MAX_UNTIMED_BYTES => serde_json::from_slice(&json),
        _ => serde_json::from_reader(BufReader::new(Timed(&json[..]))),
    });
    tree.map_err(|error| error.to_string())
}

struct Writer<'a> {
    out: Vec<u8>,
    limits: &'a Limits,
    pace: Pace,
}

macro_rules! scalar {
    ($writer:expr, $value:expr) => {
        serde_json::to_writer(&mut $writer.out, $value).map_err(|error| error.to_string())
    };
}

impl Writer<'_> {
    fn value(&mut self, value: &Dynamic, depth: usize) -> Result<(), String> {
        if let Ok(text) = value.as_immutable_string_ref() {
            // Strings are shared, so a small value can stand for a great deal of text.
            self.limits.check_string(text.len())?;
            budget::check_memory()?;
            scalar!(self, text.as_str())
        } else if let Ok(integer) = value.as_int() {
            scalar!(self, &integer)
        } else if let Ok(float) = value.as_float() {
            if !float.is_finite() {
                return Err(format!("JSON has no form for the number {float}"));
            }
            scalar!(self, &float)
        } else if let Ok(fields) = value.as_map_ref() {
            check_nesting(depth + 1)?;
            self.limits.check_map(fields.len())?;
            self.sequence(*b"{}", fields.iter(), |writer, (key, field)| {
                scalar!(writer, key.as_str())?;
                writer.out.push(b':');
                writer.value(field, depth + 1)
            })
        } else if let Ok(items) = value.as_array_ref() {
            check_nesting(depth + 1)?;
            self.limits.check_array(items.len())?;
            self.sequence(*b"[]", items.iter(), |writer, item| writer.value(item, depth + 1))
        } else if let Ok(truth) = value.as_bool() {
            scalar!(self, &truth)
        } else if value.is_unit() {
            scalar!(self, &())
        } else if let Ok(character) = value.as_char() {
            scalar!(self, &character)
        } else if let Ok(bytes) = value.as_blob_ref() {
            self.limits.check_array(bytes.len())?;
            scalar!(self, bytes.as_slice())
        } else if let Some(digits) = exact::digits(value) {
            budget::check_memory()?;
            self.out.extend_from_slice(digits.as_bytes());
            Ok(())
        } else {
            let kind = value.type_name().rsplit("::").next().unwrap_or_default();
            Err(format!("JSON has no form for a value of type {kind}"))
        }
    }

    fn sequence<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl Iterator<Item = T>,
        mut write_item: impl FnMut(&mut Self, T) -> Result<(), String>,
    ) -> Result<(), String> {
        self.out.push(open);
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            let before = self.out.len();
            write_item(self, item)?;
            self.pace.advance(STEPS_PER_VALUE + self.out.len() - before)?;
        }
        self.out.push(close);
        Ok(())
    }
}
