//! Dates as the API shows them, and as users type them.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use chrono::{DateTime, Datelike, Local, Months, NaiveDate, NaiveDateTime, NaiveTime};
use troc_model::units::Span;

use crate::failure::refused;

/// The last second that RFC 3339 can write.
const END_OF_YEAR_9999: Duration = Duration::from_secs(253_402_300_799);

/// Writes a date in RFC 3339, in whole seconds.
pub(crate) fn rfc3339(ms_since_1970: i64) -> String {
    let since_1970 = Duration::from_millis(ms_since_1970.max(0).unsigned_abs()).min(END_OF_YEAR_9999);
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_1970).to_string()
}

/// Reads a duration before `now`, a date, a month, `this-month` or `last-month`, and gives milliseconds since 1970.
/// A date without a zone is in local time.
pub(crate) fn parse_moment(text: &str, now: DateTime<Local>) -> Result<i64> {
    let text = text.trim();
    if let Ok(date) = DateTime::parse_from_rfc3339(text) {
        return Ok(date.timestamp_millis());
    }
    if let Some(date) =
        parse_local(text, now.date_naive()).and_then(|date| date.and_local_timezone(Local).earliest())
    {
        return Ok(date.timestamp_millis());
    }
    // A bare number could be a year or a count of days.
    let ago = text.parse::<Span>().ok().filter(|_| text.contains(char::is_alphabetic));
    ago.map(|Span(ago)| now.timestamp_millis().saturating_sub_unsigned(ago.as_millis() as u64).max(0)).ok_or_else(|| {
        refused(format!(
            "`{text}` is no time; give a duration such as 30d, a date with its year first such as 2026-12-01, a month \
             such as 2026-12, this-month or last-month"
        ))
    })
}

fn parse_local(text: &str, today: NaiveDate) -> Option<NaiveDateTime> {
    let text = text.to_lowercase().replace(['/', '.'], "-");
    // A year of two digits would be read as one of the first century.
    let is_year_first = text.split('-').next().is_some_and(|year| year.len() == 4);
    let day = match text.replace(' ', "-").as_str() {
        "this-month" => today.with_day(1)?,
        "last-month" => today.with_day(1)?.checked_sub_months(Months::new(1))?,
        _ if !is_year_first => return None,
        _ => {
            let with_time = ["%F %H:%M", "%F %T", "%Ft%H:%M", "%Ft%T"]
                .map(|form| NaiveDateTime::parse_from_str(&text, form));
            if let Some(moment) = with_time.into_iter().flatten().next() {
                return Some(moment);
            }
            text.parse().or_else(|_| format!("{text}-01").parse()).ok()?
        }
    };
    Some(day.and_time(NaiveTime::MIN))
}

#[cfg(test)]
mod tests {
    use chrono::TimeZone;

    use super::*;

    fn local(year: i32, month: u32, day: u32, hour: u32) -> DateTime<Local> {
        Local.with_ymd_and_hms(year, month, day, hour, 0, 0).unwrap()
    }

    #[test]
    fn each_spelling_of_a_date_gives_the_same_moment() {
        let now = local(2027, 1, 15, 0);
        for text in [
            "2026-12-01",
            "2026/12/1",
            " 2026.12.01 ",
            "2026-12",
            "2026-12-01 00:00",
            "2026-12-01T00:00:00",
            "Last month",
        ] {
            assert_eq!(parse_moment(text, now).unwrap(), local(2026, 12, 1, 0).timestamp_millis(), "{text}");
        }
        assert_eq!(parse_moment("this-month", now).unwrap(), local(2027, 1, 1, 0).timestamp_millis());
        assert_eq!(parse_moment("2h", now).unwrap(), now.timestamp_millis() - 7_200_000);
        assert_eq!(parse_moment("1970-01-01T02:00:01+02:00", now).unwrap(), 1000);
    }

    #[test]
    fn a_date_that_could_mean_two_things_is_refused() {
        for text in ["01/12/2026", "26-12-01", "30", "2026", "2026-13", ""] {
            assert!(
                parse_moment(text, Local::now()).unwrap_err().to_string().contains("is no time"),
                "{text}"
            );
        }
    }
}
