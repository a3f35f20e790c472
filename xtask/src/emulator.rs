//! QEMU, from Debian's packages.

use std::env::consts::ARCH;
use std::process::Command;

use anyhow::Result;

use crate::packages;

/// An emulated `x86_64` or `aarch64` machine with no devices, which ends when its guest reboots.
pub fn command(system: &str) -> Result<Command> {
    let prefix = match system {
        "aarch64" => packages::debian("qemu-arm", &["qemu-system-arm"])?,
        _ => packages::debian("qemu", &["qemu-system-x86"])?,
    };
    let mut qemu = prefix.command(&format!("qemu-system-{system}"))?;
    let modules = format!("usr/lib/{ARCH}-linux-gnu/qemu");
    qemu.env("QEMU_MODULE_DIR", prefix.root.join(modules));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(prefix.root.join(firmware));
    }
    // With a thread for each processor, QEMU 7.2 can keep running code that the kernel has patched,
    // as it does for every probe. On x86-64 that is an `int3` oops.
    qemu.args(["-accel", "tcg,thread=single", "-no-reboot"])
        .args(["-nodefaults", "-display", "none"]);
    if system == "x86_64" {
        // Under QEMU 7.2, a kernel can crash with corrupt flags just after a `cmpxchg16b`.
        qemu.args(["-cpu", "qemu64,-cx16"]);
    }
    Ok(qemu)
}
