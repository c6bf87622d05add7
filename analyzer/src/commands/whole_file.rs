//! Writes a file that appears only once it is whole.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Result;

/// `mode` is the file's, before the umask. Until it is whole it has a hidden name with no ending.
pub fn write_whole<T>(path: &Path, mode: u32, write: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    // A pipe or a device must not be replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // `NamedTempFile::new_in` would name the temporary file in its errors.
    let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
    let file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    let written = write(file.as_file())?;
    file.persist(&path)?;
    Ok(written)
}
