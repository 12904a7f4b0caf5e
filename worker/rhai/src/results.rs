//! Turns a script's return value into the events it stands for.

use rhai::{Dynamic, Map};

use crate::json;
use crate::run::{EVENT_KEYS, Envelope};
use crate::sandbox::budget;
use crate::sandbox::limits::Limits;

/// The data as JSON (`None`: the input's, unchanged), and the subject and id if the script had a say in them.
pub type Emitted = (Option<Vec<u8>>, Option<(String, Option<String>)>);

/// The input's data, for telling whether the script left it unchanged.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub json: &'a [u8],
    pub top_keys: usize,
    /// Otherwise it is not yet known to repeat no key.
    pub was_read_whole: bool,
}

impl Original<'_> {
    fn is(self, value: &Dynamic, limits: &Limits) -> bool {
        if value.as_map_ref().is_ok_and(|fields| fields.len() != self.top_keys) {
            return false;
        }
        let repeats_no_key = || budget::scratch(|| json::read(self.json, limits)).is_ok_and(|all| !all.repeats_keys);
        json::describes(self.json, value) && (self.was_read_whole || repeats_no_key())
    }
}

pub struct Results<'a> {
    /// The input's data, if it can be compared with.
    pub data: Option<Original<'a>>,
    pub envelope: Option<&'a Envelope>,
    pub limits: &'a Limits,
}

impl Results<'_> {
    /// `returns: data`. The value is the data, unless it is `event` itself.
    pub fn as_data(&self, value: &Dynamic) -> Result<Vec<Emitted>, String> {
        if value.is_unit() {
            return Ok(Vec::new());
        }
        let emitted = match value.as_map_ref() {
            Ok(event) if EVENT_KEYS.iter().all(|key| event.contains_key(*key)) => {
                let subject = text(&event, "subject").ok_or("event.subject must be a string")?;
                (self.encode(&event["data"])?, Some((subject, id(&event["id"])?)))
            }
            _ => (self.encode(value)?, None),
        };
        Ok(vec![emitted])
    }

    /// `returns: events`. An array is many events, and a map may describe one.
    pub fn as_events(&self, value: &Dynamic) -> Result<Vec<Emitted>, String> {
        let input = self.envelope.ok_or("`returns: events` needs the input's subject and id")?;
        if value.is_unit() {
            return Ok(Vec::new());
        }
        let Ok(items) = value.as_array_ref() else {
            return Ok(vec![self.described_event(value, input, input.id.clone())?]);
        };
        self.limits.check_array(items.len())?;
        let numbered = |index| input.id.as_ref().map(|id| format!("{id}-{index}"));
        let events = items.iter().enumerate();
        events.map(|(index, item)| self.described_event(item, input, numbered(index))).collect()
    }

    fn described_event(&self, value: &Dynamic, input: &Envelope, id: Option<String>) -> Result<Emitted, String> {
        let Ok(fields) = value.as_map_ref() else {
            return Ok((self.encode(value)?, Some((input.subject.clone(), id))));
        };
        let subject = text(&fields, "subject").unwrap_or_else(|| input.subject.clone());
        let data = self.encode(fields.get("data").unwrap_or(value))?;
        Ok((data, Some((subject, text(&fields, "id").or(id)))))
    }

    fn encode(&self, data: &Dynamic) -> Result<Option<Vec<u8>>, String> {
        if self.data.is_some_and(|input| input.is(data, self.limits)) {
            return Ok(None);
        }
        json::write(data, self.limits).map(Some)
    }
}

fn text(fields: &Map, key: &str) -> Option<String> {
    Some(fields.get(key)?.as_immutable_string_ref().ok()?.to_string())
}

fn id(value: &Dynamic) -> Result<Option<String>, String> {
    match value.read_lock::<crate::exact::Exact>() {
        Some(exact) => Ok(Some(exact.text().to_owned())),
        None if value.is_unit() => Ok(None),
        None if value.is_string() || value.is_int() => Ok(Some(value.to_string())),
        None => Err(format!("event.id must be a string, an integer or (), not {}", value.type_name())),
    }
}
