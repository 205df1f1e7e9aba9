//! Hides the secret parts of URLs in text that is about to be shown.

use std::ops::Range;

/// Replaces the query, user and password of each URL in `text` by asterisks, one for each byte, so
/// that offsets into the text still hold.
///
/// ```
/// let shown = arrayfs::store::redact("path = 'https://me:pw@host/a.zarr?sig=123' # why?");
/// assert_eq!(shown, "path = 'https://*****@host/a.zarr?*******' # why?");
/// ```
pub fn redact(text: &str) -> String {
    let mut shown = text.to_owned();
    let mut from = 0;
    while let Some(found) = text[from..].find("://") {
        let before = text[..from + found].trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        let scheme = text[before.len()..from + found].to_ascii_lowercase();
        let start = from + found + "://".len();
        let rest = &text[start..];
        let rest = &rest[..url_len(rest, before.chars().next_back())];
        let query = if matches!(&*scheme, "s3" | "gs" | "gcs") { bucket_query(rest) } else { query(rest) };
        for secret in [user(rest), query].into_iter().flatten() {
            shown.replace_range(start + secret.start..start + secret.end, &"*".repeat(secret.len()));
        }
        from = start + rest.len();
    }
    shown
}

/// A quoted URL runs to its closing quote, and any other to the next space.
fn url_len(text: &str, opener: Option<char>) -> usize {
    let mut escaped = false;
    let ends = |c: char| match opener {
        Some(quote @ ('"' | '\'')) => {
            let closes = c == quote && !escaped;
            escaped = quote == '"' && c == '\\' && !escaped;
            closes || c == '\n'
        }
        _ => c.is_whitespace(),
    };
    text.find(ends).unwrap_or(text.len())
}

fn user(url: &str) -> Option<Range<usize>> {
    let authority = url.split(['/', '?']).next()?;
    // What follows a colon and is no port is a password, and it may hold an unescaped slash.
    let is_password = |text: &str| !text.ends_with(']') && text.parse::<u16>().is_err();
    let runs_on = authority.rsplit_once(':').is_some_and(|(_, last)| is_password(last));
    authority.rfind('@').or_else(|| url.rfind('@').filter(|_| runs_on)).map(|end| 0..end)
}

fn query(url: &str) -> Option<Range<usize>> {
    url.find('?').map(|mark| mark + 1..url.len())
}

/// In a bucket a question mark belongs to a glob, unless a `name=value` follows it.
pub fn bucket_query(url: &str) -> Option<Range<usize>> {
    let sets_value = |after: &str| after.split('/').next().is_some_and(|segment| segment.contains('='));
    url.split('?').skip(1).any(sets_value).then(|| query(url))?
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn hides_secrets_and_nothing_else() {
        for (text, shown) in [
            ("see http://h/a?é=1 or http://u@h:80/b", "see http://h/a?**** or http://*@h:80/b"),
            (r#"["http://h/a?k=a \"b", "http://h/@c"]"#, r#"["http://h/a?*******", "http://h/@c"]"#),
            ("'s3://KEY:se/cret@bucket/a'", "'s3://***********@bucket/a'"),
            ("s3://b/t?.nc s3://b/t.nc?sig=1", "s3://b/t?.nc s3://b/t.nc?*****"),
            ("\"http://h?to=http://g?x\nnext?", "\"http://h?*************\nnext?"),
            ("a?b@c ://", "a?b@c ://"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }

    proptest::proptest! {
        #[test]
        fn keeps_the_length(text in r#"(://|s3|[a@?=:/"' é\\\n]){0,30}"#) {
            assert_eq!(redact(&text).len(), text.len());
        }
    }
}
