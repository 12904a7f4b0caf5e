use jiter::{Jiter, JiterError, Peek};
use rhai::{Array, Dynamic, INT, Map};

use super::{Parts, validate};
use crate::exact;
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};
use crate::sandbox::limits::{Limits, check_nesting};

pub struct Document {
    pub value: Dynamic,
    /// The last of a repeated key wins, so the text says more than the value does.
    pub repeats_keys: bool,
    /// Fields were left out, so `repeats_keys` may have missed some.
    pub is_partial: bool,
    /// How many keys the text has at its top level.
    pub top_keys: usize,
}

pub fn read(json: &[u8], limits: &Limits) -> Result<Document, String> {
    Reader::new(json, limits).document(&Parts::ALL)
}

/// Leaves out the fields that `parts` does not want, but fails exactly where `read` would.
pub fn read_parts(json: &[u8], parts: &Parts, limits: &Limits) -> Result<Document, String> {
    // What is left out is not measured, so the text must be too short to pass any size limit.
    if json.len() > limits.max_string_size.min(limits.max_array_size).min(limits.max_map_size) {
        return read(json, limits);
    }
    Reader::new(json, limits).document(parts).or_else(|_| read(json, limits))
}

enum Fault {
    Syntax(JiterError),
    Limit(String),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Limit(message)
    }
}

struct Reader<'a> {
    parser: Jiter<'a>,
    limits: &'a Limits,
    pace: Pace,
    repeats_keys: bool,
    is_partial: bool,
    top_keys: usize,
}

impl<'a> Reader<'a> {
    fn new(json: &'a [u8], limits: &'a Limits) -> Self {
        Self {
            parser: Jiter::new(json),
            limits,
            pace: Pace::default(),
            repeats_keys: false,
            is_partial: false,
            top_keys: 0,
        }
    }

    fn document(&mut self, parts: &Parts) -> Result<Document, String> {
        match self.sole_value(parts) {
            Ok(value) => Ok(Document {
                value,
                repeats_keys: self.repeats_keys,
                is_partial: self.is_partial,
                top_keys: self.top_keys,
            }),
            Err(Fault::Limit(message)) => Err(message),
            Err(Fault::Syntax(error)) => Err(format!("invalid JSON: {}", error.description(&self.parser))),
        }
    }

    fn sole_value(&mut self, parts: &Parts) -> Result<Dynamic, Fault> {
        let first = self.parser.peek()?;
        let value = self.value(first, parts, 0)?;
        self.parser.finish()?;
        Ok(value)
    }

    #[inline(always)]
    fn value(&mut self, next: Peek, parts: &Parts, depth: usize) -> Result<Dynamic, Fault> {
        self.pace.advance(STEPS_PER_VALUE)?;
        Ok(match next {
            Peek::Null => self.parser.known_null()?.into(),
            Peek::True | Peek::False => self.parser.known_bool(next)?.into(),
            Peek::String => {
                let text = self.parser.known_str()?;
                self.limits.check_string(text.len())?;
                text.into()
            }
            Peek::Array => Dynamic::from_array(self.array(parts.of_items(), depth + 1)?),
            Peek::Object => Dynamic::from_map(self.map(parts, depth + 1)?),
            _ => number(&mut self.parser)?,
        })
    }

    fn array(&mut self, item_parts: &Parts, depth: usize) -> Result<Array, Fault> {
        check_nesting(depth)?;
        budget::check_memory()?;
        let mut items = Array::new();
        let mut next = self.parser.known_array()?;
        while let Some(item) = next {
            self.limits.check_array(items.len() + 1)?;
            items.push(self.value(item, item_parts, depth)?);
            next = self.parser.array_step()?;
        }
        Ok(items)
    }

    fn map(&mut self, parts: &Parts, depth: usize) -> Result<Map, Fault> {
        check_nesting(depth)?;
        budget::check_memory()?;
        let mut fields = Map::new();
        let mut next = self.parser.known_object()?;
        while let Some(key) = next {
            self.top_keys += usize::from(depth == 1);
            let wanted = parts.of_field(key);
            let first = self.parser.peek()?;
            if let Some((key, parts)) = wanted {
                let value = self.value(first, parts, depth)?;
                self.repeats_keys |= fields.insert(key, value).is_some();
                self.limits.check_map(fields.len())?;
            } else {
                self.is_partial = true;
                validate::pass(&mut self.parser, first, depth).ok_or_else(|| "a field may be invalid".to_owned())?;
            }
            next = self.parser.next_key()?;
        }
        Ok(fields)
    }
}

pub fn number(parser: &mut Jiter) -> Result<Dynamic, JiterError> {
    let digits = parser.next_number_bytes()?;
    if digits.len() <= INT::MAX.ilog10() as usize && digits.iter().all(u8::is_ascii_digit) {
        return Ok(digits.iter().fold(0, |sum: INT, digit| sum * 10 + INT::from(digit - b'0')).into());
    }
    Ok(exact::number(str::from_utf8(digits).expect("a JSON number is ASCII")))
}
