//! The JSON of a reference file, versions 0 and 1. It may hold millions of keys, so it is read an
//! entry at a time, and each URL is kept once.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::error::Context;
use crate::store::Charge;
use crate::{Error, Result, bail, ensure, err};

const MAX_URL_LEN: usize = 1 << 16;
/// What a key and a file take in memory, besides their text.
const KEY_BYTES: usize = 112;
const FILE_BYTES: usize = 512;

pub enum Reference {
    Inline(Arc<[u8]>),
    /// `file` is a number for [`References::url`]. With no `bytes`, the part is the whole file.
    Part {
        file: usize,
        bytes: Option<Range<u64>>,
    },
}

pub struct References {
    by_key: BTreeMap<Box<str>, Reference>,
    urls: Vec<Arc<str>>,
    url_numbers: HashMap<Arc<str>, usize>,
    templates: Value,
    charge: Charge,
}

impl References {
    pub fn parse(json: &[u8], charge: Charge) -> Result<Self> {
        let (by_key, urls, url_numbers, templates) = <_>::default();
        let mut references = Self { by_key, urls, url_numbers, templates, charge };
        let mut reader = serde_json::Deserializer::from_slice(json);
        let read = references.deserialize(&mut reader).and_then(|()| reader.end());
        read.map_err(|error| err!("cannot read these kerchunk references: {error}"))?;
        let has = |name| references.by_key.keys().any(|key| key.rsplit('/').next() == Some(name));
        ensure!(has(".zarray") || !has("zarr.json"), "references to Zarr version 3 are not supported");
        Ok(references)
    }

    pub fn get(&self, key: &str) -> Option<&Reference> {
        self.by_key.get(key)
    }

    pub fn beneath<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Reference)> {
        let onward = self.by_key.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        onward.map(|(key, reference)| (&**key, reference)).take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// A file's URL or path, with each `{{name}}` filled in.
    pub fn url(&self, file: usize) -> Result<String> {
        let (mut url, mut rest) = (String::new(), &*self.urls[file]);
        while let Some((before, after)) = rest.split_once("{{")
            && let Some((name, after)) = after.split_once("}}")
        {
            let name = name.split_inclusive('(').next().unwrap_or_default().trim();
            ensure!(!name.ends_with('('), "templates with arguments, such as {name}...), are not supported");
            let text = self.templates[name].as_str().ok_or_else(|| err!("there is no template {name:?}"))?;
            url.extend([before, text]);
            ensure!(url.len() <= MAX_URL_LEN, "a URL is longer than the limit of {MAX_URL_LEN} bytes");
            rest = after;
        }
        Ok(url + rest)
    }

    fn add(&mut self, key: &str, value: Value) -> Result<()> {
        match key {
            "version" => ensure!(value == 1, "only versions 0 and 1 are supported"),
            "templates" => self.templates = value,
            "gen" => ensure!(value.as_array().is_some_and(Vec::is_empty), "generated keys are not supported"),
            _ => {
                let (known_urls, reference) = (self.urls.len(), self.reference(value)?);
                let inline = if let Reference::Inline(bytes) = &reference { bytes.len() } else { 0 };
                let new_url = self.urls.get(known_urls).map_or(0, |url| FILE_BYTES + 3 * url.len());
                self.charge.add((KEY_BYTES + key.len() + inline + new_url) as u64, "these references")?;
                self.by_key.insert(key.into(), reference);
            }
        }
        Ok(())
    }

    fn reference(&mut self, value: Value) -> Result<Reference> {
        let inline = match value {
            Value::String(text) => match text.strip_prefix("base64:") {
                Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(Error::new).context(|| "base64")?,
                None => text.into_bytes(),
            },
            Value::Object(_) => value.to_string().into_bytes(),
            _ => {
                let part = value.as_array().and_then(|fields| self.part(fields));
                let Some(part) = part else { bail!("expected text, [url] or [url, offset, length]") };
                return Ok(part);
            }
        };
        Ok(Reference::Inline(inline.into()))
    }

    fn part(&mut self, fields: &[Value]) -> Option<Reference> {
        let (url, bytes) = match fields {
            [url] => (url.as_str()?, None),
            [url, offset, len] => {
                let offset = offset.as_u64()?;
                (url.as_str()?, Some(offset..offset.checked_add(len.as_u64()?)?))
            }
            _ => return None,
        };
        let file = *self.url_numbers.entry(url.into()).or_insert_with_key(|url| {
            self.urls.push(url.clone());
            self.urls.len() - 1
        });
        Some(Reference::Part { file, bytes })
    }
}

impl<'de> DeserializeSeed<'de> for &mut References {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut References {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of references")
    }

    /// Version 1 keeps under `refs` what version 0 has at the top.
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if key == "refs" {
                entries.next_value_seed(&mut *self)?;
            } else {
                self.add(&key, entries.next_value()?).context(|| &key).map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}
