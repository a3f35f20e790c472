//! A mesh's REDIRECT rule, set through netlink so that the tests need no `nft` or `iptables`.

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, netlink};

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}

fn nested(kind: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &parts.concat())
}

fn message(kind: i32, flags: i32, parts: &[Vec<u8>]) -> Vec<u8> {
    let family = [
        libc::NFPROTO_INET as u8,
        0,
        0,
        libc::NFNL_SUBSYS_NFTABLES as u8,
    ];
    let body = [&family[..], &parts.concat()].concat();
    let length = (16 + body.len() as u32).to_ne_bytes();
    let [kind, flags] = [kind, flags | libc::NLM_F_REQUEST].map(|n| (n as u16).to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], &body].concat()
}

/// `tcp dport FROM redirect to :TO` at prerouting, in the caller's network namespace. Returns
/// whether the kernel took it. The numbers are those of `linux/netfilter/nf_tables.h`.
pub fn redirect(from: u16, to: u16) -> bool {
    let step = |name, parts: &[Vec<u8>]| nested(1, &[text(1, name), nested(2, parts)]);
    let port = |kind, port: u16| nested(kind, &[attribute(1, &port.to_be_bytes())]);
    let steps = [
        step(
            "payload",
            &[number(1, 1), number(2, 2), number(3, 2), number(4, 2)],
        ),
        step("cmp", &[number(1, 1), number(2, 0), port(3, from)]),
        step("immediate", &[number(1, 1), port(2, to)]),
        step("redir", &[number(1, 1)]),
    ];
    let hook = nested(4, &[number(1, 0), number(2, -100)]);
    let new = |kind: i32, flags: i32, parts: &[Vec<u8>]| {
        let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | kind;
        message(kind, libc::NLM_F_CREATE | flags, parts)
    };
    let table = || text(1, "mesh");
    let batch = [
        message(libc::NFNL_MSG_BATCH_BEGIN, 0, &[]),
        new(libc::NFT_MSG_NEWTABLE, 0, &[table()]),
        new(
            libc::NFT_MSG_NEWCHAIN,
            0,
            &[table(), text(3, "in"), hook, text(7, "nat")],
        ),
        new(
            libc::NFT_MSG_NEWRULE,
            libc::NLM_F_ACK,
            &[table(), text(2, "in"), nested(4, &steps)],
        ),
        message(libc::NFNL_MSG_BATCH_END, 0, &[]),
    ];
    let socket = net::socket(
        AddressFamily::NETLINK,
        SocketType::RAW,
        Some(netlink::NETFILTER),
    );
    let Ok(socket) = socket else {
        return false;
    };
    net::send(&socket, &batch.concat(), SendFlags::empty()).unwrap();
    let mut reply = [0; 1024];
    net::recv(&socket, &mut reply, RecvFlags::empty()).unwrap();
    reply[16..20] == [0; 4]
}
