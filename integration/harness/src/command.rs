//! Running programs.

use std::io::{Seek, Write};
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};

/// Ways to run a [`Command`]. Output comes back without its trailing white space.
pub trait Run {
    /// Standard output, or else the command, its status and all that it printed.
    fn attempt(&mut self) -> Result<String, String>;
    /// Standard output of a command that must succeed.
    fn succeeds(&mut self) -> String;
    /// Standard error of a command that must fail.
    fn fails(&mut self) -> String;
    /// Sets the standard input.
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
    /// Starts the command, to be killed when the result is dropped.
    fn background(&mut self) -> Background;
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}

impl Run for Command {
    fn attempt(&mut self) -> Result<String, String> {
        let output = self.output().map_err(|error| format!("{self:?}: {error}"))?;
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(format!("{self:?}: {}\n{}\n{}", output.status, text(&output.stdout), text(&output.stderr)))
        }
    }

    #[track_caller]
    fn succeeds(&mut self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    fn fails(&mut self) -> String {
        let output = self.output().expect("the program starts");
        assert!(!output.status.success(), "{self:?} should have failed, and printed: {}", text(&output.stdout));
        text(&output.stderr)
    }

    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).expect("room for the input");
        self.stdin(file)
    }

    #[track_caller]
    fn background(&mut self) -> Background {
        Background(self.spawn().expect("the program starts"))
    }
}

/// A child process that does not outlive its test.
pub struct Background(Child);

impl Deref for Background {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Background {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
