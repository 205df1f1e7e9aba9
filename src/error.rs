//! The one error type: a message that gains context on its way up.

use std::fmt::{self, Display};
use std::ops::Range;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller may want to tell apart. The FUSE adapter makes each an errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Other,
    /// No such path in the mount.
    NotFound,
    /// A path with a slice in it that cannot be taken.
    BadSlice,
    /// An inode whose path now leads to a newer one.
    Superseded,
    /// A source was replaced, or laid out anew, after a file of it was opened.
    Stale,
    /// A source changed in the middle of a read, which is worth trying again.
    Changing,
    /// An array holds text, where numbers are read.
    Text,
    /// A server refused an object, as some do for one that is absent.
    Denied,
    /// A write to something that is not writable.
    ReadOnly,
    /// A change to a header or a size.
    Fixed,
    /// A write past the end of a file, or to a full disk.
    NoSpace,
}

#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    cure: Option<String>,
    span: Option<Range<usize>>,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind: ErrorKind::Other, message, cure: None, span: None }))
    }

    pub fn holds_text() -> Self {
        Self::new("it holds strings, which arrayfs does not read").of_kind(ErrorKind::Text)
    }

    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Says what would fix it.
    pub fn cure(mut self, cure: impl Display) -> Self {
        self.0.cure = Some(cure.to_string());
        self
    }

    /// Says what was being done, in front of the message.
    pub fn context(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Points at bytes of the config, unless something more precise already does.
    pub fn at(mut self, span: Range<usize>) -> Self {
        self.0.span.get_or_insert(span);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.cure.as_deref()
    }

    pub fn span(&self) -> Option<Range<usize>> {
        self.0.span.clone()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())?;
        self.advice().map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let full = matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        Self::new(error).of_kind(if full { ErrorKind::NoSpace } else { ErrorKind::Other })
    }
}

/// [`Error::context`] for results.
pub trait Context<T> {
    fn context<C: Display>(self, context: impl FnOnce() -> C) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<C: Display>(self, context: impl FnOnce() -> C) -> Result<T> {
        self.map_err(|error| error.into().context(context()))
    }
}

/// Runs `work`, and turns a panic in it into an error, so that it fails one request alone.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(format!("internal error: {text}")))
    })
}

/// An [`Error`] from a format string.
#[macro_export]
macro_rules! err {
    ($($format:tt)+) => { $crate::Error::new(format_args!($($format)+)) };
}

/// Returns an [`Error`] from a format string.
#[macro_export]
macro_rules! bail {
    ($($format:tt)+) => { return Err($crate::err!($($format)+)) };
}

/// Returns an [`Error`] from a format string, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)+) => {
        if !$condition {
            $crate::bail!($($format)+);
        }
    };
}
