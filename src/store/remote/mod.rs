//! Objects behind `http(s)://`, `s3://` and `gs://` URLs. All three are read by ranged HTTP
//! requests, and a bucket adds signatures and listings.

mod bucket;
mod listing;
mod range;
mod redact;
mod retry;
mod slots;
mod transport;

use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::RequestBuilder;
use url::Url;

use self::bucket::Bucket;
pub use self::redact::redact;
pub use self::slots::Slots;
pub use self::transport::REQUESTS_PER_SOURCE;
use self::transport::block_on;
use super::{Backend, Entry, Part, RemoteOptions, Scrutiny, Sighting, changed};
use crate::error::Context;
use crate::{Result, bail, ensure, err};

/// All but RFC 3986's unreserved characters, which is the one spelling that S3 signatures accept.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    site: Arc<Site>,
    /// Percent-encoded, with a slash before each segment. It is empty at the top of the site.
    path: String,
    slots: Slots,
    pub(super) coding: Option<&'static str>,
}

#[derive(PartialEq, Eq, Hash)]
enum Site {
    /// All of a URL but its path. The user, password and query are secret.
    Web(Url),
    Bucket(Bucket),
}

impl Remote {
    pub(super) fn parse(text: &str, options: &RemoteOptions) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" => Self::on_web(text, options),
            "s3" => Self::in_bucket(rest, options, |name| Bucket::s3(name, options)),
            "gs" | "gcs" => Self::in_bucket(rest, options, |name| Bucket::gs(name, options)),
            _ => Err(err!("the scheme {scheme:?} is unknown").cure("use s3, gs, http or https")),
        }
        .context(|| redact(text))
    }

    fn on_web(text: &str, options: &RemoteOptions) -> Result<Self> {
        let mut url = Url::parse(text).map_err(|error| err!("it is not a valid URL: {error}"))?;
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path("");
        url.set_fragment(None);
        Ok(Self::new(Site::Web(url), path, options))
    }

    fn new(site: Site, path: String, options: &RemoteOptions) -> Self {
        Self { site: Arc::new(site), path, slots: options.slots.clone(), coding: options.coding }
    }

    /// A key is taken as written, with no percent-decoding, as other S3 tools take it.
    fn in_bucket(
        text: &str,
        options: &RemoteOptions,
        bucket: impl FnOnce(&str) -> Result<Bucket>,
    ) -> Result<Self> {
        if redact::bucket_query(text).is_some() {
            return Err(err!("a bucket's URL takes no query")
                .cure("in a glob, a `?` cannot come before `=`, so use `*` or a class such as `[0-9]`"));
        }
        let (name, key) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self::new(Site::Bucket(bucket(name)?), String::new(), options).join(key))
    }

    pub(super) fn join(&self, key: &str) -> Self {
        let mut path = self.path.clone();
        // The parts of a key may be empty, as in `a//b`.
        for segment in key.split_terminator('/') {
            match segment {
                "." => {}
                ".." => path.truncate(path.rfind('/').unwrap_or(0)),
                _ => path.extend(["/"].into_iter().chain(utf8_percent_encode(segment, ESCAPED))),
            }
        }
        Self { site: self.site.clone(), path, slots: self.slots.clone(), ..*self }
    }

    pub(super) fn parent(&self) -> Option<Self> {
        (!self.path.is_empty()).then(|| self.join(".."))
    }

    pub(super) fn name(&self) -> String {
        decoded(self.path.rsplit('/').next().unwrap_or_default())
    }

    /// Whether this is `folder` or lies beneath it, at the same origin or in the same bucket.
    pub(super) fn is_within(&self, folder: &Self) -> bool {
        let same_site = match (&*self.site, &*folder.site) {
            (Site::Web(ours), Site::Web(theirs)) => ours.origin() == theirs.origin(),
            (ours, theirs) => ours == theirs,
        };
        // Many servers decode `..%2F` before they resolve it.
        let stays_beneath = |rest: &str| !rest.split(['/', '\\', ';']).any(|segment| segment == "..");
        let (path, folder) = (decoded(&self.path) + "/", decoded(&folder.path) + "/");
        same_site && path.strip_prefix(&folder).is_some_and(stays_beneath)
    }

    fn url(&self) -> Url {
        let (Site::Web(root) | Site::Bucket(Bucket { url: root, .. })) = &*self.site;
        let mut url = root.clone();
        url.set_path(&[root.path().trim_end_matches('/'), &self.path].concat());
        url
    }

    async fn request(&self, url: &Url) -> Result<RequestBuilder> {
        let request = transport::client_for(url)?.get(url.clone());
        Ok(match &*self.site {
            Site::Web(_) => request,
            Site::Bucket(bucket) => request.headers(bucket.signature(url).await?),
        })
    }
}

impl Backend for Remote {
    /// This asks for one byte, since a presigned URL is refused with `HEAD`.
    fn stat(&self) -> Result<Option<Sighting>> {
        if self.path.is_empty() && matches!(*self.site, Site::Bucket(_)) {
            return Ok(Some(range::folder()));
        }
        block_on(range::fetch(self, 0, &mut [0]))?
    }

    fn read(&self, parts: &mut [Part], _: Scrutiny) -> Result<Option<Sighting>> {
        let fetches = stream::iter(parts).map(|(offset, buffer)| range::fetch(self, *offset, buffer));
        let mut seen: Vec<_> = block_on(fetches.buffer_unordered(REQUESTS_PER_SOURCE).try_collect())??;
        let Some(last) = seen.pop() else { return self.stat() };
        if seen.iter().any(|other| version_of(other) != version_of(&last)) {
            return Err(changed());
        }
        ensure!(!last.is_some_and(|last| last.stamp.is_folder), "it is a folder, not a file");
        Ok(last)
    }

    fn list(&self) -> Result<Option<Vec<Entry>>> {
        let Site::Bucket(bucket) = &*self.site else {
            bail!("HTTP has no way to list a folder, so each file or array in it must be named");
        };
        block_on(self.slots.run(listing::list(self, &bucket.url)))?.map(Some)
    }
}

fn version_of(sighting: &Option<Sighting>) -> Option<u64> {
    sighting.map(|sighting| sighting.stamp.version)
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into()
}

impl Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.site {
            Site::Web(url) => write!(f, "{}{}", url.origin().ascii_serialization(), self.path),
            Site::Bucket(bucket) => write!(f, "{bucket}{}", decoded(&self.path)),
        }
    }
}

impl Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}
