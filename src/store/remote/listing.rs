//! What a folder of a bucket holds, by S3's `ListObjectsV2`.

use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use url::Url;

use super::retry::Attempts;
use super::transport::{Fault, Refusal, send};
use super::{ESCAPED, Remote, decoded};
use crate::store::Entry;
use crate::{Result, ensure, err};

#[derive(Deserialize)]
enum Reply {
    ListBucketResult(Page),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Name>,
    #[serde(default)]
    common_prefixes: Vec<Name>,
    #[serde(default)]
    is_truncated: String,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
struct Name {
    #[serde(rename = "Key", alias = "Prefix")]
    key: String,
}

/// `bucket` is the URL of the top of the bucket.
pub async fn list(folder: &Remote, bucket: &Url) -> Result<Vec<Entry>> {
    let prefix = decoded(&folder.path) + "/";
    let (prefix, mut entries, mut token) = (&prefix[1..], Vec::new(), None);
    loop {
        let query = [
            ("continuation-token", token.as_deref()),
            ("delimiter", Some("/")),
            ("list-type", Some("2")),
            ("prefix", Some(prefix)),
        ];
        let query = query
            .iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", utf8_percent_encode((*value)?, ESCAPED))));
        let mut url = bucket.clone();
        url.set_query(Some(&Vec::from_iter(query).join("&")));
        let page = fetch(folder, &url).await?;
        for (names, is_folder) in [(page.common_prefixes, true), (page.contents, false)] {
            let names =
                names.iter().filter_map(|name| Some(name.key.strip_prefix(prefix)?.trim_end_matches('/')));
            // Some tools mark a folder with an empty object of its own name.
            entries.extend(
                names.filter(|name| !name.is_empty()).map(|name| Entry { name: name.into(), is_folder }),
            );
        }
        let next = page.next_continuation_token.filter(|next| !next.is_empty());
        if matches!(&*page.is_truncated.trim().to_lowercase(), "" | "false" | "0") && next.is_none() {
            return Ok(entries);
        }
        ensure!(
            next.is_some() && next != token,
            "the listing is truncated, and the server gives no token for the rest"
        );
        token = next;
    }
}

async fn fetch(folder: &Remote, url: &Url) -> Result<Page> {
    let attempt = async || {
        let reply = send(folder.request(url).await?).await?;
        if !reply.status().is_success() {
            return Err(Fault::from(Refusal::read(reply).await));
        }
        let page = quick_xml::de::from_reader(&*reply.bytes().await?);
        page.map(|Reply::ListBucketResult(page)| page)
            .map_err(|_| err!("the server's reply is not a listing").into())
    };
    let mut attempts = Attempts::at(url);
    loop {
        if let Some(page) = attempts.make(attempt()).await? {
            return Ok(page);
        }
    }
}
