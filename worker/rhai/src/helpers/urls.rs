//! URLs and percent-encoding. Errors do not quote the URL, which may hold a password.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rhai::{Dynamic, INT, Map, Module};
use url::Url;

use super::encodings::utf8;
use super::strings::scalar_text;
use super::{define, named, room};

/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Parsing cannot be interrupted.
const MAX_URL_BYTES: usize = 64 << 10;

pub fn register(module: &mut Module) {
    define!(module, "url_encode", |value: Dynamic| named("url_encode", || encode(&scalar_text(&value)?)));
    define!(module, "url_decode", |text: &str| named("url_decode", || decode(text)));
    define!(module, "parse_url", |text: &str| named("parse_url", || parse(text)));
}

fn encode(text: &str) -> Result<String, String> {
    let pieces = utf8_percent_encode(text, ESCAPED);
    room::string(pieces.clone().map(str::len).sum())?;
    Ok(pieces.collect())
}

fn decode(text: &str) -> Result<String, String> {
    room::string(text.len())?;
    utf8(percent_decode_str(text).collect())
}

fn parse(text: &str) -> Result<Map, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("the URL is longer than {MAX_URL_BYTES} bytes"));
    }
    let url = Url::parse(text).map_err(|error| format!("the text is not a URL like https://host/path: {error}"))?;
    let optional = |part: Option<&str>| part.map_or(Dynamic::UNIT, Into::into);
    let decoded = |part: Option<&str>| part.map_or(Ok(Dynamic::UNIT), |part| decode(part).map(Into::into));
    let parts = [
        ("scheme", url.scheme().into()),
        ("username", decoded(Some(url.username()).filter(|name| !name.is_empty()))?),
        ("password", decoded(url.password())?),
        ("host", optional(url.host_str())),
        ("port", url.port_or_known_default().map_or(Dynamic::UNIT, |port| INT::from(port).into())),
        ("path", url.path().into()),
        ("query", optional(url.query())),
        ("params", Dynamic::from_map(parameters(url.query().unwrap_or_default())?)),
        ("fragment", optional(url.fragment())),
    ];
    Ok(parts.into_iter().map(|(name, part)| (name.into(), part)).collect())
}

/// The library's own pairs would replace bytes that are not UTF-8.
fn parameters(query: &str) -> Result<Map, String> {
    let mut parameters = Map::new();
    for pair in query.replace('+', " ").split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        room::gather(&mut parameters, &decode(name)?, decode(value)?.into(), false)?;
    }
    Ok(parameters)
}
