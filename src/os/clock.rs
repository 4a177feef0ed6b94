//! Wall-clock times as text and as numbers. A clock that is set wrongly never causes a panic.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The last second of the year 9999, which is the latest time that RFC 3339 can spell.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

/// `humantime` panics on a time before 1970 and fails on one after 9999.
fn within_range(time: SystemTime) -> SystemTime {
    time.clamp(UNIX_EPOCH, UNIX_EPOCH + LATEST)
}

pub(crate) fn rfc3339_millis(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(within_range(time)).to_string()
}

pub(crate) fn rfc3339_seconds(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(within_range(time)).to_string()
}

/// Returns the present time as a file's `ctime` counts it.
pub(crate) fn unix_nanoseconds() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| {
        elapsed.as_nanos().try_into().unwrap_or(i64::MAX)
    })
}

/// Returns the seconds since 1970, or 0 if the clock is set to an earlier time.
pub(crate) fn unix_seconds() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_secs())
}

/// Returns a duration in milliseconds, to three decimal places.
pub(crate) fn fractional_millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_rfc_3339_cannot_spell_becomes_the_nearest_that_it_can() {
        let day = Duration::from_secs(86_400);
        assert_eq!(rfc3339_millis(UNIX_EPOCH - day), "1970-01-01T00:00:00.000Z");
        assert_eq!(rfc3339_seconds(UNIX_EPOCH + day), "1970-01-02T00:00:00Z");
        assert_eq!(
            rfc3339_seconds(UNIX_EPOCH + LATEST + day),
            "9999-12-31T23:59:59Z"
        );
    }
}
