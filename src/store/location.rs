//! Where an object is.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Backend;
use super::remote::{Remote, Slots};
use crate::Result;

/// How one source reaches its stores.
#[derive(Clone, Debug, Default)]
pub struct RemoteOptions {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub addressing: Option<Addressing>,
    pub credentials: Option<Credentials>,
    /// The `Content-Encoding` that its objects are decoded from in any case, which a server may then name.
    pub coding: Option<&'static str>,
    pub slots: Slots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Credentials {
    Instance,
    Anonymous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Addressing {
    Path,
    Virtual,
}

/// A path or a URL. It prints with no secret in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Local(PathBuf),
    Remote(Remote),
}

impl Location {
    /// Reads a path or URL as a user wrote it. Relative paths start at `base`, and `~` is home.
    pub fn parse(text: &str, base: &Path, options: &RemoteOptions) -> Result<Self> {
        if Self::is_url(text) {
            return Remote::parse(text, options).map(Self::Remote);
        }
        Ok(Self::Local(Self::local_path(text, base)))
    }

    pub fn is_url(text: &str) -> bool {
        text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))
    }

    pub fn local_path(text: &str, base: &Path) -> PathBuf {
        match (Path::new(text).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(text),
        }
    }

    /// What lies at `key`, a relative path with slashes, in this folder.
    pub fn join(&self, key: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(key)),
            Self::Remote(remote) => Self::Remote(remote.join(key)),
        }
    }

    /// As [`RemoteOptions::coding`], for this and what lies beneath it.
    pub fn expecting(&self, coding: Option<&'static str>) -> Self {
        let mut location = self.clone();
        if let Self::Remote(remote) = &mut location {
            remote.coding = coding;
        }
        location
    }

    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Local(path) => path.parent().map(|parent| Self::Local(parent.into())),
            Self::Remote(remote) => remote.parent().map(Self::Remote),
        }
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        match self {
            Self::Local(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Remote(remote) => remote.name(),
        }
    }

    pub fn as_local(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            Self::Remote(_) => None,
        }
    }

    pub fn is_remote(&self) -> bool {
        self.as_local().is_none()
    }

    /// Whether this is `folder` or lies beneath it. Links in local paths must be resolved already.
    pub fn is_within(&self, folder: &Self) -> bool {
        match (self, folder) {
            (Self::Local(path), Self::Local(folder)) => path.starts_with(folder),
            (Self::Remote(remote), Self::Remote(folder)) => remote.is_within(folder),
            _ => false,
        }
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        match self {
            Self::Local(path) => path,
            Self::Remote(remote) => remote,
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(remote) => remote.fmt(f),
        }
    }
}
