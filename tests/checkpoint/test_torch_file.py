"""Files of torch.save: they read as torch has their tensors, or are refused with the cause."""

import collections
import io
import json
import os
import pickle
import pickletools
import random
import subprocess
import zipfile

import pytest
import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
BOTH_FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def probe(build, *paths):
    command = [build / "tests/probe_torch_file", *paths]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    for path, result in zip(paths, results, strict=True):
        assert isinstance(result, dict) or result.startswith(f"{path}: ")
    return results


@pytest.fixture
def read_all(build, tmp_path):
    """Gives for the bytes of each file its tensors, or its error."""

    def read_all(files):
        paths = [tmp_path / f"{i}.bin" for i in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        return probe(build, *paths)

    return read_all


@pytest.fixture
def read(read_all):
    return lambda data: read_all([data])[0]


def saved(state, zipped=True, protocol=2):
    file = io.BytesIO()
    torch.save(state, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def expected(state):
    def digits(tensor):
        copy = torch.empty(tensor.numel(), dtype=tensor.dtype)
        copy.view(tensor.shape).copy_(tensor.detach())
        return copy.view(torch.uint8).numpy().tobytes().hex()

    return {
        name: [str(t.dtype)[6:], list(t.shape), digits(t) if t.dtype in FLOATS else None]
        for name, t in state.items()
    }


def rezipped(data, changes=None, compression=zipfile.ZIP_STORED):
    """`changes` has new bytes for records, or None to drop them."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        new.writestr("archive/", b"")
        for name in old.namelist():
            record = (changes or {}).get(name.removeprefix("archive/"), old.read(name))
            if record is not None:
                new.writestr(name, record)
    return file.getvalue()


def small_state():
    torch.manual_seed(0)
    state = torch.nn.Linear(3, 2).state_dict()
    state["view"] = state["weight"].T[1:]
    state["steps"] = torch.tensor(7)
    return state


def varied_state():
    torch.manual_seed(0)
    state = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7)).state_dict()
    assert state._metadata
    for dtype in FLOATS:
        whole = torch.randn(6, 10).to(dtype)
        views = [whole, whole, whole[2:], whole.T, whole[1::2, 3:8], whole[:, 4], whole[3, 3]]
        views += [whole[:0], whole[1].expand(3, 10), whole[None, :, None]]
        state |= {f"{dtype}.{i}": view for i, view in enumerate(views)}
    others = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.float64]
    others += [torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.uint16]
    state |= {str(dtype): torch.ones(2, 3).to(dtype) for dtype in others}
    state["positions"] = torch.arange(9).expand(100_000, 9)
    state["größe." + "x" * 300] = torch.nn.Parameter(torch.randn(3))
    state["noted"], state["noted parameter"] = torch.randn(2), torch.nn.Parameter(torch.randn(2))
    state["noted"].note = state["noted parameter"].note = {"rate": 0.5, "seed": -(2**70)}
    return state


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_kind_of_tensor(read, zipped, protocol):
    state = varied_state()
    assert read(saved(state, zipped, protocol)) == expected(state)
    assert read(saved(dict(state), zipped, protocol)) == expected(state)


@BOTH_FORMATS
@pytest.mark.parametrize("count", [0, 1, 1001])
def test_any_number_of_tensors(read, zipped, count):
    state = {str(i): torch.randn(1) for i in range(count)}
    assert read(saved(state, zipped, protocol=4)) == expected(state)


def test_views_of_any_strides(read):
    dice = random.Random(0)
    storages = [torch.randn(400_000), torch.randn(400_000).half()]
    state = {"large": storages[0][:120_000].view(40, 3000).T}
    for i in range(150):
        shape = [dice.randint(1, 7) for _ in range(dice.randint(1, 4))]
        strides = [dice.choice([0, 1, 2, 7, 49, 300, 5000, 16_000]) for _ in shape]
        state[str(i)] = dice.choice(storages).as_strided(shape, strides, dice.randrange(999))
    assert read(saved(state)) == expected(state)


def test_a_file_of_over_4_gib(build, tmp_path):
    state = {"filler": torch.empty(2**32 + 5, dtype=torch.uint8), "last": torch.randn(4)}
    path = tmp_path / "sparse.bin"
    with torch.serialization.skip_data():
        torch.save(state, path)
    with zipfile.ZipFile(path) as archive, open(path, "r+b") as file:
        record = archive.getinfo("sparse/data/1")
        file.seek(record.header_offset + 28)
        file.seek(int.from_bytes(file.read(2), "little") + len(record.filename), os.SEEK_CUR)
        file.write(state["last"].numpy().tobytes())
    (result,) = probe(build, path)
    path.unlink()
    assert record.header_offset > 2**32 and result == expected(state)


def test_a_file_from_a_big_endian_machine(read):
    state = {"a": torch.randn(2, 3).T, "b": torch.randn(5).half()}
    changes = {"byteorder": b"big"}
    for i, tensor in enumerate(state.values()):
        changes[f"data/{i}"] = tensor.numpy().byteswap().tobytes("A")
    data = rezipped(saved(state), changes)
    assert read(data) == expected(torch.load(io.BytesIO(data))) == expected(state)


def test_a_zip_that_was_packed_again_and_has_no_byte_order(read):
    state = small_state()
    assert read(rezipped(saved(state), {"byteorder": None})) == expected(state)


def test_a_pickle_of_python_2(read):
    tensor = (
        b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x06cuda:0"
        b"\x8a\x01\x03tQ\x8a\x00\x8a\x01\x03\x85\x8a\x01\x01\x85\x89h\x01]\x85RtR"
    )
    text = b"\x80\x02ccollections\nOrderedDict\nq\x01]](U\x01a" + tensor + b"ea\x85R."
    state = {"a": torch.randn(3)}
    data = rezipped(saved(state), {"data.pkl": text})
    loaded = torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
    assert read(data) == expected(loaded) == expected(state)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 4])
def test_no_code_is_run(read, tmp_path, zipped, protocol):
    state = {"a": torch.ones(1), "b": Call(os.mkdir, str(tmp_path / "ran"))}
    assert "asks for posix.mkdir" in read(saved(state, zipped, protocol))
    assert not (tmp_path / "ran").exists()


def view(offset, shape, strides):
    storage = torch.storage.TypedStorage(
        wrap_storage=torch.ones(12).untyped_storage(), dtype=torch.float32, _internal=True
    )
    hooks = collections.OrderedDict()
    return {"a": Call(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, 0, hooks)}


@BOTH_FORMATS
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (view(1, (3, 4), (4, 1)), "past the end of its storage"),
        (view(0, (3, 4), (1, 4)), "past the end of its storage"),
        (view(12, (), ()), "past the end of its storage"),
        (view(2**62, (1,), (1,)), "past the end of its storage"),
        (view(0, (5,), (2**62,)), "past the end of its storage"),
        (view(0, (2, 2), (2**63 - 1, 2**63 - 1)), "past the end of its storage"),
        (view(-1, (3,), (1,)), "tensor a is damaged"),
        (view(5, (3,), (-1,)), "tensor a is damaged"),
        (view(0, (3,), (1, 1)), "tensor a is damaged"),
        (view(0, (2**64 + 1,), (1,)), "tensor a is damaged"),
        (view(0, (2**32, 2**32), (0, 0)), "tensor a is damaged"),
        (view(0, (1,) * 9, (1,) * 9), "tensor a is damaged"),
        (view(0, (2**30, 4), (0, 1)), "repeats its elements"),
        ({"a": torch.ones(2)._neg_view()}, "negated"),
        ({"a": torch.ones(2, device="meta")}, "_rebuild_meta_tensor_no_storage"),
        ({"state_dict": small_state()}, "'state_dict' is not a tensor"),
        ({3: torch.ones(1)}, "name is not UTF-8 text"),
        ({"a\0b": torch.ones(1)}, "name is not UTF-8 text"),
        ({"\ud800": torch.ones(1)}, "name is not UTF-8 text"),
        (torch.ones(1), "does not hold a dict"),
        (torch.nn.Linear(1, 1), "asks for torch.nn.modules.linear.Linear"),
    ],
)
def test_what_is_no_plain_state_dict(read, zipped, state, cause):
    assert cause in read(saved(state, zipped))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"\n<!DOCTYPE html><html>", "a web page"),
        (lambda data: bytes(len(data)), "not a PyTorch file"),
        (lambda data: pickle.dumps({"a": [1.0]}), "torch.save did not write"),
        (lambda data: saved(small_state(), protocol=1), "not of protocol 2 to 5"),
        (lambda data: rezipped(data, compression=zipfile.ZIP_DEFLATED), "is compressed"),
        (lambda data: rezipped(data, {"data.pkl": None}), "without data.pkl"),
        (lambda data: rezipped(data, {"data/1": None}), "storage of tensor bias is missing"),
        (lambda data: rezipped(data, {"data/1": b"1234567"}), "has 7 bytes instead of 8"),
        (lambda data: rezipped(data, {"byteorder": b"middle"}), "at byteorder"),
        (lambda data: data.replace(b"data/1", b"data/0"), "at data/0"),
        (lambda data: data.replace(b"view", b"bias"), "two tensors named bias"),
    ],
)
def test_a_file_that_is_something_else(read, damage, cause):
    assert cause in read(damage(saved(small_state())))


def test_a_named_pipe_is_not_waited_for(build, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in probe(build, tmp_path / "pipe")[0]


@pytest.mark.parametrize(
    ("start", "repeated", "end", "cause"),
    [
        (b")", b"\x85", b".", "does not hold a dict"),
        (b"", b"(", b"N.", "damaged"),
        (b"]q\0", b"h\0a", b".", "does not hold a dict"),
        (b"", b"(((((", b"", "instructions"),
        (b"Nr\xff\xff\xff\xff", b"", b".", "damaged"),
        (b"X\xff\xff\xff\xff", b"", b".", "truncated"),
        (b"c", b"a", b"\n", "damaged"),
    ],
)
def test_an_absurd_pickle(read, start, repeated, end, cause):
    text = b"\x80\x02" + start + repeated * 1_000_000 + end
    assert cause in read(rezipped(saved({}), {"data.pkl": text}))


@BOTH_FORMATS
def test_truncation_at_every_byte(read_all, zipped):
    state = small_state()
    data = saved(state, zipped)
    results = read_all([data[:size] for size in range(len(data))])
    for size, result in enumerate(results):
        # The last 42 bytes only point to the end of the directory, and repeat it.
        harmless = zipped and size >= len(data) - 42 and result == expected(state)
        assert harmless or "truncated" in result, size


def mutate(data, dice):
    data = bytearray(data)
    opcodes = [ord(opcode.code) for opcode in pickletools.opcodes]
    for _ in range(dice.choice([1, 1, 2, 4])):
        at, other = dice.randrange(len(data)), dice.randrange(len(data))
        piece = dice.choice(
            [
                [dice.choice(opcodes)],
                [data[at] ^ 1 << dice.randrange(8)],
                [dice.choice([0, 0x7F, 0xFF])] * dice.choice([1, 4, 8]),
                data[other : other + dice.randrange(12)],
            ]
        )
        data[at : at + dice.choice([len(piece)] * 5 + [0, 1])] = piece
    return bytes(data)


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 4])
def test_no_mutation_crashes_the_reader(read_all, zipped, protocol):
    dice = random.Random(protocol)
    data = saved(small_state(), zipped, protocol)
    results = read_all([mutate(data, dice) for _ in range(1000)])
    assert {type(result) for result in results} == {str, dict}
