//! What differs between the files of Unix and those of Windows.

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{self, File, OpenOptions};
    use std::io;
    use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
    use std::path::Path;

    pub fn private_file() -> OpenOptions {
        File::options().mode(0o600).clone()
    }

    pub fn inode(path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.ino())
    }

    pub fn read_start(file: &File, bytes: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(bytes, 0)
    }

    pub fn write_start(file: &File, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, 0)
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{File, OpenOptions};
    use std::io::{self, ErrorKind};
    use std::os::windows::fs::FileExt;
    use std::path::Path;

    /// A new file inherits the access rights of its folder.
    pub fn private_file() -> OpenOptions {
        File::options()
    }

    pub fn inode(path: &Path) -> io::Result<u64> {
        Ok(winapi_util::file::information(File::open(path)?)?.file_index())
    }

    pub fn read_start(file: &File, bytes: &mut [u8]) -> io::Result<()> {
        if file.seek_read(bytes, 0)? == bytes.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub fn write_start(file: &File, bytes: &[u8]) -> io::Result<()> {
        if file.seek_write(bytes, 0)? == bytes.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }
}
