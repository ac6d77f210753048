//! Files and sockets that only this user can reach.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net;
use std::path::Path;

pub use tokio::net::{UnixListener as Listener, UnixStream as Stream};

pub use super::halves::{Incoming, Outgoing, halves};

/// The shortest limit among the systems that we run on.
const LONGEST_SOCKET_PATH: usize = 100;

/// Options under which a new file is this user's alone, whatever the umask.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// A number that a file keeps when it is renamed.
pub fn file_id(file: &Metadata) -> u64 {
    file.ino()
}

/// What changes whenever a file is replaced or written to.
pub fn file_version(file: &Metadata) -> [u64; 2] {
    let changed = file.ctime().wrapping_mul(1_000_000_000).wrapping_add(file.ctime_nsec());
    [file.ino() ^ file.len().rotate_left(32), changed.cast_unsigned()]
}

/// A file's [`file_id`], from a folder's listing.
pub fn entry_id(entry: &std::fs::DirEntry) -> u64 {
    std::os::unix::fs::DirEntryExt::ino(entry)
}

/// Reads from `offset`, leaving the file's position alone.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, offset)
}

/// Writes at `offset`, leaving the file's position alone.
pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

/// Lets this process have `count` files and sockets open, or as near to that as it may.
pub fn allow_descriptors(count: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(count).min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Listens at `path`, which may have any length and must be in a private folder.
pub fn listen(path: &Path) -> io::Result<Listener> {
    let listener = by_short_path(path, |path| net::UnixListener::bind(path))?;
    std::fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Listener::from_std(listener)
}

/// Connects to a socket made by [`listen`].
pub fn connect(path: &Path) -> io::Result<(Incoming, Outgoing)> {
    halves(by_short_path(path, |path| net::UnixStream::connect(path))?)
}

fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let long = path.as_os_str().len() > LONGEST_SOCKET_PATH;
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| long) else {
        return open(path);
    };
    let folder = File::open(folder)?;
    if cfg!(target_os = "linux") {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&folder);
        return open(&Path::new("/proc/self/fd").join(descriptor.to_string()).join(name));
    }
    let before = File::open(".")?;
    rustix::process::fchdir(&folder)?;
    let opened = open(Path::new(name));
    rustix::process::fchdir(&before)?;
    opened
}

/// Runs `ask` with stderr on the terminal, wherever it was. Fails if there is no terminal.
pub fn on_terminal<T>(ask: impl FnOnce() -> T) -> io::Result<T> {
    let terminal = File::options().read(true).write(true).open("/dev/tty")?;
    let before = rustix::io::fcntl_dupfd_cloexec(io::stderr(), 3)?;
    rustix::stdio::dup2_stderr(&terminal)?;
    let answer = ask();
    rustix::stdio::dup2_stderr(&before)?;
    Ok(answer)
}
