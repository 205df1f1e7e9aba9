//! The datasets that a glob matches, by whichever links they are reached.

use std::collections::HashSet;

use super::Hdf5;
use super::file::Allowance;
use super::group::{self, Target};
use super::header::Header;
use super::netcdf::NON_COORDINATE_PREFIX;
use crate::error::Context;
use crate::source::glob::Pattern;
use crate::{Result, err};

/// A group that is yet to be looked into.
struct Pending {
    prefix: String,
    header: Header,
    /// Its own address and those of the groups on the way to it. Links may lead back to any.
    trail: Vec<u64>,
    is_behind_soft_link: bool,
}

impl Hdf5 {
    /// A link that may hide a match and cannot be followed is an error, or a join would lack a part.
    pub(super) fn matches(&self, pattern: &Pattern) -> Result<Vec<String>> {
        let (file, mut allowance) = (&self.file, Allowance::default());
        let (header, trail) = (Header::read(file, file.root)?, vec![file.root]);
        let mut groups = vec![Pending { prefix: String::new(), header, trail, is_behind_soft_link: false }];
        let mut found = Vec::new();
        while let Some(group) = groups.pop() {
            for link in group::links(file, &group.header, None)? {
                let path =
                    [&group.prefix, link.name.strip_prefix(NON_COORDINATE_PREFIX).unwrap_or(&link.name)]
                        .concat();
                allowance.spend(path.len() as u64)?;
                let (is_match, may_lead_on) = (pattern.matches(&path), pattern.may_match_beneath(&path));
                if !is_match && !may_lead_on {
                    continue;
                }
                let is_behind_soft_link = group.is_behind_soft_link || matches!(link.target, Target::Soft(_));
                let header = match link.target {
                    Target::Hard(address) => Header::read(file, address),
                    _ => group::find(file, &[&group.prefix[..], &link.name].concat())
                        .and_then(|found| {
                            found.ok_or_else(|| err!("it is a link to something that does not exist"))
                        })
                        .map(|found| found.header),
                };
                let header = header.context(|| format!("the glob reaches {path:?}"))?;
                if header.is_group() && may_lead_on && !group.trail.contains(&header.address) {
                    let trail = [&group.trail[..], &[header.address]].concat();
                    groups.push(Pending { prefix: path + "/", header, trail, is_behind_soft_link });
                } else if is_match && !header.is_group() && self.is_array(&header)? {
                    found.push((is_behind_soft_link, path, header.address));
                }
            }
        }
        // `**` asks for all that there is, and a soft link to what it finds anyway adds nothing.
        found.sort();
        let mut seen = HashSet::new();
        found.retain(|(is_soft, _, address)| seen.insert(*address) || !is_soft || !pattern.is_recursive());
        let mut names = Vec::from_iter(found.into_iter().map(|(_, path, _)| path));
        names.sort();
        names.dedup();
        Ok(names)
    }
}
