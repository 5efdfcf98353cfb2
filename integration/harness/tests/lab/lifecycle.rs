//! A second lab, beside the one that the tests run in, from boot to down.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use vc_harness::{BUSYBOX, Run, eventually, lab};

struct SecondLab(PathBuf);

impl SecondLab {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = lab::command(arguments);
        command.env("LAB_DIR", &self.0);
        command
    }

    fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        self.command(&["run", "kubectl"]).args(arguments).attempt()
    }
}

impl Drop for SecondLab {
    fn drop(&mut self) {
        let _ = self.command(&["down"]).attempt();
    }
}

fn count_processes(matches: impl Fn(&Path) -> bool) -> usize {
    fs::read_dir("/proc").expect("/proc").flatten().filter(|process| matches(&process.path())).count()
}

#[test]
fn data_outlives_the_apiserver_and_nothing_outlives_down() {
    let folder = tempfile::tempdir().unwrap();
    let second = SecondLab(folder.path().join("lab"));
    second.command(&["boot"]).succeeds();
    second.kubectl(&["run", "left", "--image", BUSYBOX, "--", "sleep", "3600"]).unwrap();
    second.kubectl(&["wait", "pod/left", "--for=condition=Ready", "--timeout=180s"]).unwrap();
    let uid = second.kubectl(&["get", "pod/left", "-ojsonpath={.metadata.uid}"]).unwrap();

    second.command(&["stop", "apiserver"]).succeeds();
    assert!(second.kubectl(&["get", "pod/left"]).unwrap_err().contains("refused"));
    second.command(&["start", "apiserver"]).succeeds();
    assert_eq!(eventually("the pod", || second.kubectl(&["get", "pod/left", "-ojsonpath={.metadata.uid}"])), uid);

    let pod_cgroups = Command::new("find")
        .args(["/sys/fs/cgroup", "-ignore_readdir_race", "-name", &format!("pod{uid}")])
        .output()
        .unwrap();
    let pod_cgroups = String::from_utf8(pod_cgroups.stdout).unwrap();
    let lab_cgroups: Vec<_> = pod_cgroups.lines().map(|path| Path::new(path.split_once("/node-").unwrap().0)).collect();
    let pid_namespace = PathBuf::from(second.command(&["run", "readlink", "/proc/self/ns/pid"]).succeeds());
    let traces = || {
        let name = folder.path().file_name().unwrap().to_str().unwrap();
        let holds = |file: PathBuf, text: &str| fs::read_to_string(file).is_ok_and(|content| content.contains(text));
        [
            count_processes(|process| fs::read_link(process.join("ns/pid")).is_ok_and(|link| link == pid_namespace)),
            count_processes(|process| holds(process.join("cgroup"), &uid)),
            count_processes(|process| holds(process.join("mountinfo"), name)),
            lab_cgroups.iter().filter(|cgroup| cgroup.exists()).count(),
            usize::from(second.0.exists()),
        ]
    };
    assert!(!traces().contains(&0), "daemons, containers, mounts, cgroups and folder: {:?}", traces());
    second.command(&["down"]).succeeds();
    assert_eq!(traces(), [0; 5], "daemons, containers, mounts, cgroups and folder");
    second.command(&["down"]).succeeds();
}
