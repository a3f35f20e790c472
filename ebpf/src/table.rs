//! A fixed table of words other than 0. A full row loses one, so it needs no cleaning.

use aya_ebpf::maps::Array;

const WAYS: usize = 4;

pub type Table = Array<[u64; WAYS]>;

#[inline(always)]
fn hash(word: u64) -> u32 {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

#[inline(always)]
fn row(table: &Table, rows: u32, word: u64) -> Option<&'static mut [u64; WAYS]> {
    // SAFETY: an array's values are never freed. A race between processors only loses a word.
    unsafe { Some(&mut *table.get_ptr_mut(hash(word) % rows)?) }
}

#[inline(always)]
pub fn add(table: &Table, rows: u32, word: u64) {
    let Some(row) = row(table, rows, word) else {
        return;
    };
    match row {
        [free @ 0, ..] | [_, free @ 0, ..] | [_, _, free @ 0, _] | [.., free @ 0] => *free = word,
        _ => *row = [row[1], row[2], row[3], word],
    }
}

/// Whether it was there.
#[inline(always)]
pub fn take(table: &Table, rows: u32, word: u64) -> bool {
    let found = row(table, rows, word).and_then(|row| row.iter_mut().find(|held| **held == word));
    found.map(|held| *held = 0).is_some()
}

#[inline(always)]
pub fn holds(table: &Table, rows: u32, word: u64) -> bool {
    row(table, rows, word)
        .is_some_and(|&mut [a, b, c, d]| a == word || b == word || c == word || d == word)
}
