use jiter::{Jiter, Peek};

use crate::sandbox::limits::MAX_NESTING;

/// With at most two digits of exponent, a number of this length is within a float's range.
const MAX_NUMBER_BYTES: usize = 64;

/// True only of text that `json_codec.check` accepts. It is false of some of that too: numbers of an odd size.
pub fn is_surely_valid(json: &[u8]) -> bool {
    let mut parser = Jiter::new(json);
    parser.peek().is_ok_and(|first| pass(&mut parser, first, 0).is_some()) && parser.finish().is_ok()
}

/// Goes past one value. `None` if it is not surely valid.
pub(super) fn pass(parser: &mut Jiter, next: Peek, depth: usize) -> Option<()> {
    match next {
        Peek::Null => parser.known_null().ok(),
        Peek::True | Peek::False => parser.known_bool(next).ok().map(drop),
        Peek::String => parser.known_str().ok().map(drop),
        Peek::Array | Peek::Object if depth == MAX_NESTING => None,
        Peek::Array => {
            let mut next = parser.known_array().ok()?;
            while let Some(item) = next {
                pass(parser, item, depth + 1)?;
                next = parser.array_step().ok()?;
            }
            Some(())
        }
        Peek::Object => {
            let mut has_key = parser.known_object().ok()?.is_some();
            while has_key {
                let first = parser.peek().ok()?;
                pass(parser, first, depth + 1)?;
                has_key = parser.next_key().ok()?.is_some();
            }
            Some(())
        }
        _ => is_modest(parser.next_number_bytes().ok()?).then_some(()),
    }
}

fn is_modest(number: &[u8]) -> bool {
    let exponent = number.iter().skip_while(|byte| !matches!(byte, b'e' | b'E'));
    number.len() <= MAX_NUMBER_BYTES && exponent.filter(|byte| byte.is_ascii_digit()).count() <= 2
}
