//! The config's names, each resolved for as long as the layout of all that it rests on is the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::change::Trust;
use crate::clock::Moment;
use crate::config::{At, Config, SourceDecl};
use crate::engine::{Engine, Stream};
use crate::error::{Context, ErrorKind};
use crate::file::check_header_is_used;
use crate::resolve::{Findings, Parts, Published, Surroundings, Value, resolve_source, resolve_view};
use crate::source::Opener;
use crate::store::{Charge, Dating, Store, Verdict, Watch, retrying};
use crate::{Result, err, unique_number};

pub struct Catalog {
    pub config: Config,
    engine: Arc<Engine>,
    /// For index files and headers.
    store: Store,
    memory: u64,
    slots: HashMap<String, Mutex<Slot>>,
}

#[derive(Default)]
struct Slot {
    resolved: Option<Arc<Resolved>>,
    /// A source's files, which outlast its generations.
    parts: Option<Parts>,
    /// The worst that has been found since `resolved` was made, while making it again has failed.
    unheeded: Option<Verdict>,
    /// The end of the last check of all that it rests on.
    checked: Moment,
    /// The end of the last one that asked remote stores too.
    checked_remotely: Moment,
}

/// One generation of a source or view: its shape, and which stored elements make it up.
pub struct Resolved {
    pub generation: u64,
    pub value: Value,
    /// Its files. A source has none in a config with views.
    pub published: Option<Published>,
    /// When its layout last changed. Its values may have since.
    pub modified: SystemTime,
    /// Its index files and header.
    side_files: Arc<Watch>,
    inputs: Vec<Arc<Resolved>>,
    charge: Charge,
}

impl Catalog {
    /// Resolves every name, so that any fault in the config shows at once.
    pub fn open(config: Config, engine: &Arc<Engine>, memory: u64) -> Result<Self> {
        let names = config.sources.keys().chain(config.views.keys());
        let slots = names.map(|name| (name.clone(), Mutex::default())).collect();
        let catalog =
            Self { config, engine: engine.clone(), store: Store::new(engine.shared()), memory, slots };
        for name in catalog.config.sources.keys().chain(catalog.config.views.keys()) {
            catalog.get(name, Duration::MAX)?;
        }
        Ok(catalog)
    }

    pub fn has(&self, name: &str) -> bool {
        self.slots.contains_key(name)
    }

    /// The generation of `name` that was current at most `age` ago.
    pub fn get(&self, name: &str, age: Duration) -> Result<Arc<Resolved>> {
        Ok(self.current(name, self.engine.timeline().trust_in_layouts(age))?.0)
    }

    /// Also gives the date of the check that vouches for it.
    fn current(&self, name: &str, trust: Trust) -> Result<(Arc<Resolved>, Moment)> {
        let unknown = || err!("nothing is named {name:?}").of_kind(ErrorKind::NotFound);
        let mut slot = self.slots.get(name).ok_or_else(unknown)?.lock();
        if let Some(resolved) = slot.resolved.as_ref().filter(|_| slot.checked >= trust.local) {
            return Ok((resolved.clone(), slot.checked));
        }
        let began = self.engine.timeline().now();
        let input_names = self.config.views.get(name).map_or(&[][..], |view| view.source.as_slice());
        let (mut inputs, mut oldest_check) = (Vec::new(), began);
        for input in input_names {
            let (input, checked) = self.current(input, trust)?;
            inputs.push(input);
            oldest_check = oldest_check.min(checked);
        }
        let (kind, with_remote) =
            (if input_names.is_empty() { "source" } else { "view" }, slot.checked_remotely < trust.remote);
        let resolved =
            self.refresh(name, &mut slot, inputs, with_remote).context(|| format!("{kind} {name:?}"))?;

        // Dated from its start, a check that takes longer than it is trusted would never be of use.
        let ended = self.engine.timeline().now();
        slot.checked = oldest_check.after(ended.since(began));
        if with_remote || slot.resolved.is_none() {
            slot.checked_remotely = ended;
        }
        Ok((slot.resolved.insert(resolved).clone(), slot.checked))
    }

    fn refresh(
        &self,
        name: &str,
        slot: &mut Slot,
        inputs: Vec<Arc<Resolved>>,
        with_remote: bool,
    ) -> Result<Arc<Resolved>> {
        let old = slot.resolved.clone();
        let mut note = |verdict| slot.unheeded = slot.unheeded.max(Some(verdict));
        if let Some(old) = &old {
            match old.side_files.check(&self.store, with_remote) {
                Verdict::Same => {}
                verdict => note(verdict),
            }
            for (old, new) in old.inputs.iter().zip(&inputs).filter(|(old, new)| !Arc::ptr_eq(old, new)) {
                note(if old.modified == new.modified { Verdict::Unsure } else { Verdict::Changed });
            }
        }
        if let Some(decl) = self.config.sources.get(name) {
            let findings = self.refresh_parts(decl, &mut slot.parts, with_remote)?;
            if findings.has_new_parts {
                note(findings.verdict);
            }
        }
        if let Some(old) = old.as_ref().filter(|_| slot.unheeded.is_none()) {
            return Ok(old.clone());
        }

        old.iter().for_each(|old| old.charge.release());
        let mut resolved = retrying(|| self.resolve(name, slot.parts.as_ref(), &inputs))?;
        resolved.modified = match (old, slot.unheeded.take()) {
            (None, _) => resolved.modified,
            (Some(old), Some(Verdict::Changed)) => {
                self.engine.timeline().next_date(old.modified, Some(resolved.modified))
            }
            (Some(old), _) => old.modified,
        };
        Ok(Arc::new(resolved))
    }

    fn refresh_parts(
        &self,
        decl: &At<SourceDecl>,
        parts: &mut Option<Parts>,
        with_remote: bool,
    ) -> Result<Findings> {
        decl.with(|decl| {
            let parts = match parts {
                Some(parts) => parts,
                None => {
                    parts.insert(Parts::new(Opener::new(decl, self.engine.shared(), &self.config.folder)?))
                }
            };
            decl.path.with(|_| parts.refresh(&self.engine, self.memory, with_remote))
        })
    }

    fn resolve(&self, name: &str, parts: Option<&Parts>, inputs: &[Arc<Resolved>]) -> Result<Resolved> {
        let (side_files, charge) = (Arc::default(), self.engine.shared().resident.empty_charge());
        let store = self.store.watched_by(&side_files);
        let surroundings = Surroundings { store: &store, folder: &self.config.folder, charge: &charge };
        let (value, published) = match parts {
            Some(parts) => self.config.sources[name].with(|decl| {
                let value = resolve_source(decl, parts, surroundings)?;
                let published = self.config.views.is_empty().then(|| Published::plain(&value)).transpose()?;
                Ok((value, published))
            }),
            None => self.config.views[name].with(|decl| {
                let inputs = Vec::from_iter(inputs.iter().map(|input| &input.value));
                let value = resolve_view(decl, &inputs, surroundings)?;
                check_header_is_used(decl)?;
                let published = Published::declared(&value, decl, surroundings)?;
                Ok((value, Some(published)))
            }),
        }?;
        let dating = parts.map(Parts::dating).into_iter().fold(self.config.dating, Dating::and);
        let own = self.engine.timeline().first_date(dating.and(side_files.dating()));
        let modified = inputs.iter().map(|input| input.modified).fold(own, SystemTime::max);
        let (generation, inputs) = (unique_number(), inputs.to_vec());
        Ok(Resolved { generation, value, published, modified, side_files, inputs, charge })
    }
}

impl Resolved {
    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.published.as_ref()?.stream.as_ref()
    }
}
