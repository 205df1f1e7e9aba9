//! Going into the background, once the mount can be read.

use std::io::{PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use arrayfs::Result;

/// The background process's line to the command that waits for it.
pub struct Daemon(PipeWriter);

impl Daemon {
    /// Returns only in the new process. The old one exits when that is ready, or has failed.
    /// No thread may have been started yet.
    pub fn fork() -> Result<Self> {
        let (mut reader, writer) = std::io::pipe()?;
        // SAFETY: with one thread, the child has no lock that someone else holds.
        match unsafe { libc::fork() } {
            ..0 => Err(std::io::Error::last_os_error().into()),
            0 => {
                drop(reader);
                close_inherited(writer.as_raw_fd());
                Ok(Self(writer))
            }
            child => {
                drop(writer);
                let ready = reader.read_exact(&mut [0]).is_ok();
                if !ready {
                    // SAFETY: a null status is allowed. Waiting lets the child finish its message.
                    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
                }
                std::process::exit(i32::from(!ready))
            }
        }
    }

    /// Lets go of the terminal, the working folder and the standard streams, and ends the wait.
    pub fn detach(mut self) -> Result<()> {
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        std::env::set_current_dir("/")?;
        // SAFETY: the standard streams stay open, on another file.
        unsafe {
            libc::setsid();
            for stream in 0..3 {
                libc::dup2(null.as_raw_fd(), stream);
            }
        }
        // The command may have been killed meanwhile, which is no reason to stop.
        let _ = self.0.write_all(&[0]);
        Ok(())
    }
}

/// A lock or a pipe of the caller's must not be held for as long as the mount lasts.
fn close_inherited(kept: i32) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2 && descriptor != kept) {
        // SAFETY: nothing in this process owns these yet.
        unsafe { libc::close(descriptor) };
    }
}
