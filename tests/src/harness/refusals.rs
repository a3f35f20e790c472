//! Connection attempts to a closed port, as fast as the kernel refuses them.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::connection::{EXACT, assert_ours};

const MOST_ATTEMPTS: usize = 200_000;
const LONGEST_RUN: Duration = Duration::from_secs(60);

/// How many were refused. Ends early at the first that is not, or after a minute.
#[track_caller]
pub fn refused_burst(address: SocketAddr, attempts: usize) -> usize {
    assert_ours(address);
    assert!(
        attempts <= MOST_ATTEMPTS,
        "{attempts} attempts are too many"
    );
    let began = Instant::now();
    let refused = || {
        let connected = TcpStream::connect_timeout(&address, EXACT.connect);
        connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    (0..attempts)
        .take_while(|_| began.elapsed() < LONGEST_RUN && refused())
        .count()
}
