//! Minor releases of Kubernetes, and the steps between them that its stored data survives.

use std::fmt;

/// A minor release, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    major: u16,
    minor: u16,
}

impl Release {
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }

    /// Reads a version such as `v1.34.3` or `1.34`.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.strip_prefix('v').unwrap_or(version).split(['.', '-', '+']);
        Some(Self { major: numbers.next()?.parse().ok()?, minor: numbers.next()?.parse().ok()? })
    }

    /// Whether `next` can take over this release's data. The error says why not.
    pub fn check_step_to(self, next: Self) -> Result<(), String> {
        if next < self {
            Err(format!("going from Kubernetes {self} to {next} is a downgrade"))
        } else if next.major != self.major || next.minor - self.minor > 1 {
            Err(format!("going from Kubernetes {self} to {next} skips a minor release"))
        } else {
            Ok(())
        }
    }

    /// The same for two images of an apiserver, whose tags name their releases.
    pub fn check_step_between_images(current: &str, next: &str) -> Result<(), String> {
        if current == next { Ok(()) } else { Self::of_image(current)?.check_step_to(Self::of_image(next)?) }
    }

    fn of_image(image: &str) -> Result<Self, String> {
        let name = image.split('@').next().unwrap_or_default();
        let release = name.rsplit_once(':').and_then(|(_, tag)| Self::parse(tag));
        release.ok_or_else(|| format!("the tag of the apiserver's image {image} names no version, as v1.34.3 does"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_or_the_next_minor_release_follows() {
        let step = |to| Release::parse("v1.33.4").unwrap().check_step_to(Release::parse(to).unwrap());
        assert_eq!([step("v1.33.0"), step("1.34"), step("v1.34.3-eks+1")], [Ok(()), Ok(()), Ok(())]);
        assert!(step("v1.32.9").unwrap_err().contains("1.33 to 1.32 is a downgrade"));
        assert!(step("v1.35.0").unwrap_err().contains("skips"));
        assert!(step("v2.0.0").unwrap_err().contains("skips"));
        assert_eq!(["latest", "1", "", "v1.x"].map(Release::parse), [None; 4]);
    }
}
