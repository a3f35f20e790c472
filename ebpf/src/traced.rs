//! Direct loads from a BTF tracepoint's arguments. They cost far less than a helper's read, which
//! matters for the checks that every connection and every dropped packet goes through.

use core::{arch::asm, ptr};

/// A pointer whose kernel type the verifier knows.
#[derive(Clone, Copy)]
pub struct Traced(pub u64);

impl Traced {
    /// `offset` must come from a layout, which the verifier takes for a constant.
    #[inline(always)]
    pub fn load<T: Copy>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the field against the type, and a load that faults gives 0.
        unsafe { ptr::read_volatile((self.0 + offset) as *const T) }
    }

    #[inline(always)]
    pub fn follow(self, offset: u64) -> Self {
        Self(self.load(offset))
    }

    /// As a plain number, which the verifier lets a probe hash and read past the type's end.
    #[inline(always)]
    pub fn address(self) -> u64 {
        let mut address = self.0;
        // SAFETY: two byte swaps change nothing but the verifier's view of the register.
        unsafe { asm!("{0} = be64 {0}", "{0} = be64 {0}", inout(reg) address) };
        address
    }
}
