use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::format::{Fixed, Item, StrftimeItems};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, Offset, Timelike, Utc};
use rhai::{Engine, INT};

use super::{Fallible, excerpt};
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};

const REAL_TIME: INT = INT::MIN;
static CLOCK: AtomicI64 = AtomicI64::new(REAL_TIME);

/// Stops the clock of every script in this process, for flow tests.
pub fn set_clock(seconds: Option<INT>) {
    CLOCK.store(seconds.unwrap_or(REAL_TIME), Ordering::Relaxed);
}

fn now() -> INT {
    match CLOCK.load(Ordering::Relaxed) {
        REAL_TIME => Utc::now().timestamp(),
        seconds => seconds,
    }
}

pub fn register(engine: &mut Engine) {
    engine
        .register_fn("timestamp_now", now)
        .register_fn("parse_timestamp", parse_rfc3339)
        .register_fn("parse_rfc2822_timestamp", parse_rfc2822)
        .register_fn("timestamp_format", format)
        .register_fn("timestamp_to_iso", |seconds: INT| {
            time(seconds).map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
        })
        .register_fn("timestamp_to_hive_path", |seconds: INT| format(seconds, "year=%Y/month=%m/day=%d/hour=%H"))
        .register_fn("timestamp_to_year", |seconds: INT| time(seconds).map(|time| INT::from(time.year())))
        .register_fn("timestamp_to_month", |seconds: INT| time(seconds).map(|time| INT::from(time.month())))
        .register_fn("timestamp_to_day", |seconds: INT| time(seconds).map(|time| INT::from(time.day())))
        .register_fn("timestamp_to_hour", |seconds: INT| time(seconds).map(|time| INT::from(time.hour())))
        .register_fn("timestamp_round_to_hour", |seconds: INT| seconds - seconds % 3600);
}

fn time(seconds: INT) -> Fallible<DateTime<Utc>> {
    DateTime::from_timestamp(seconds, 0)
        .ok_or_else(|| format!("{seconds} is out of range for a timestamp in seconds").into())
}

fn format(seconds: INT, pattern: &str) -> Fallible<String> {
    format_at(seconds, pattern, Utc.fix(), "UTC")
}

pub fn format_at(seconds: INT, pattern: &str, offset: FixedOffset, abbreviation: &str) -> Fallible<String> {
    let mut text = String::new();
    let (time, mut pace) = (time(seconds)?.with_timezone(&offset), Pace::default());
    for item in StrftimeItems::new(pattern) {
        pace.advance(STEPS_PER_VALUE)?;
        let item = if item == Item::Fixed(Fixed::TimezoneName) { Item::Literal(abbreviation) } else { item };
        write!(text, "{}", time.format_with_items([item].iter()))
            .map_err(|_| format!("{} is not a valid time format", excerpt(pattern)))?;
    }
    Ok(text)
}

fn parse_rfc3339(text: &str) -> Fallible<INT> {
    let time = DateTime::parse_from_rfc3339(text).map_err(|error| {
        let cause = if DateTime::parse_from_rfc3339(&format!("{text}Z")).is_ok() {
            "it has no offset, such as Z or +01:00".to_owned()
        } else if text.parse::<NaiveDate>().is_ok() {
            "it has no time of day and no offset".to_owned()
        } else if error.kind() == chrono::format::ParseErrorKind::TooShort {
            "it ends before its seconds and offset".to_owned()
        } else {
            error.to_string()
        };
        let advice = "parse_datetime(text, format, zone) reads other forms, and gives seconds";
        format!("{} is not a time like 2026-01-31T09:30:00Z: {cause}; {advice}", excerpt(text))
    })?;
    Ok(time.timestamp_millis())
}

fn parse_rfc2822(text: &str) -> Fallible<INT> {
    let time = DateTime::parse_from_rfc2822(text)
        .map_err(|error| format!("{} is not a time like Sat, 31 Jan 2026 09:30:00 +0000: {error}", excerpt(text)))?;
    Ok(time.timestamp_millis())
}
