//! One byte range of an object, from whatever a server makes of the request for it.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use quick_cache::sync::Cache;
use reqwest::header::RANGE;
use reqwest::{Response, StatusCode};
use url::Url;

use super::Remote;
use super::retry::Attempts;
use super::transport::{Fault, Refusal, date, header, now_at_server, send};
use crate::store::{Doubt, Sighting, Stamp, changed};
use crate::{Result, ensure, err, hash_of};

/// The most that is downloaded and thrown away when a server ignores `Range`.
const MAX_UNWANTED_BYTES: u64 = 16 << 20;

/// Fills as much of `buffer` as the object holds from `offset`.
pub async fn fetch(remote: &Remote, offset: u64, buffer: &mut [u8]) -> Result<Option<Sighting>> {
    let url = &remote.url();
    let mut transfer = Transfer { remote, url, next: offset, unfilled: buffer, version: None };
    let mut attempts = Attempts::at(url);
    loop {
        if let Some(sighting) = attempts.make(remote.slots.run(transfer.attempt())).await? {
            return Ok(sighting);
        }
    }
}

pub fn folder() -> Sighting {
    unversioned(true)
}

fn unversioned(is_folder: bool) -> Sighting {
    let stamp = Stamp { identity: 0, version: 0, size: 0, changed: None, is_folder };
    Sighting { stamp, doubt: None }
}

/// A range on its way. An attempt takes up where the last one broke off.
struct Transfer<'a> {
    remote: &'a Remote,
    url: &'a Url,
    /// The offset in the object of the first byte of `unfilled`.
    next: u64,
    unfilled: &'a mut [u8],
    /// The version from which bytes have been kept so far.
    version: Option<u64>,
}

impl Transfer<'_> {
    async fn attempt(&mut self) -> Result<Option<Sighting>, Fault> {
        // A server may send less of a range than was asked for.
        loop {
            let mut reply = self.ask(self.next, self.unfilled.len()).await?;
            if reply.status() == StatusCode::RANGE_NOT_SATISFIABLE && self.next > 0 {
                // This reply does not say which version is too short, and the first byte's does.
                reply = self.ask(0, 1).await?;
            }
            let sighting = match reply.status() {
                StatusCode::OK | StatusCode::FORBIDDEN if self.is_folder(&reply) => Some(folder()),
                StatusCode::OK | StatusCode::PARTIAL_CONTENT => Some(self.receive(reply).await?),
                StatusCode::RANGE_NOT_SATISFIABLE => Some(unversioned(false)),
                _ => match Refusal::read(reply).await {
                    refusal if refusal.means_absent() => None,
                    refusal => return Err(refusal.into()),
                },
            };
            if self.version.is_some() && self.version != super::version_of(&sighting) {
                return Err(changed().into());
            }
            if self.unfilled.is_empty() || sighting.as_ref().is_none_or(|seen| self.next >= seen.stamp.size) {
                return Ok(sighting);
            }
        }
    }

    async fn ask(&self, offset: u64, len: usize) -> Result<Response, Fault> {
        let range = format!("bytes={offset}-{}", offset.saturating_add(len.saturating_sub(1) as u64));
        send(self.remote.request(self.url).await?.header(RANGE, range)).await
    }

    /// Web servers redirect a folder to its name with a slash, and some stores give it a type.
    fn is_folder(&self, reply: &Response) -> bool {
        reply.url().path().strip_suffix('/') == Some(self.url.path().trim_end_matches('/'))
            || matches!(
                header(reply, "content-type"),
                Some("application/x-directory" | "httpd/unix-directory")
            )
    }

    async fn receive(&mut self, mut reply: Response) -> Result<Sighting, Fault> {
        check_encoding(&reply, self.remote.coding)?;
        let whole = reply.status() == StatusCode::OK;
        let (sent, size) = match reply.content_length() {
            Some(size) if whole => (0..size, size),
            None if whole => return self.receive_unsized(reply).await,
            _ => match content_range(&reply)? {
                (sent, Some(size)) => (sent, size),
                (sent, None) => (sent, self.measure(&reply).await?),
            },
        };
        let sighting = sighting(&reply, size);
        let wanted = self.next..self.next.saturating_add(self.unfilled.len() as u64).min(size);
        if !wanted.is_empty() {
            if !sent.contains(&wanted.start) {
                return Err(err!("the server sent bytes {sent:?} when asked for {wanted:?}").into());
            }
            check_unwanted(wanted.start - sent.start)?;
            if *self.version.get_or_insert(sighting.stamp.version) != sighting.stamp.version {
                return Err(changed().into());
            }
            if !whole && reply.content_length().is_some_and(|len| len != sent.end - sent.start) {
                return Err(err!("the server's Content-Length and Content-Range disagree").into());
            }
            let mut at = sent.start;
            while at < wanted.end.min(sent.end) {
                let Some(piece) = reply.chunk().await? else {
                    return Err(Fault::Passing(err!("the reply broke off at byte {at}")));
                };
                let piece = &piece[..(sent.end - at).min(piece.len() as u64) as usize];
                let copied = copy_overlap(piece, at, self.unfilled, self.next);
                self.unfilled = &mut std::mem::take(&mut self.unfilled)[copied..];
                self.next += copied as u64;
                at += piece.len() as u64;
            }
        }
        Ok(sighting)
    }

    /// The size of an object whose ranges come without it.
    async fn measure(&self, range: &Response) -> Result<u64, Fault> {
        static SIZES: LazyLock<Cache<u64, u64>> = LazyLock::new(|| Cache::new(4096));
        let key = strong_etag(range).map(|etag| hash_of((self.url, etag)));
        if let Some(size) = key.and_then(|key| SIZES.get(&key)) {
            return Ok(size);
        }
        let mut reply = send(self.remote.request(self.url).await?.header(RANGE, "bytes=-1")).await?;
        if !reply.status().is_success() {
            reply = send(self.remote.request(self.url).await?).await?;
        }
        let size = match reply.status() {
            StatusCode::PARTIAL_CONTENT => Some(content_range(&reply)?.0.end),
            StatusCode::OK => reply.content_length(),
            _ => return Err(Refusal::read(reply).await.into()),
        };
        let size = size.ok_or_else(|| err!("the server does not tell the object's size"))?;
        if sighting(&reply, size).stamp.version != sighting(range, size).stamp.version {
            return Err(changed().into());
        }
        key.into_iter().for_each(|key| SIZES.insert(key, size));
        Ok(size)
    }

    /// Only the end of such a reply tells the object's size.
    async fn receive_unsized(&mut self, mut reply: Response) -> Result<Sighting, Fault> {
        if header(&reply, "transfer-encoding").is_none() {
            return Err(err!("the server gives no length, so a cut reply would pass for a whole one").into());
        }
        let (mut size, mut copied) = (0, 0);
        while let Some(piece) = reply.chunk().await? {
            copied += copy_overlap(&piece, size, self.unfilled, self.next);
            size += piece.len() as u64;
            check_unwanted(size - copied as u64)?;
        }
        self.unfilled = &mut [];
        Ok(sighting(&reply, size))
    }
}

/// Encoded bytes are not the file's, and their ranges cannot be decoded.
fn check_encoding(reply: &Response, expected: Option<&str>) -> Result<()> {
    let codings = header(reply, "content-encoding").unwrap_or_default().to_ascii_lowercase();
    // Uploaders leave all sorts of words there, such as `utf-8`, which change no byte.
    let hides_bytes = |coding: &&str| {
        matches!(*coding, "gzip" | "deflate" | "br" | "zstd" | "compress") && Some(*coding) != expected
    };
    codings.split(',').map(|coding| coding.trim().trim_start_matches("x-")).find(hides_bytes).map_or(
        Ok(()),
        |coding| {
            let error = err!(
                "the server sends it with `Content-Encoding: {coding}`, so its bytes are not the file's"
            );
            Err(error.cure("store it as it is, or for raw data set `compression`"))
        },
    )
}

fn check_unwanted(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_UNWANTED_BYTES,
        "the server ignores range requests, and this file is too large to read without them"
    );
    Ok(())
}

/// Copies what two stretches of an object have in common, given where each starts.
fn copy_overlap(from: &[u8], from_offset: u64, to: &mut [u8], to_offset: u64) -> usize {
    let start = from_offset.max(to_offset);
    let from = from.get((start - from_offset) as usize..).unwrap_or_default();
    let to = to.get_mut((start - to_offset) as usize..).unwrap_or_default();
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}

/// The bytes in a partial reply, and the size of the object if it is told.
fn content_range(reply: &Response) -> Result<(Range<u64>, Option<u64>)> {
    let parse = |text: &str| {
        let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let end = u64::try_from(last.parse::<i64>().ok()?.checked_add(1)?).ok()?;
        let size = if size == "*" { None } else { Some(size.parse().ok()?) };
        Some((first.parse().ok()?..end.min(size.unwrap_or(end)), size))
    };
    let range = header(reply, "content-range").and_then(parse);
    range.ok_or_else(|| err!("the server's partial reply lacks a Content-Range"))
}

fn strong_etag(reply: &Response) -> Option<&str> {
    header(reply, "etag").filter(|etag| !etag.starts_with("W/"))
}

fn sighting(reply: &Response, size: u64) -> Sighting {
    if size == 0 {
        // Most servers answer a range of an empty object with no word of its version.
        return unversioned(false);
    }
    let (etag, modified) = (header(reply, "etag"), date(reply, "last-modified"));
    // Last-Modified counts whole seconds, so it misses a second change within the same one.
    let age = modified.and_then(|then| now_at_server(reply).duration_since(then).ok());
    // Each mirror of one object may have a date of its own.
    let version = hash_of((size, etag, modified.filter(|_| strong_etag(reply).is_none())));
    Sighting {
        stamp: Stamp { identity: version, version, size, changed: modified, is_folder: false },
        doubt: (etag.is_none() && age <= Some(Duration::from_secs(1))).then_some(Doubt::Young),
    }
}
