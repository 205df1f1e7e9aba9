//! What tells one object from another, and one version of it from the next.

use std::time::SystemTime;

use crate::hash_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Differs once another file or folder has taken the name. A store cannot say whether a remote
    /// object was changed or replaced, so there it differs with the content.
    pub identity: u64,
    /// Differs once the content does.
    pub version: u64,
    pub size: u64,
    /// When it last changed, if that is known. For a local file this is the ctime, which unlike
    /// the mtime moves at a rename, and which no program can set back.
    pub changed: Option<SystemTime>,
    pub is_folder: bool,
}

/// Why the next change might leave a stamp as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The last change was within a tick of the clock that dates them.
    Young,
    /// Nothing tells whether a program is writing to it through a mapping.
    MayBeMapped,
    /// A program has it open for writing. Linux dates a `write` as it starts, and a mapped page
    /// when it is first changed, so what follows goes unmarked.
    BeingWritten,
    /// It changed between the first byte read and the last.
    Torn,
}

/// An object's stamp, as found at one time.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub stamp: Stamp,
    pub doubt: Option<Doubt>,
}

/// What a second look says of what was seen at the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    #[default]
    Same,
    /// Nothing says that it changed, and nothing that it did not.
    Unsure,
    Changed,
}

/// What is remembered of a sighting, or of an absence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub(super) hash: u64,
    pub doubt: Option<Doubt>,
}

impl Fingerprint {
    pub fn of(sighting: Option<&Sighting>) -> Self {
        match sighting {
            None => Self { hash: 0, doubt: None },
            // A folder's version changes with any file beside the ones that matter.
            Some(Sighting { stamp, .. }) if stamp.is_folder => {
                Self { hash: hash_of(stamp.identity), doubt: None }
            }
            Some(Sighting { stamp, doubt }) => {
                Self { hash: hash_of((stamp.version, stamp.size)), doubt: *doubt }
            }
        }
    }

    pub fn verdict(self, now: Self) -> Verdict {
        match self.doubt {
            _ if self.hash != now.hash => Verdict::Changed,
            None => Verdict::Same,
            Some(Doubt::Young | Doubt::MayBeMapped) => Verdict::Unsure,
            Some(Doubt::BeingWritten | Doubt::Torn) => Verdict::Changed,
        }
    }

    /// That of two objects, which differs if either's does.
    pub fn and(self, other: Self) -> Self {
        Self { hash: self.hash.wrapping_add(other.hash), doubt: self.doubt.max(other.doubt) }
    }

    pub fn matches(self, other: Self) -> bool {
        self.hash == other.hash
    }
}

impl Sighting {
    pub fn is_torn(&self) -> bool {
        self.doubt == Some(Doubt::Torn)
    }
}
