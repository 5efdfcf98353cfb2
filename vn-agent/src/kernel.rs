//! Requests to Linux. They have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Lets any other thread of this cgroup preempt the calling one at once, which no nice value does.
pub fn run_only_when_idle() -> io::Result<()> {
    // SAFETY: the kernel only reads the parameter, which outlives the call.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) })
}

/// Sends new connections to the second listener on this one's port. With no second one, nothing changes.
pub fn prefer_successor(listener: &impl AsFd) -> io::Result<()> {
    let mut return_one = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 1 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut return_one };
    let (socket, size) = (listener.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel copies the program, and both of its parts outlive the call.
    check(unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, (&raw const program).cast(), size)
    })
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
