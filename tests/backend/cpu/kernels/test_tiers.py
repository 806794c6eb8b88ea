"""Every tier of kernels gives the bits of portable C, on either architecture."""

import platform
import subprocess

import pytest

TIERS = {"avx2", "avx512", "avx512_bf16", "neon"}
TIERS |= {
    f"integers:{tier}"
    for tier in ("avx2", "avx2_vnni", "avx512", "avx512_vnni", "neon", "neon_dot")
}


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

    for name, digest in *here.items(), *on_arm.items():
        assert digest == here["integers:portable" if ":" in name else "portable"], name
    assert {"neon", "integers:neon"} <= {*here, *on_arm}
    assert {f"emulated_{tier}" for tier in TIERS if ":" not in tier} <= here.keys()
    assert {"integers:emulated_avx2", "integers:emulated_avx512_vnni"} <= here.keys()
    record_property(
        "note",
        f"kernel tiers run natively: {sorted(TIERS & here.keys())}; "
        f"under qemu: {sorted(TIERS & on_arm.keys())}; "
        f"only emulated: {sorted(TIERS - here.keys() - on_arm.keys())}",
    )
