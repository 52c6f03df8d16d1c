"""Files in the layouts of torch.save, written without torch so that any part of them can be wrong."""

import io
import pickle
import struct
import zipfile

from checkpoint.support import values

STORED = values(24)


def text(string):
    return pickle.BINUNICODE + struct.pack("<I", len(string)) + string.encode()


def number(value):
    return pickle.LONG1 + b"\x09" + value.to_bytes(9, "little") if value >= 2**63 else pickle.dumps(value, 2)[2:-1]


def group(*items):
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def named(module, name):
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def call(module, name, *arguments):
    return named(module, name) + group(*arguments) + pickle.REDUCE


def view(shape=(4, 6), strides=(6, 1), offset=0, key="0", elements=STORED.size, kind="FloatStorage", more=b""):
    """A tensor on the storage that holds STORED."""
    storage = group(text("storage"), named("torch", kind), text(key), text("cpu"), number(elements)) + pickle.BINPERSID
    layout = number(offset), group(*map(number, shape)), group(*map(number, strides))
    return call("torch._utils", "_rebuild_tensor_v2", storage, *layout, pickle.NEWFALSE, pickle.EMPTY_DICT, more)


def whole(value):
    return pickle.PROTO + b"\2" + value + pickle.STOP


def dictionary(**tensors):
    items = b"".join(text(name) + tensor for name, tensor in tensors.items())
    return whole(pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS)


def zipped(pickled, entries=(), compression=zipfile.ZIP_STORED):
    """An entry of None is left out."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in ({"data.pkl": pickled, "data/0": STORED.tobytes()} | dict(entries)).items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(f"any/{name}"), content, compression)
    return file.getvalue()


def unzipped(pickled, keys=("0",), elements=STORED.size):
    magic, version, machine, order = (pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {}, list(keys)))
    return magic + version + machine + pickled + order + struct.pack("<q", elements) + STORED.tobytes()


def only_pickle(content, part=""):
    """The files that replace model.safetensors."""
    return {f"{part}model.safetensors": None, f"{part}pytorch_model.bin": content}
