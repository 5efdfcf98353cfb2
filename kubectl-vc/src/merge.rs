//! Adds a tenant's context to a kubeconfig of the user's.

mod edit;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use kube::config::Kubeconfig;
use tempfile::TempPath;

pub use self::edit::Addition;
use crate::private_file::PrivateFile;

/// The files of which kubectl makes one configuration.
pub fn files(explicit: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> = std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    Ok(match explicit {
        Some(path) => vec![path.into()],
        None if listed.is_empty() => {
            vec![std::env::home_dir().context("there is no home folder")?.join(".kube/config")]
        }
        None => listed,
    })
}

/// Returns the file that has changed.
pub fn add<'a>(files: &'a [PathBuf], addition: &Addition<'_>, kubeconfig: &Kubeconfig) -> anyhow::Result<&'a Path> {
    let path = choose(files, addition.name)?;
    let merge = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let (file, _lock) = (PrivateFile::new(path.into())?, lock(path)?);
        file.write(&addition.apply(&read(path)?, kubeconfig)?)
    };
    merge().with_context(|| format!("can't merge into {}, which is unchanged", path.display()))?;
    Ok(path)
}

/// As kubectl does: the file that has the name, since it would hide it in later ones, or else the first that exists.
fn choose<'a>(files: &'a [PathBuf], name: &str) -> anyhow::Result<&'a Path> {
    for path in files {
        let has_name = read(path).and_then(|text| edit::has_name(&text, name));
        if has_name.with_context(|| format!("can't read {}", path.display()))? {
            return Ok(path);
        }
    }
    Ok(files.iter().find(|path| path.exists()).or(files.last()).context("there is no kubeconfig")?)
}

fn read(path: &Path) -> anyhow::Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => Ok(text?),
    }
}

/// kubectl's own lock, held until the result is dropped.
fn lock(path: &Path) -> anyhow::Result<TempPath> {
    let lock = path.with_added_extension("lock");
    match File::create_new(&lock) {
        Ok(_) => Ok(TempPath::try_from_path(lock)?),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("another program is changing it; if none is, delete {}", lock.display())
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::edit::tests::{SHOP, tenant};
    use super::*;

    #[test]
    fn the_file_is_the_one_that_kubectl_would_change() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["first", "second", "new/third"].map(|name| folder.path().join(name));
        let chosen = || add(&files, &SHOP, &tenant("a")).unwrap();
        assert_eq!(chosen(), files[2]);
        fs::write(&files[1], "kind: Config").unwrap();
        assert_eq!(chosen(), files[2]);
        fs::remove_file(&files[2]).unwrap();
        assert_eq!(chosen(), files[1]);
    }

    #[test]
    fn a_locked_file_is_left_alone_and_so_is_its_lock() {
        let folder = tempfile::tempdir().unwrap();
        let [file, lock] = ["my.yaml", "my.yaml.lock"].map(|name| folder.path().join(name));
        fs::write(&lock, "").unwrap();
        let merge = || add(std::slice::from_ref(&file), &SHOP, &tenant("a")).map(drop);
        assert!(format!("{:#}", merge().unwrap_err()).contains("another program"));
        assert_eq!((file.exists(), lock.exists()), (false, true));
        fs::remove_file(&lock).unwrap();
        merge().unwrap();
        assert_eq!((file.exists(), lock.exists()), (true, false));
    }
}
