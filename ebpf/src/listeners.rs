//! TCP listeners. A socket belongs to the container that created it, so no state is kept here.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};

use crate::{
    abi::{Kind, Socket},
    cgroups::container_of,
    kernel::{Cgroup, Iteration, field},
    maps::{Record, header},
    rate_limit::send_within_limit,
    tcp::{AF_INET, AF_INET6, CLOSE, IPPROTO_MPTCP, IPPROTO_TCP, LISTEN},
};

#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
fn ew_socket(context: RawTracePointContext) -> i32 {
    report(context.arg(0), context.arg(1), context.arg(2));
    0
}

/// If a container's listener has opened or closed, returns that container, and true if it opened.
#[inline(always)]
pub fn report(sock: u64, old: u8, new: u8) -> Option<(u64, bool)> {
    let kind = match (old == LISTEN, new == LISTEN) {
        (false, true) => Kind::Listening,
        // An accepted connection begins as a copy of its listener, and leaves that state too.
        (true, false) if new == CLOSE => Kind::Closed,
        _ => return None,
    };
    let record = describe(kind, sock)?;
    send_within_limit(record.0.cgroup, &record);
    Some((record.0.cgroup, new == LISTEN))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
extern "C" fn ew_listeners(iteration: Iteration) -> i32 {
    let Some(sock) = tcp_socket_of(iteration.argument(2)) else {
        return 0;
    };
    let state: u8 = field!(sock, sock_state);
    if state == LISTEN
        && let Some(record) = describe(Kind::Listening, sock)
    {
        iteration.write(&record);
    }
    0
}

/// The socket behind an open file, if it is a TCP or MPTCP one.
#[inline(always)]
pub fn tcp_socket_of(file: u64) -> Option<u64> {
    (file != 0).then_some(())?;
    let socket: u64 = field!(file, file_private);
    (socket != 0).then_some(())?;
    // Other kinds of file keep other things there, which do not point back in this way.
    let owner: u64 = field!(socket, socket_file);
    (owner == file).then_some(())?;
    let sock: u64 = field!(socket, socket_sock);
    let is_internet = matches!(field!(sock, sock_family), AF_INET | AF_INET6);
    (is_internet && speaks_tcp(sock)).then_some(sock)
}

#[inline(always)]
fn speaks_tcp(sock: u64) -> bool {
    let protocol: u16 = field!(sock, sock_protocol);
    protocol == IPPROTO_TCP.into() || protocol == IPPROTO_MPTCP
}

#[inline(always)]
fn describe(kind: Kind, sock: u64) -> Option<Record<Socket>> {
    speaks_tcp(sock).then_some(())?;
    let loopback = match field!(sock, sock_family) {
        AF_INET => is_loopback(field!(sock, sock_address)),
        AF_INET6 => {
            let [a, b, c, d]: [u32; 4] = field!(sock, sock_address6);
            let mapped = c == 0xffff_u32.to_be() && is_loopback(d);
            a | b == 0 && (mapped || c == 0 && d == 1_u32.to_be())
        }
        _ => return None,
    };
    let container = container_of(Cgroup(field!(sock, sock_cgroup)))?;
    let socket = Socket {
        id: sock,
        port: field!(sock, sock_port),
        loopback,
        padding: [0; _],
    };
    Some(Record(header(kind, container), socket))
}

#[inline(always)]
fn is_loopback(address: u32) -> bool {
    u32::from_be(address) >> 24 == 127
}
