"""What ptxas says of the kernels, which the build keeps."""

import re
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[3] / "src/backend/cuda/kernels"
REPORT = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill")

pytestmark = [pytest.mark.emulated, pytest.mark.unsanitized]


@pytest.fixture
def logs(build):
    """A build with no SAMEWISE_CUDA_ARCHITECTURES has none."""
    return [(build / f"cuda/{path.stem}.fatbin.log").read_text() for path in KERNELS.glob("*.cu")]


def test_no_kernel_keeps_registers_in_memory(logs):
    """Only sinf and cosf take a stack frame, for huge angles."""
    reports = [report for text in logs for report in REPORT.findall(text)]
    assert len(reports) > len(logs)
    assert {name for name, _, spilled in reports if int(spilled)} == set()
    assert {name for name, stack, _ in reports if int(stack)} <= {"rows_make"}


def test_ptxas_has_not_serialized_the_tensor_cores(logs):
    assert [line for text in logs for line in re.findall(".*Performance Loss.*", text)] == []
