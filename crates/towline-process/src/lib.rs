//! Child processes that end with all their descendants.
//!
//! - Stopping a [`ProcessTree`] reaches descendants that left its process group or lost their
//!   parent.
//! - No process is signalled on the strength of a pid alone.
//! - With a [`Guard`], the trees end even if this process is killed.
//!
//! All of Towline's platform code is here. Nothing here knows about ACP.

mod exit;
mod interrupt;
#[cfg(any(windows, test))]
mod pathext;
mod tree;

#[cfg(unix)]
#[path = "unix/mod.rs"]
mod sys;
#[cfg(windows)]
#[path = "windows/mod.rs"]
mod sys;

pub use exit::Exit;
pub use interrupt::{Interrupt, Interrupts};
#[cfg(unix)]
pub use sys::{
    Birth, Keyboard, Lineage, Liveness, Pty, Remains, Resizes, local, make_independent, retire,
};
pub use sys::{
    Guard, command, create_private_folder, discard_typed_input, same_variable, stdout_writer,
    widen_pipe,
};
pub use tree::{Pipes, ProcessTree, SpawnError};

/// Somewhere to write that never blocks the thread.
pub type Writer = Box<dyn tokio::io::AsyncWrite + Send + Unpin>;
