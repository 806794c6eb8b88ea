"""What is installed works outside the checkout: by CMake, from the .deb, and by pip."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from serving import Server

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def assert_serves(programs, model):
    with Server(programs, model) as server:
        answer = server.post("/v1/chat/completions", {"messages": QUESTION, "temperature": 0})
    assert "Paris" in answer["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def example(prefix):
    return prefix / "share/doc/samewise/examples/stream.c"


def test_a_program_built_with_pkg_config(prefix, example, smollm2, tmp_path):
    env = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "samewise", env=env).split()
    run("cc", example, "-o", tmp_path / "stream", *flags, f"-Wl,-rpath,{prefix}/lib")
    events = run(tmp_path / "stream", smollm2, "--tensor-parallel-size=2", "--threads=1")
    assert "Paris" in "".join(re.findall('"content":"(.*?)"', events))


def test_a_program_in_cpp_built_with_cmake(prefix, example, chat_model, tmp_path):
    shutil.copy(example, tmp_path / "stream.cpp")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.22)
        project(user CXX)
        find_package(samewise 0.2 REQUIRED)
        add_executable(stream stream.cpp)
        target_link_libraries(stream samewise::samewise)
    """)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/stream", chat_model).endswith("data: [DONE]\n\n")


def test_the_debian_package(build, smollm2, tmp_path):
    run("cpack", "--config", build / "CPackConfig.cmake", cwd=tmp_path)
    (package,) = tmp_path.glob("samewise_*.deb")
    assert "libjansson4" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    for path in "include/samewise.h", "lib/libsamewise.so.0", "lib/systemd/system/samewise.service":
        assert (tmp_path / "root/usr" / path).is_file()
    assert_serves(tmp_path / "root/usr/bin", smollm2)


def test_pip_from_a_git_url(pytestconfig, smollm2, tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(pytestconfig.rootpath, source, ignore=shutil.ignore_patterns("build", ".*"))
    for arguments in ["init"], ["add", "."], ["commit", "--message=All"]:
        run("git", "-c", "user.name=test", "-c", "user.email=", *arguments, cwd=source)
    run(sys.executable, "-m", "venv", programs.parent)
    without_cuda = "--config-settings=cmake.define.SAMEWISE_CUDA=OFF"
    run(programs / "pip", "install", without_cuda, f"git+file://{source}")
    shutil.rmtree(source)

    assert "torch" not in run(programs / "pip", "list")
    assert_serves(programs, smollm2)
    script = tmp_path / "script.py"
    script.write_text(
        "import samewise\n"
        f"llm = samewise.LLM({str(smollm2)!r}, tensor_parallel_size=2, threads=1)\n"
        f"outputs = llm.chat({QUESTION}, samewise.SamplingParams(temperature=0))\n"
        "print('samewise', samewise.__version__)\n"
        "print(outputs[0].outputs[0].text.strip())\n"
    )
    version, answer = run(programs / "python", script).split("\n", 1)
    assert version == run(programs / "samewise", "--version").strip() and "Paris" in answer
    check = ["--strict", "--python-executable", programs / "python", script]
    assert "Success" in run(sys.executable, "-m", "mypy", *check, cwd=tmp_path)
