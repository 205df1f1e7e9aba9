//! The files of one source, each described once and again only when it has changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::coordinates::{Dimension, StoredAxes};
use super::{Surroundings, View};
use crate::change::Tracked;
use crate::engine::Engine;
use crate::error::Context;
use crate::index::slice::Axis;
use crate::plan::{Leaf, Node};
use crate::source::{Attribute, Attributes, Input, Member, Opened, Opener, Placement, Visit};
use crate::store::{Charge, Dating, Verdict, Watch};
use crate::threads::{map_in_parallel, map_stamps, openers};
use crate::{Result, ensure, err, hash_of};

/// What the description of one array takes, without its attributes.
const MEMBER_BYTES: u64 = 3 << 10;
/// And what the way back to its coordinates adds, for each axis.
const AXIS_BYTES: u64 = 512;

pub struct Parts {
    pub opener: Arc<Opener>,
    /// What the list of files rests on. There is none until it has been made.
    listing: Option<Arc<Watch>>,
    files: Vec<Arc<File>>,
}

struct File {
    input: Input,
    watch: Arc<Watch>,
    parts: Box<[Part]>,
}

/// One stored array of a source.
#[derive(Clone)]
pub struct Part {
    pub view: View,
    pub leaf: Arc<Leaf>,
    dataset: Box<str>,
    charge: Arc<Charge>,
}

/// What a second look at a source found.
#[derive(Default)]
pub struct Findings {
    pub verdict: Verdict,
    /// Whether any part is not the one that it was. A change of values alone leaves them all.
    pub has_new_parts: bool,
}

/// Opens files for one refresh.
struct Describer<'a> {
    opener: &'a Arc<Opener>,
    engine: &'a Arc<Engine>,
    memory: u64,
    has_many_files: bool,
    /// Files of one source mostly have the same attributes, which are then held once.
    attributes: Mutex<HashMap<u64, Arc<Attributes>>>,
}

impl Parts {
    pub fn new(opener: Arc<Opener>) -> Self {
        Self { opener, listing: None, files: Vec::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        self.files.iter().flat_map(|file| &file.parts)
    }

    pub fn dating(&self) -> Dating {
        let watches = self.files.iter().map(|file| &file.watch).chain(&self.listing);
        watches.map(|watch| watch.dating()).fold(Dating::default(), Dating::and)
    }

    /// Brings it up to date, or on failure leaves it as it was. Remote files are looked at only
    /// `with_remote`, or if they are known to have been replaced.
    pub fn refresh(&mut self, engine: &Arc<Engine>, memory: u64, with_remote: bool) -> Result<Findings> {
        let store = &self.opener.store;
        let has_remote = self.iter().any(|part| part.leaf.array.remote);
        let verdicts = map_stamps(&self.files, with_remote && has_remote, |file| {
            let is_retired = file.parts.iter().any(|part| part.leaf.tracked.is_retired());
            Ok(if is_retired { Verdict::Changed } else { file.watch.check(store, with_remote) })
        })?;
        let listed = self.listing.as_ref().map_or(Verdict::Changed, |watch| watch.check(store, with_remote));
        let verdict = verdicts.iter().copied().fold(listed, Verdict::max);
        if verdict == Verdict::Same {
            return Ok(Findings::default());
        }

        let listing = self.listing.clone().filter(|_| listed == Verdict::Same).unwrap_or_default();
        let inputs = match listed {
            Verdict::Same => self.files.iter().map(|file| file.input.clone()).collect(),
            _ => self.opener.inputs(&listing)?,
        };
        #[expect(clippy::mutable_key_type, reason = "a location's limit on requests is no part of its hash")]
        let known: HashMap<_, _, foldhash::fast::FixedState> =
            self.files.iter().zip(verdicts).map(|(file, verdict)| (&file.input, (file, verdict))).collect();
        #[expect(clippy::mutable_key_type, reason = "as above")]
        let named = HashSet::<_, foldhash::fast::FixedState>::from_iter(&inputs);
        let outgoing =
            known.iter().filter(|(input, (_, verdict))| *verdict != Verdict::Same || !named.contains(*input));
        outgoing.flat_map(|(_, (file, _))| &file.parts).for_each(|part| part.charge.release());
        let (opener, has_many_files) = (&self.opener, inputs.len() > 1);
        let describer = Describer { opener, engine, memory, has_many_files, attributes: Mutex::default() };
        let threads = openers(inputs.iter().any(|input| opener.is_remote(input)));
        let files = map_in_parallel(&inputs, threads, |input| match known.get(input) {
            Some(&(file, Verdict::Same)) => Ok(file.clone()),
            earlier => describer.open(input, earlier.map(|&(file, verdict)| (&**file, verdict))),
        })?;

        let views = |files: &[Arc<File>]| {
            Vec::from_iter(files.iter().flat_map(|file| &file.parts).map(|part| Arc::as_ptr(&part.view.node)))
        };
        let has_new_parts = views(&files) != views(&self.files);
        (self.files, self.listing) = (files, Some(listing));
        Ok(Findings { verdict, has_new_parts })
    }

    /// Puts back the long attributes that all the parts of a join turned out to share.
    pub fn restore_attributes(&self, joined: &mut View, surroundings: Surroundings) -> Result<()> {
        if !joined.attributes.values().any(Attribute::is_abridged) {
            return Ok(());
        }
        let attributes = |opened: Opened| Ok(opened.member.array.attributes);
        let (mut all, _) = self.opener.open(&self.files[0].input, Visit::Checking, attributes)?;
        Arc::make_mut(&mut joined.attributes).retain(|name, attribute| {
            !attribute.is_abridged() || all[0].remove(name).map(|whole| *attribute = whole).is_some()
        });
        surroundings.charge.add(Attribute::footprint_of(&joined.attributes), "its attributes")
    }
}

impl Describer<'_> {
    /// `earlier` is how the file was last described, with what has been found of it since.
    fn open(&self, input: &Input, earlier: Option<(&File, Verdict)>) -> Result<Arc<File>> {
        let identity =
            |file: &File| Some(file.parts.first()?.leaf.tracked.placement().anchor.stamp().identity);
        let visit = earlier.map_or(Visit::First, |(file, _)| Visit::Again(identity(file)));
        let olds: HashMap<_, _> = (earlier.iter())
            .flat_map(|(file, verdict)| file.parts.iter().map(move |part| (&*part.dataset, (part, *verdict))))
            .collect();
        let (parts, watch) = self.opener.open(input, visit, |opened| {
            let (name, old) = (opened.member.name.clone(), olds.get(&*opened.member.dataset));
            // References say nothing of a remote file that has been swapped beneath them.
            let is_placed_blindly = opened.member.array.remote && opened.member.array.chunks.is_in_anchor();
            let old = old.filter(|(_, verdict)| !(is_placed_blindly && *verdict == Verdict::Changed));
            self.part(opened, old.map(|(part, _)| *part)).context(|| name)
        })?;
        Ok(Arc::new(File { input: input.clone(), watch, parts: parts.as_slice().into() }))
    }

    fn part(&self, opened: Opened, old: Option<&Part>) -> Result<Part> {
        let Opened { member, describe, neighbours, is_alone } = opened;
        let (decl, engine) = (&self.opener.decl, self.engine);
        if !member.array.chunks.is_in_anchor() {
            member.array.anchor.store().note_unseen_files();
        }
        let (dataset, dim_ids) = (member.dataset.as_str().into(), member.array.dim_ids.clone());
        let (mut view, leaf) = View::stored(member, self.memory, |placement| {
            let track = |placement| Tracked::new(placement, describe, engine.timeline(), None);
            let Some(tracked) = old.map(|old| &old.leaf.tracked) else { return track(placement) };
            tracked.adopt(placement).map_or_else(|placement| track(*placement), |()| tracked.clone())
        })?;

        let own_dims = view.dims.clone();
        if let Some(dims) = &decl.dims {
            view.dims = dims.with(|dims| {
                let (count, shape) = (dims.len(), view.shape());
                ensure!(count == shape.len(), "`dims` has {count} names, and the shape is {shape:?}");
                Ok(dims.iter().cloned().map(Some).collect())
            })?;
        }
        let is_joined = decl.concat.is_some() || decl.stack.is_some();
        if let Some(neighbours) = &neighbours {
            view.read_channel_gains(neighbours, engine);
        }
        let neighbours = neighbours.filter(|_| view.dims.iter().any(Option::is_some));
        if let Some(neighbours) = &neighbours {
            let dimension = |axis: Axis| {
                let name = own_dims[axis.number].as_deref().or(axis.name).map(String::from);
                Dimension { name, id: dim_ids[axis.number], len: axis.len }
            };
            let dims = view.axes().map(dimension).collect();
            let is_checked = is_joined && decl.check.unwrap_or(true) && (self.has_many_files || !is_alone);
            view.coordinates = StoredAxes::coordinates(neighbours, dims, engine, is_checked);
        }
        let has_gains = view.meaning.packing.as_ref().is_some_and(|packing| packing.is_gain);
        let mut view = view.unpacked(decl.unpack.as_deref().copied())?;
        if is_joined && view.attributes.values().any(Attribute::is_long) {
            Arc::make_mut(&mut view.attributes).values_mut().for_each(Attribute::abridge);
        }

        // Coordinates may have changed with the values, and a `sel` with them.
        let is_as_it_was = |old: &&Part| {
            neighbours.is_none()
                && !has_gains
                && old.leaf.tracked.id == leaf.tracked.id
                && (&old.leaf.array, &old.view.attributes) == (&leaf.array, &view.attributes)
        };
        let kept = old.filter(is_as_it_was);
        let axes = if neighbours.is_some() { view.dims.len() as u64 } else { 0 };
        let bytes = MEMBER_BYTES + axes * AXIS_BYTES + self.share_attributes(&mut view);
        let charge = engine.shared().resident.charge(bytes, "the files of this source")?;
        let (view, leaf) = kept.map_or((view, leaf), |old| (old.view.clone(), old.leaf.clone()));
        Ok(Part { view, leaf, dataset, charge: Arc::new(charge) })
    }

    /// Gives the memory that they add.
    fn share_attributes(&self, view: &mut View) -> u64 {
        let mut known = self.attributes.lock();
        let shared = known.entry(hash_of(&view.attributes)).or_insert_with(|| view.attributes.clone());
        if !Arc::ptr_eq(shared, &view.attributes) && *shared == view.attributes {
            view.attributes = shared.clone();
            return 0;
        }
        Attribute::footprint_of(&view.attributes)
    }
}

impl View {
    /// An array as its file has it, and its leaf.
    pub(super) fn stored(
        Member { name, mut array, .. }: Member,
        memory: u64,
        track: impl FnOnce(Placement) -> Arc<Tracked>,
    ) -> Result<(Self, Arc<Leaf>)> {
        let coordinates = vec![None; array.dims.len()].into();
        let (dims, meaning) = (array.dims.as_slice().into(), Arc::new(array.meaning.clone()));
        let attributes = Arc::new(std::mem::take(&mut array.attributes));
        let placement = array.into_placement();
        let leaf = Arc::new(Leaf::new(name, placement.encoding.clone(), track(placement)));
        if leaf.is_coded() && leaf.tile_bytes > memory / 4 {
            let (chunk, memory) = (ByteSize(leaf.tile_bytes), ByteSize(memory));
            return Err(err!(
                "a compressed chunk decodes to {chunk}, past the limit of a quarter of `memory` ({memory})"
            )
            .cure("raise `memory` under [mount], or store smaller chunks"));
        }
        let node = Node::leaf(leaf.clone());
        Ok((Self { node, dims, coordinates, attributes, meaning, parts: None, unpack: None }, leaf))
    }
}
