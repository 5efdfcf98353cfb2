//! What the lab says on a machine that cannot run it. Stand-ins for `uname` and `id` play that machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use vc_harness::{Run, lab};

/// What the demo prints with only the basic programs on PATH, and with `stand_in` printing `answer`.
fn complaint(stand_in: &str, answer: &str) -> String {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let bin = folder.path();
    for program in ["bash", "realpath", "sha256sum", "cut", "uname", "id"].into_iter().filter(|name| *name != stand_in)
    {
        let path = Command::new("bash").args(["-c", "type -P $0", program]).succeeds();
        symlink(path, bin.join(program)).expect("a link");
    }
    // Written by a child, since a file that one of our threads still has open cannot be run.
    let script = format!("#!/bin/sh\necho {answer}\n");
    Command::new("install").arg("/dev/stdin").arg(bin.join(stand_in)).input(script).succeeds();
    let mut demo = Command::new(lab::integration().join("demo"));
    let said = demo.env("PATH", bin).env("LAB_DIR", bin.join("lab")).env_remove("LAB_BUILD").fails();
    assert!(!bin.join("lab").exists(), "nothing is made before the check has passed");
    said
}

#[test]
fn another_system_is_named() {
    assert_eq!(
        complaint("uname", "Darwin"),
        "lab: this is Darwin, and the lab needs Linux: use a Linux virtual machine"
    );
}

#[test]
fn everything_missing_is_named_at_once() {
    let said = complaint("id", "1000");
    for missing in ["root", "micromamba", "apt-get", "cargo", "nsenter"] {
        assert!(said.contains(&format!("this machine lacks {missing}")), "{missing} is not in: {said}");
    }
    assert!(!complaint("id", "0").contains("lacks root"));
}

#[test]
fn someone_elses_folder_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let precious = folder.path().join("precious");
    fs::write(&precious, "keep").unwrap();
    for verb in ["up", "boot", "down"] {
        let said = lab::command(&[verb]).env("LAB_DIR", folder.path()).fails();
        assert!(said.contains("is not a lab's folder"), "{verb}: {said}");
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "keep");
}

#[test]
fn run_without_a_lab_runs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let said = lab::command(&["run", "true"]).env("LAB_DIR", folder.path()).fails();
    assert!(said.contains("no lab is running"), "{said}");
}
