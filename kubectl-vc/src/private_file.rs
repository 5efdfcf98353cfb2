//! Files that hold credentials. Each has mode 0600 and all of its content from its first moment.

use std::fmt;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use kube::config::Kubeconfig;
use tempfile::NamedTempFile;

use crate::output::{print, yaml};

pub struct PrivateFile(PathBuf);

impl PrivateFile {
    /// Fails now, and not after a long wait, if the file can't be written.
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        let exists = path.exists();
        ensure!(path != Path::new("-"), "give a file; this can't go to standard output");
        ensure!(!exists || path.is_file(), "can't write {}: it is not a regular file", path.display());
        // A link stays, and the file behind it is replaced.
        let file = Self(if exists && path.is_symlink() { fs::canonicalize(path)? } else { path });
        file.draft()?;
        Ok(file)
    }

    pub fn draft(&self) -> anyhow::Result<NamedTempFile> {
        NamedTempFile::new_in(self.0.parent().unwrap_or(&self.0))
            .map_err(|error| anyhow!("can't write {self}: {}", error.kind()))
    }

    pub fn publish(&self, draft: NamedTempFile) -> anyhow::Result<()> {
        let published = draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&self.0)?));
        published.map(drop).with_context(|| format!("can't write {self}"))
    }

    pub fn write(&self, text: &str) -> anyhow::Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(text.as_bytes()).with_context(|| format!("can't write {self}"))?;
        self.publish(draft)
    }
}

impl fmt::Display for PrivateFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// Where a kubeconfig goes.
pub enum Destination {
    StandardOutput,
    File(PrivateFile),
}

impl Destination {
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        if path == Path::new("-") { Ok(Self::StandardOutput) } else { PrivateFile::new(path).map(Self::File) }
    }

    pub fn write(&self, kubeconfig: &Kubeconfig) -> anyhow::Result<()> {
        let text = yaml(kubeconfig)?;
        match self {
            Self::StandardOutput => print(&text),
            Self::File(file) => file.write(&text),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_readable_file_is_replaced_by_a_private_one_even_behind_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "an older and longer text").unwrap();
        fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
        symlink(&file, &link).unwrap();
        PrivateFile::new(link).unwrap().write("new").unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_bad_path_fails_early() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Destination::new(folder.path().join("missing/file")).is_err());
        assert!(Destination::new(folder.path().into()).is_err());
    }
}
