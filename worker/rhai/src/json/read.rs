use jiter::{Jiter, JiterError, Peek};
use rhai::{Array, Dynamic, Identifier, Map};

use crate::exact;
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};
use crate::sandbox::limits::{Limits, check_nesting};

pub struct Document {
    pub value: Dynamic,
    /// The last of a repeated key wins, so the text says more than the value does.
    pub repeats_keys: bool,
}

pub fn read(json: &[u8], limits: &Limits) -> Result<Document, String> {
    let mut reader = Reader { parser: Jiter::new(json), limits, repeats_keys: false, pace: Pace::default() };
    match reader.document() {
        Ok(value) => Ok(Document { value, repeats_keys: reader.repeats_keys }),
        Err(Fault::Limit(message)) => Err(message),
        Err(Fault::Syntax(error)) => Err(format!("invalid JSON: {}", error.description(&reader.parser))),
    }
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
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Dynamic, Fault> {
        let first = self.parser.peek()?;
        let value = self.value(first, 0)?;
        self.parser.finish()?;
        Ok(value)
    }

    fn value(&mut self, next: Peek, depth: usize) -> Result<Dynamic, Fault> {
        self.pace.advance(STEPS_PER_VALUE)?;
        Ok(match next {
            Peek::Null => self.parser.known_null()?.into(),
            Peek::True | Peek::False => self.parser.known_bool(next)?.into(),
            Peek::String => {
                let text = self.parser.known_str()?;
                self.limits.check_string(text.len())?;
                text.into()
            }
            Peek::Array => Dynamic::from_array(self.array(depth + 1)?),
            Peek::Object => Dynamic::from_map(self.map(depth + 1)?),
            _ => number(&mut self.parser)?,
        })
    }

    fn array(&mut self, depth: usize) -> Result<Array, Fault> {
        check_nesting(depth)?;
        budget::check_memory()?;
        let mut items = Array::new();
        let mut next = self.parser.known_array()?;
        while let Some(item) = next {
            self.limits.check_array(items.len() + 1)?;
            items.push(self.value(item, depth)?);
            next = self.parser.array_step()?;
        }
        Ok(items)
    }

    fn map(&mut self, depth: usize) -> Result<Map, Fault> {
        check_nesting(depth)?;
        budget::check_memory()?;
        let mut fields = Map::new();
        let mut next = self.parser.known_object()?.map(Identifier::from);
        while let Some(key) = next {
            let first = self.parser.peek()?;
            let value = self.value(first, depth)?;
            self.repeats_keys |= fields.insert(key, value).is_some();
            self.limits.check_map(fields.len())?;
            next = self.parser.next_key()?.map(Identifier::from);
        }
        Ok(fields)
    }
}

pub fn number(parser: &mut Jiter) -> Result<Dynamic, JiterError> {
    let digits = parser.next_number_bytes()?;
    Ok(exact::number(str::from_utf8(digits).expect("a JSON number is ASCII")))
}
