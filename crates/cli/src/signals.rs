//! The signals that ask a process to stop, on Unix and on Windows.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};

pub enum StopSignal {
    /// Ctrl-C.
    Interrupt,
    /// SIGTERM. On Windows: Ctrl-Break, a closed console, or a shutdown.
    Terminate,
}

/// From its creation on, these signals no longer end the process.
pub struct StopSignals {
    #[cfg(unix)]
    listeners: (Signal, Signal),
    #[cfg(windows)]
    listeners: (CtrlC, CtrlBreak, CtrlClose, CtrlShutdown),
}

#[cfg(unix)]
impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { listeners: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    pub async fn next(&mut self) -> StopSignal {
        let (interrupt, terminate) = &mut self.listeners;
        tokio::select! {
            _ = interrupt.recv() => StopSignal::Interrupt,
            _ = terminate.recv() => StopSignal::Terminate,
        }
    }
}

#[cfg(windows)]
impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { listeners: (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?) })
    }

    pub async fn next(&mut self) -> StopSignal {
        let (interrupt, broken_off, closed, shut_down) = &mut self.listeners;
        tokio::select! {
            _ = interrupt.recv() => StopSignal::Interrupt,
            _ = broken_off.recv() => StopSignal::Terminate,
            _ = closed.recv() => StopSignal::Terminate,
            _ = shut_down.recv() => StopSignal::Terminate,
        }
    }
}
