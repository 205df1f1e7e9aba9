//! Which signals the commands listen for.

use std::sync::Arc;

use libc::{
    SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU,
};

/// Those that others send, and that would end this process with no chance to unmount or save.
pub fn fatal() -> impl Iterator<Item = i32> {
    let usual = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGIO,
        SIGPWR,
    ];
    usual.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Listening for a signal that `nohup` or a shell has ignored would undo that, for children too.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zero is a valid `sigaction`, and with no new action the call only reports.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Keeps these from ending the process. A program that it runs gets them as it did.
pub fn outlive(signals: impl IntoIterator<Item = i32>) -> std::io::Result<()> {
    let mut signals = signals.into_iter().filter(|&signal| !is_ignored(signal));
    signals.try_for_each(|signal| signal_hook::flag::register(signal, Arc::default()).map(drop))
}
