//! Where a data file may point. It comes from someone else, so its references must not reach
//! whatever its reader can.

use std::path::Path;

use super::{Location, RemoteOptions};
use crate::error::Context;
use crate::{Result, ensure, err};

/// The places open to one data file: its own folder, and those that the user allows.
pub struct Allowed {
    folder: Location,
    others: Vec<Location>,
    options: RemoteOptions,
}

impl Allowed {
    /// `allow` has folders and URL prefixes as the user wrote them, relative to `base`.
    pub fn new(file: &Location, allow: &[String], base: &Path, options: &RemoteOptions) -> Result<Self> {
        let folder = resolve_links(file.parent().unwrap_or_else(|| file.clone()))?;
        let others = allow.iter().map(|text| resolve_links(Location::parse(text, base, options)?));
        let others = others.collect::<Result<_>>().context(|| "in `allow`")?;
        Ok(Self { folder, others, options: options.clone() })
    }

    /// What a URL or path in the data file names, with links resolved, if it may be read.
    pub fn resolve(&self, reference: &str) -> Result<Location> {
        let reference = reference.strip_prefix("file://").unwrap_or(reference);
        let target = if Location::is_url(reference) {
            Location::parse(reference, Path::new(""), &self.options)?
        } else {
            ensure!(
                !(self.folder.is_remote() && reference.starts_with('/')),
                "it refers to the local file {reference}, which remote data may never do"
            );
            resolve_links(self.folder.join(reference))?
        };
        if target.is_within(&self.folder) || self.others.iter().any(|place| target.is_within(place)) {
            return Ok(target);
        }
        let place = target.parent().unwrap_or_else(|| target.clone());
        let error = err!("it refers to {target}, outside its own folder");
        Err(error.cure(format_args!("if you trust it, add \"{place}\" to the source's `allow` list")))
    }
}

fn resolve_links(location: Location) -> Result<Location> {
    let Some(path) = location.as_local() else { return Ok(location) };
    // The folder of a bare file name is the empty path, which the system does not take.
    Path::new(".").join(path).canonicalize().map(Location::Local).context(|| &location)
}
