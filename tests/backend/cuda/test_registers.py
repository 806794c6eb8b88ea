"""What ptxas says of the kernels, which the build keeps."""

import re

import pytest

REPORT = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill")

pytestmark = [pytest.mark.emulated, pytest.mark.unsanitized]


@pytest.fixture
def logs(build):
    texts = [path.read_text() for path in build.glob("cuda/*.fatbin.log")]
    assert texts, "this build has not run nvcc; see SAMEWISE_CUDA_ARCHITECTURES"
    return texts


def test_no_kernel_of_a_step_keeps_registers_in_memory(logs):
    reports = [report for text in logs for report in REPORT.findall(text)]
    assert len(reports) > len(logs)
    in_memory = {name for name, stack, spilled in reports if int(stack) or int(spilled)}
    assert {name for name in in_memory if not name.startswith("loading_")} == set()


def test_ptxas_has_not_serialized_the_tensor_cores(logs):
    assert [line for text in logs for line in re.findall(".*Performance Loss.*", text)] == []
