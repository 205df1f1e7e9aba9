//! Groups: their links, however they are kept, and the paths that those make.

use std::cmp::Ordering;
use std::collections::HashSet;

use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::messages::link_info;

use super::btree::{self, OldNode, OldTree, Visited};
use super::file::{Allowance, File, is_undefined};
use super::header::{Header, Kind};
use super::heap::{FractalHeap, LocalHeap};
use crate::{Result, bail, ensure};

/// As many as HDF5's own library follows in one path.
const MAX_SOFT_LINKS: usize = 16;

pub struct Link {
    pub name: String,
    pub target: Target,
}

pub enum Target {
    Hard(u64),
    Soft(String),
    /// An external link, or one of a kind that an application defined.
    Elsewhere,
}

pub struct Found {
    pub header: Header,
    /// The groups that lead to it, from the root down.
    pub groups: Vec<u64>,
    /// Its path by hard links alone.
    pub path: Vec<String>,
}

pub fn find(file: &File, path: &str) -> Result<Option<Found>> {
    let steps = |path: &str| -> Vec<String> {
        path.rsplit('/').filter(|step| !matches!(*step, "" | ".")).map(Into::into).collect()
    };
    let root =
        || Header::read(file, file.root).map(|header| Found { header, groups: Vec::new(), path: Vec::new() });
    let (mut found, mut remaining, mut soft_links) = (root()?, steps(path), 0);
    while let Some(name) = remaining.pop() {
        let Some(link) = links(file, &found.header, Some(&name))?.pop() else { return Ok(None) };
        match link.target {
            Target::Hard(address) => {
                found.path.push(name);
                found.groups.push(found.header.address);
                found.header = Header::read(file, address)?;
            }
            Target::Soft(path) => {
                soft_links += 1;
                ensure!(soft_links <= MAX_SOFT_LINKS, "its path has more than {MAX_SOFT_LINKS} soft links");
                remaining.extend(steps(&path));
                if path.starts_with('/') {
                    found = root()?;
                }
            }
            Target::Elsewhere => bail!("{name:?} is an external link, which arrayfs does not follow"),
        }
    }
    Ok(Some(found))
}

/// All the links of a group, or only the one of this name, which is found without a scan.
pub fn links(file: &File, group: &Header, only: Option<&str>) -> Result<Vec<Link>> {
    let (mut links, mut allowance) = (Vec::new(), Allowance::default());
    let mut add = |link: Link| {
        let path_len = if let Target::Soft(path) = &link.target { path.len() } else { 0 };
        allowance.spend((link.name.len() + path_len) as u64)?;
        links.extend(only.is_none_or(|name| link.name == name).then_some(link));
        Ok(())
    };
    if let Some(table) = group.get(file, Kind::SymbolTable)? {
        symbol_table(file, &table, only.map(str::as_bytes), &mut add)?;
    }
    group.all(file, Kind::Link).try_for_each(|message| add(parse(file, &message?)?))?;
    if let Some(info) = group.get(file, Kind::LinkInfo)? {
        let info = file.parse(link_info::parse, &info)?;
        if !is_undefined(info.fractal_heap_address, file.sizes.address) {
            let mut heap = FractalHeap::open(file, info.fractal_heap_address)?;
            btree::search(file, info.btree_name_index_address, by_name(file, 0, only), |record| {
                let id = file.fields(record).skip(4)?.rest;
                add(parse(file, &heap.get(id)?)?)
            })?;
        }
    }
    Ok(links)
}

/// Compares records that have a name's hash at `offset` with a name. With none, all are equal.
pub fn by_name(file: &File, offset: u64, name: Option<&str>) -> impl Fn(&[u8]) -> Result<Ordering> {
    let sought = name.map(|name| u64::from(jenkins_lookup3(name.as_bytes())));
    move |record| {
        let hash = file.fields(record).skip(offset)?.uint(4)?;
        Ok(sought.map_or(Ordering::Equal, |sought| hash.cmp(&sought)))
    }
}

/// The addresses of all that hard links lead to. What has been deleted may lie in the file still.
pub fn reachable(file: &File) -> Result<HashSet<u64>> {
    let (mut reached, mut pending) = (HashSet::from([file.root]), vec![file.root]);
    while let Some(address) = pending.pop() {
        let Some(group) = Header::read(file, address).ok().filter(Header::is_group) else { continue };
        for link in links(file, &group, None)? {
            if let Target::Hard(address) = link.target {
                pending.extend(reached.insert(address).then_some(address));
            }
        }
    }
    Ok(reached)
}

fn parse(file: &File, message: &[u8]) -> Result<Link> {
    let mut fields = file.fields(message);
    let flags = fields.skip(1)?.uint(1)?;
    let optional = |flag: u64, len: u64| if flags & flag != 0 { len } else { 0 };
    let (kind, creation_order, encoding) = (fields.uint(optional(8, 1))?, optional(4, 8), optional(16, 1));
    let name = text(fields.skip(creation_order + encoding)?.counted(1 << (flags & 3))?);
    let target = match kind {
        0 => Target::Hard(fields.defined_address()?),
        1 => Target::Soft(text(fields.counted(2)?)),
        _ => Target::Elsewhere,
    };
    Ok(Link { name, target })
}

/// The links of a group in the oldest form: a B-tree, sorted by name, over lists of symbols.
fn symbol_table(
    file: &File,
    message: &[u8],
    only: Option<&[u8]>,
    add: &mut impl FnMut(Link) -> Result<()>,
) -> Result<()> {
    let mut fields = file.fields(message);
    let (root, heap) = (fields.defined_address()?, LocalHeap::open(file, fields.defined_address()?)?);
    let (mut pending, mut visited) = (vec![(root, None)], Visited::default());
    while let Some((address, level)) = pending.pop() {
        let node = OldNode::read(file, address, OldTree::Group, file.sizes.length, level)?;
        for entry in node.entries() {
            let mut fields = file.fields(entry);
            let (child, last_name) = (fields.skip(file.sizes.length)?.defined_address()?, fields.length()?);
            if let Some(name) = only
                && name > &heap.name(last_name)?[..]
            {
                continue;
            }
            visited.enter(child)?;
            match node.level {
                0 => symbols(file, child, &heap, add)?,
                level => pending.push((child, Some(level - 1))),
            }
            if only.is_some() {
                break;
            }
        }
    }
    Ok(())
}

fn symbols(
    file: &File,
    address: u64,
    heap: &LocalHeap,
    add: &mut impl FnMut(Link) -> Result<()>,
) -> Result<()> {
    const SOFT_LINK: u64 = 2;
    let count = file.fields(&file.read(address, 8)?).signature(b"SNOD\x01")?.skip(1)?.uint(2)?;
    let symbol_size = file.sizes.length + file.sizes.address + 24;
    let symbols = file.read(address + 8, count * symbol_size)?;
    for symbol in symbols.chunks_exact(symbol_size as usize) {
        let mut fields = file.fields(symbol);
        let (name, address) = (text(&heap.name(fields.length()?)?), fields.uint(file.sizes.address)?);
        let target = match fields.uint(4)? {
            SOFT_LINK => Target::Soft(text(&heap.name(fields.skip(4)?.uint(4)?)?)),
            _ => Target::Hard(address),
        };
        add(Link { name, target })?;
    }
    Ok(())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
