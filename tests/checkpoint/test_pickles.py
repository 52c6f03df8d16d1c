"""pytorch_model.bin with unusual, damaged and hostile contents. test_saved_folder.py has what torch itself writes."""

import pickle
import zipfile

import numpy as np
import pytest
from checkpoint.support import block, load, plain, refused, values, write
from checkpoint.torch_files import (
    STORED,
    call,
    dictionary,
    group,
    named,
    number,
    only_pickle,
    text,
    unzipped,
    view,
    whole,
    zipped,
)

GOOD = dictionary(w=view())
LAYOUTS = pytest.mark.parametrize("layout", [zipped, unzipped])


def folder_with(folder, content):
    return write(folder, plain() | only_pickle(content))


def check_matrix(folder, content):
    assert np.array_equal(load(folder_with(folder, content), block("w", (4, 6)))["tensors"][0], STORED.reshape(4, 6))


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    content = zipped(GOOD)
    assert b"PK\6\6" in content
    check_matrix(tmp_path, content)


def test_the_ordered_dict_of_python_2(tmp_path):
    key = pickle.SHORT_BINSTRING + b"\1w" + pickle.BINPUT + b"\1"
    check_matrix(tmp_path, unzipped(whole(call("collections", "OrderedDict", group(group(key, view()))))))


def test_safetensors_come_first(tmp_path):
    write(tmp_path, plain() | {"pytorch_model.bin": zipped(GOOD)})
    assert np.array_equal(load(tmp_path, block("w", (4, 8)))["tensors"][0], values(4, 8))


@LAYOUTS
@pytest.mark.parametrize(
    "spelling", [named("os", "system"), text("os") + text("system") + pickle.STACK_GLOBAL], ids=["old", "new"]
)
def test_nothing_in_a_pickle_is_run(tmp_path, layout, spelling):
    witness = tmp_path / "ran"
    hostile = dictionary(w=view(), x=spelling + group(text(f"touch {witness}")) + pickle.REDUCE)
    refused(folder_with(tmp_path, layout(hostile)), saying=["pytorch_model.bin", "os.system"])
    assert not witness.exists()


@LAYOUTS
def test_a_file_cut_anywhere(tmp_path, layout):
    content = layout(GOOD)
    for size in [*range(32, len(content), 37), len(content) - 1]:
        refused(folder_with(tmp_path, content[:size]), saying=["pytorch_model.bin", "cut off"])


@pytest.mark.parametrize(
    ("shape", "strides"), [((3, 4), (8, 2)), ((4, 6), (0, 1)), ((4, 6), (2, 1)), ((4,), (0,))], ids=str
)
def test_other_strides_are_refused_only_when_read(tmp_path, shape, strides):
    check_matrix(tmp_path, zipped(dictionary(w=view(), odd=view(shape, strides))))
    refused(tmp_path, block("odd", shape, "check"), saying=["pytorch_model.bin", "odd", "strides"])


def one(**settings):
    return zipped(dictionary(w=view(**settings)))


PAIRS = group(*[group(number(1), number(2))] * 1000) + pickle.BINPUT + b"\0"
COPY = named("collections", "OrderedDict") + pickle.BINGET + b"\0" + pickle.TUPLE1 + pickle.REDUCE


def patched(signature, offset, new):
    """A good zip with bytes replaced in its last record of one kind."""
    content = zipped(GOOD)
    at = content.rindex(signature) + offset
    return content[:at] + new + content[at + len(new) :]


DAMAGED = {
    "a directory past the end": (patched(b"PK\5\6", 16, b"\xff" * 4), "outside the file"),
    "a huge directory": (patched(b"PK\5\6", 12, b"\xff" * 4), "too large"),
    "a name past the directory": (patched(b"PK\1\2", 28, b"\xff"), "directory cannot be read"),
    "an entry past the end": (patched(b"PK\1\2", 20, b"\0\0\1\0" * 2), "size is not possible"),
    "no zip64 field": (patched(b"PK\1\2", 24, b"\xff" * 4), "zip64"),
    "no local header": (patched(b"PK\3\4", 0, b"XX"), "not in its place"),
    "an LFS pointer": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "a web page": ("<!DOCTYPE html><p>Not found", "torch.save"),
    "another zip": (zipped(None), "no data.pkl"),
    "a compressed zip": (zipped(GOOD, compression=zipfile.ZIP_DEFLATED), "compressed"),
    "big-endian": (zipped(GOOD, {"byteorder": "big"}), "byteorder"),
    "no storage": (one(key="1"), "w: its storage 1 is missing"),
    "a short storage": (zipped(GOOD, {"data/0": bytes(92)}), "92 bytes for 24 values"),
    "a huge storage": (one(elements=2**62), "larger than the file"),
    "one storage of two types": (zipped(dictionary(w=view(), v=view(kind="IntStorage"))), "two types"),
    "an unknown type": (one(kind="QInt8Storage"), "torch.QInt8Storage"),
    "an offset past the end": (one(offset=1), "w: it reaches past the 24 values"),
    "a negative offset": (one(offset=-1), "w: it is not a view"),
    "an offset of 65 bits": (one(offset=2**64), "w: it is not a view"),
    "strides that wrap": (one(shape=(5, 6), strides=(2**62, 1)), "w: it reaches past"),
    "a negative stride": (one(strides=(-(2**40), 1), offset=18), "w: its shape or strides"),
    "too few strides": (one(strides=(1,)), "w: its shape or strides"),
    "a negated view": (one(more=pickle.EMPTY_DICT + text("neg") + pickle.NEWTRUE + pickle.SETITEM), "negated"),
    "a list": (zipped(whole(group(view()))), "not hold a dictionary"),
    "a training state": (zipped(dictionary(model=GOOD[2:-1], epoch=number(3))), "no tensors at the top level"),
    "a whole module": (zipped(whole(named("torch.nn.modules.linear", "Linear"))), "torch.nn.modules.linear.Linear"),
    "an instance": (zipped(whole(pickle.MARK + pickle.INST + b"os\nsystem\n")), "opcode 0x69"),
    "an empty stack": (zipped(whole(pickle.TUPLE2)), "a value is missing"),
    "no mark": (zipped(whole(number(1) + pickle.TUPLE)), "a value is missing"),
    "a call of a number": (zipped(whole(number(1) + group() + pickle.REDUCE)), "wrong kind"),
    "a key with no value": (zipped(dictionary(w=b"")), "do not fit"),
    "an unknown memo": (zipped(whole(pickle.BINGET + b"\7")), "never had"),
    "a huge memo": (zipped(whole(number(1) + pickle.LONG_BINPUT + b"\xff" * 4)), "memo"),
    "a name with NUL": (zipped(dictionary(**{"w\0": view()})), "NUL"),
    "a pickle that swells": (zipped(whole(PAIRS + COPY * 3000)), "items"),
    "an unknown key in the order": (unzipped(GOOD, keys=["1"]), "list of storages"),
    "a key twice in the order": (unzipped(GOOD, keys=["0", "0"]), "list of storages"),
    "no key in the order": (unzipped(GOOD, keys=[]), "storage 0 is missing"),
    "counts that differ": (unzipped(GOOD, elements=23), "has 23 values"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damaged_file(tmp_path, case):
    content, *words = DAMAGED[case]
    refused(folder_with(tmp_path, content), saying=[f"{tmp_path}/pytorch_model.bin", *words])
