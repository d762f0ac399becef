//! Ending on a signal without leaving a half-written file.

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ, c_int};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use std::{io, mem, ptr, thread};

/// What terminals, `kill`, batch systems and resource limits end a process with.
const ENDING: [c_int; 9] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ];

/// Has each of those signals remove the partial files, and then end the process as it would have.
pub(super) fn clean_up_on_signals() -> io::Result<()> {
    einsmith_runtime::track_partial_files();
    let mut signals = Signals::new(ENDING.into_iter().filter(|&signal| ends_the_process(signal)))?;
    let end = |signal| einsmith_runtime::remove_partial_files(|| drop(emulate_default_handler(signal)));
    thread::Builder::new().spawn(move || signals.forever().for_each(end)).map(drop)
}

/// Whether nothing handles or ignores `signal`, as `nohup` does one.
fn ends_the_process(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid action, and with no new one the call only writes the present one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
    }
}
