"""Every tier of kernels gives the bits of portable C, on either architecture."""

import platform
import subprocess

import pytest

TIERS = {"avx2", "avx512", "avx512_bf16", "neon"}


def digests(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return dict(line.split() for line in done.stdout.splitlines())


@pytest.mark.unsanitized
def test_every_tier_equals_portable_c(build, record_property):
    here = digests(build / "tests/check_kernels")
    on_arm = {}
    if platform.machine() == "x86_64":
        on_arm = digests("qemu-aarch64", build / "tests/check_kernels_arm")

    assert {*here.values(), *on_arm.values()} == {here["portable"]}
    assert "neon" in {*here, *on_arm}
    assert {f"emulated_{tier}" for tier in TIERS} <= here.keys()
    record_property(
        "note",
        f"kernel tiers run natively: {sorted(TIERS & here.keys())}; "
        f"under qemu: {sorted(TIERS & on_arm.keys())}; "
        f"only emulated: {sorted(TIERS - here.keys() - on_arm.keys())}",
    )
