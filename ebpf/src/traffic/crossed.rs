//! Requests that cross the FIN of a dying process, as those of a busy kept-alive client can.
//!
//! The kernel counts such a segment and then resets the connection, so the count gives it away.

use aya_ebpf::{macros::map, maps::Array};

use super::socket::{Sock, nanos_since, net_field};
use crate::table::{Table, add, take};

const ROWS: u32 = 256;
/// Only a busy connection counts, since an idle client answers a FIN with data too: its farewell
/// in TLS or HTTP/2.
const BUSY_SEGMENTS: u32 = 16;
const BUSY_WITHIN_NANOS: u64 = 100_000_000;

/// Each socket, with the number of data segments that it had received when it was closed.
#[map]
static CLOSED_BUSY: Table = Array::with_max_entries(ROWS, 0);

#[inline(always)]
fn word(sock: Sock, segments_ago: u32) -> u64 {
    let segments: u32 = net_field!(sock.0, tcp_segments_in);
    sock.0.rotate_left(16) ^ u64::from(segments.wrapping_sub(segments_ago))
}

/// An exit has closed this connection between two requests.
#[inline(always)]
pub fn expect_request(sock: Sock) {
    let segments: u32 = net_field!(sock.0, tcp_segments_in);
    let answered = nanos_since(net_field!(sock.0, tcp_sent_at));
    if segments >= BUSY_SEGMENTS && answered < BUSY_WITHIN_NANOS {
        add(&CLOSED_BUSY, ROWS, word(sock, 0));
    }
}

/// Whether one came, for a socket that has now ended.
#[inline(always)]
pub fn request_came(sock: Sock) -> bool {
    !take(&CLOSED_BUSY, ROWS, word(sock, 0)) && take(&CLOSED_BUSY, ROWS, word(sock, 1))
}
