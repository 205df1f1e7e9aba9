//! Writing to a view's first file, whose header is fixed and whose elements go to its writer.

use std::ops::Range;

use super::{File, Tree};
use crate::error::ErrorKind;
use crate::file::Span;
use crate::write::Writer;
use crate::{Result, err};

impl Tree {
    /// Writes as much of `data` as lies within the file, and says how much that is.
    pub fn write(&self, file: &File, offset: u64, data: &[u8]) -> Result<usize> {
        let writer = self.check_writable(file)?;
        if offset >= file.size() && !data.is_empty() {
            return Err(
                err!("{} has a fixed size of {} bytes", file.path, file.size()).of_kind(ErrorKind::NoSpace)
            );
        }
        let mut rest = data;
        let spans = file.content.spans(offset..offset.saturating_add(data.len() as u64));
        let spans: Vec<_> =
            spans.map(|span| (rest.split_off(..span.size() as usize).unwrap_or_default(), span)).collect();
        // Whole pages come back from a mapping, so a header may be written as long as it is unchanged.
        if spans.iter().any(|(new, span)| matches!(span, Span::Fixed(old) if old != new)) {
            return Err(
                err!("the header and markers of {} cannot be changed", file.path).of_kind(ErrorKind::Fixed)
            );
        }
        for (data, span) in spans {
            if let Span::Elements(bytes) = span {
                self.accept(writer, bytes.start, data)?;
            }
        }
        Ok(data.len() - rest.len())
    }

    /// Commits what a write that ended at `offset` has finished, unless a commit is under way. Done
    /// after the writer has had its answer, it overlaps the writing with the encoding.
    pub fn write_behind(&self, file: &File, offset: u64) -> Result<()> {
        let writer = file.writer.as_ref().filter(|_| file.writes_through());
        let last = file.content.stream_bytes(offset.saturating_sub(1)..offset);
        writer.zip(last).map_or(Ok(()), |(writer, last)| writer.write_behind(last.start))
    }

    /// Once this returns, what was written to the file is in its source.
    pub fn flush(&self, file: &File) -> Result<()> {
        file.written_bytes(0..file.size()).map_or(Ok(()), |(writer, bytes)| writer.flush(bytes))
    }
}

impl File {
    /// Notes that the kernel sent these bytes from a mapping, and that they were not accepted.
    pub fn note_lost(&self, range: Range<u64>) {
        if let Some((writer, bytes)) = self.written_bytes(range) {
            writer.note_lost(bytes);
        }
    }

    /// Whether the kernel's pages may hold what the file does not.
    pub(crate) fn has_lost_pages(&self) -> bool {
        let bytes = self.written_bytes(0..self.size());
        bytes.is_some_and(|(writer, bytes)| writer.has_lost(bytes))
    }

    fn written_bytes(&self, range: Range<u64>) -> Option<(&Writer, Range<u64>)> {
        Some((self.writer.as_ref()?, self.content.stream_bytes(range)?))
    }
}
