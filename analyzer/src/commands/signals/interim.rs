//! A report while the command still runs. A job that times out gets SIGTERM, and SIGKILL a few
//! seconds later, whether or not the command has ended by then.

use std::io::Result;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use super::is_heeded;
use crate::commands::{report, report_of, tell};
use crate::render;

/// A command that obeys at once needs no report but the last.
const GRACE: Duration = Duration::from_millis(300);

/// Drop it before the last report is written, which must not be replaced by an earlier one.
pub struct Interim {
    signals: Handle,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Interim {
    pub fn watch(directory: &Path) -> Result<Self> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(is_heeded))?;
        let (handle, directory, (wanted, over)) =
            (signals.handle(), directory.to_owned(), channel());
        let thread = std::thread::Builder::new().spawn(move || {
            let mut has_told = false;
            for signal in signals.forever() {
                if over.recv_timeout(GRACE) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                // The last report tells of any trouble, if it comes to that.
                let Ok(report) = report_of(&directory, None) else { continue };
                let page = report::write_page(&directory, &report);
                // SIGINT may be a person's, on the way into a debugger.
                if signal == SIGTERM && !std::mem::replace(&mut has_told, true) {
                    let summary = render::text::summary(&report);
                    tell(&format!(
                        "gputrace: got SIGTERM; this is the run so far\n{summary}{page}"
                    ));
                }
            }
        })?;
        Ok(Self { signals: handle, thread: Some((wanted, thread)) })
    }
}

impl Drop for Interim {
    fn drop(&mut self) {
        self.signals.close();
        if let Some((wanted, thread)) = self.thread.take() {
            drop(wanted);
            let _ = thread.join();
        }
    }
}
