//! Base64, hex and keyed or legacy digests. Errors do not quote the text, which may be a secret.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use rhai::{Dynamic, Module};
use sha2::Sha256;

use super::{define, kind, named, room};

pub fn register(module: &mut Module) {
    define!(module, "base64_encode", |value: Dynamic| named("base64_encode", || {
        with_bytes(&value, |bytes| room::string(bytes.len().div_ceil(3) * 4).map(|()| STANDARD.encode(bytes)))
    }));
    define!(module, "base64_decode", |text: &str| named("base64_decode", || base64_decode(text)));
    define!(module, "hex_encode", |value: Dynamic| named("hex_encode", || {
        with_bytes(&value, |bytes| room::string(bytes.len() * 2).map(|()| hex::encode(bytes)))
    }));
    define!(module, "md5", |value: Dynamic| named("md5", || {
        with_bytes(&value, |bytes| Ok(hex::encode(Md5::digest(bytes))))
    }));
    define!(module, "hmac_sha256", |key: Dynamic, value: Dynamic| named("hmac_sha256", || {
        let mac = with_bytes(&key, |key| Hmac::<Sha256>::new_from_slice(key).map_err(|error| error.to_string()));
        let mac = mac.map_err(|cause| format!("the key: {cause}"))?;
        with_bytes(&value, |bytes| Ok(hex::encode(mac.chain_update(bytes).finalize().into_bytes())))
    }));
}

fn with_bytes<T>(value: &Dynamic, work: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, String> {
    if let Ok(text) = value.as_immutable_string_ref() {
        return work(text.as_bytes());
    }
    work(&value.as_blob_ref().map_err(|_| format!("expected a string or a blob, not {}", kind(value)))?)
}

fn base64_decode(text: &str) -> Result<String, String> {
    room::string(text.len())?;
    let symbols: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let alphabet = if text.contains(['-', '_']) { &URL_SAFE_PAD_INDIFFERENT } else { &STANDARD_PAD_INDIFFERENT };
    utf8(alphabet.decode(symbols).map_err(|error| format!("the text is not base64: {error}"))?)
}

pub fn utf8(decoded: Vec<u8>) -> Result<String, String> {
    String::from_utf8(decoded).map_err(|error| {
        format!("the decoded bytes are not UTF-8 text, from byte {}", error.utf8_error().valid_up_to())
    })
}
