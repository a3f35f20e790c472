//! TCP listeners. A socket belongs to the container that created it, so no state is kept here.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};

use crate::{
    abi::{Kind, Socket},
    cgroups::container_of,
    kernel::{Cgroup, Iteration, field},
    maps::{Record, header},
    rate_limit::send_within_limit,
};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
const IPPROTO_MPTCP: u16 = 262;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;

#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
fn ew_socket(context: RawTracePointContext) -> i32 {
    report(context.arg(0), context.arg(1), context.arg(2));
    0
}

/// If a container's listener has opened or closed, returns that container, and true if it opened.
#[inline(always)]
pub fn report(sock: u64, old: u8, new: u8) -> Option<(u64, bool)> {
    let kind = match (old == TCP_LISTEN, new == TCP_LISTEN) {
        (false, true) => Kind::Listening,
        // An accepted connection begins as a copy of its listener, and leaves that state too.
        (true, false) if new == TCP_CLOSE => Kind::Closed,
        _ => return None,
    };
    let record = describe(kind, sock)?;
    send_within_limit(record.0.cgroup, &record);
    Some((record.0.cgroup, new == TCP_LISTEN))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
extern "C" fn ew_listeners(iteration: Iteration) -> i32 {
    let file = iteration.argument(2);
    let socket: u64 = field!(file, file_private);
    if file == 0 || socket == 0 {
        return 0;
    }
    // Other kinds of file keep other things there, which do not point back in this way.
    let owner: u64 = field!(socket, socket_file);
    if owner != file {
        return 0;
    }
    let sock: u64 = field!(socket, socket_sock);
    let state: u8 = field!(sock, sock_state);
    if state == TCP_LISTEN
        && let Some(record) = describe(Kind::Listening, sock)
    {
        iteration.write(&record);
    }
    0
}

#[inline(always)]
fn describe(kind: Kind, sock: u64) -> Option<Record<Socket>> {
    matches!(field!(sock, sock_protocol), IPPROTO_TCP | IPPROTO_MPTCP).then_some(())?;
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
