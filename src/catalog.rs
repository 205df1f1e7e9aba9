//! The config's names, each resolved for as long as nothing that it rests on has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::config::Config;
use crate::engine::{Engine, Stream};
use crate::error::{Context, ErrorKind};
use crate::file::Published;
use crate::store::Store;
use crate::view::{Surroundings, Value, resolve_source, resolve_view};
use crate::{Result, err};

/// Remote stamps cost a request each, so they are trusted for longer.
const REMOTE_TRUST: Duration = Duration::from_secs(55);

pub struct Catalog {
    pub config: Config,
    engine: Arc<Engine>,
    memory: u64,
    slots: HashMap<String, Mutex<Option<Slot>>>,
    /// No check from before this counts.
    distrusted: Mutex<Instant>,
}

struct Slot {
    resolved: Arc<Resolved>,
    /// When it was last known to be current, with all that it rests on.
    current_at: Instant,
    /// When its own store's stamps were last compared.
    stamps_at: Instant,
}

/// One generation of a source or view.
pub struct Resolved {
    pub generation: u64,
    pub value: Value,
    /// Its files. A source has none in a config with views.
    pub published: Option<Published>,
    pub modified: SystemTime,
    store: Store,
    inputs: Vec<Arc<Resolved>>,
}

impl Catalog {
    /// Resolves every name, so that any fault in the config shows at once.
    pub fn open(config: Config, engine: &Arc<Engine>, memory: u64) -> Result<Self> {
        let slots = config
            .sources
            .keys()
            .chain(config.views.keys())
            .map(|name| (name.clone(), Mutex::default()))
            .collect();
        let start = Instant::now();
        let catalog = Self { config, engine: engine.clone(), memory, slots, distrusted: Mutex::new(start) };
        for name in catalog.config.sources.keys().chain(catalog.config.views.keys()) {
            catalog.current_since(name, start)?;
        }
        Ok(catalog)
    }

    pub fn has(&self, name: &str) -> bool {
        self.slots.contains_key(name)
    }

    /// The generation of `name` that was current at most `age` ago.
    pub fn get(&self, name: &str, age: Duration) -> Result<Arc<Resolved>> {
        let distrusted = *self.distrusted.lock();
        let since = Instant::now().checked_sub(age).map_or(distrusted, |since| since.max(distrusted));
        Ok(self.current_since(name, since)?.0)
    }

    /// Has every name checked again before its next use.
    pub fn distrust(&self) {
        *self.distrusted.lock() = Instant::now();
    }

    fn current_since(&self, name: &str, since: Instant) -> Result<(Arc<Resolved>, Instant)> {
        let slot = self
            .slots
            .get(name)
            .ok_or_else(|| err!("nothing is named {name:?}").of_kind(ErrorKind::NotFound))?;
        let mut slot = slot.lock();
        if let Some(slot) = slot.as_ref().filter(|slot| slot.current_at >= since) {
            return Ok((slot.resolved.clone(), slot.current_at));
        }
        let now = Instant::now();
        let input_names = self.config.views.get(name).map_or(&[][..], |view| view.source.as_slice());
        let (mut inputs, mut current_at) = (Vec::new(), now);
        for input in input_names {
            let (input, at) = self.current_since(input, since)?;
            inputs.push(input);
            current_at = current_at.min(at);
        }
        let slot = match slot.take().and_then(|old| old.if_unchanged(&inputs, now)) {
            Some(old) => slot.insert(Slot { current_at, ..old }),
            None => slot.insert(Slot {
                resolved: Arc::new(self.resolve(name, inputs)?),
                current_at,
                stamps_at: now,
            }),
        };
        Ok((slot.resolved.clone(), current_at))
    }

    fn resolve(&self, name: &str, inputs: Vec<Arc<Resolved>>) -> Result<Resolved> {
        let store = Store::new(self.engine.shared());
        let surroundings = Surroundings {
            store: &store,
            folder: &self.config.folder,
            memory: self.memory,
            engine: &self.engine,
        };
        let (value, published) = match self.config.views.get(name) {
            Some(view) => view.with(|decl| {
                let value = resolve_view(
                    decl,
                    &Vec::from_iter(inputs.iter().map(|input| &input.value)),
                    surroundings,
                )?;
                let published = Published::declared(&value, decl, surroundings)?;
                Ok((value, Some(published)))
            }),
            None => self.config.sources[name].with(|decl| {
                let value = resolve_source(decl, surroundings)?;
                let published = self.config.views.is_empty().then(|| Published::plain(&value)).transpose()?;
                Ok((value, published))
            }),
        }
        .context(|| format!("{} {name:?}", if inputs.is_empty() { "source" } else { "view" }))?;
        store.opened();
        let modified = inputs.iter().map(|input| input.modified).fold(store.modified(), SystemTime::max);
        Ok(Resolved { generation: store.generation(), value, published, modified, store, inputs })
    }
}

impl Resolved {
    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.published.as_ref()?.stream.as_ref()
    }
}

impl Slot {
    fn if_unchanged(self, inputs: &[Arc<Resolved>], now: Instant) -> Option<Self> {
        let Resolved { store, inputs: old_inputs, .. } = &*self.resolved;
        if !old_inputs.iter().zip(inputs).all(|(old, new)| Arc::ptr_eq(old, new)) {
            return None;
        }
        if store.is_remote() && now - self.stamps_at < REMOTE_TRUST {
            return (!store.has_changed_locally()).then_some(self);
        }
        store.is_unchanged().then_some(Self { stamps_at: now, ..self })
    }
}
