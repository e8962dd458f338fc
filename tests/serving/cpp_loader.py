"""Answers one question through TensorFlow's C++ loader, with the standard library alone.

python -I cpp_loader.py MODEL '{"inputs": {TENSOR: LABEL}, "labels": TENSOR, "floats": TENSOR}'
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path

TF_STRING, STRING_BYTES = 7, 24
folder = Path(find_spec("tensorflow").origin).parent
library = ctypes.CDLL(str(min(folder.glob("libtensorflow_cc.*"))))


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, *arguments, returns=c_void_p):
    function = getattr(library, f"TF_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def checked(name, *arguments):
    status = call("NewStatus")
    result = call(name, *arguments, status)
    if call("GetCode", status, returns=c_int):
        sys.exit(call("Message", status, returns=c_char_p).decode())
    return result


def ends(graph, names):
    parts = (name.split(":") for name in names)
    found = [Output(call("GraphOperationByName", graph, op.encode()), int(at)) for op, at in parts]
    return (Output * len(found))(*found)


def string_tensor(text):
    tensor = call("AllocateTensor", TF_STRING, (c_int64 * 1)(1), 1, c_size_t(STRING_BYTES))
    call("StringInit", call("TensorData", tensor))
    call("StringCopy", call("TensorData", tensor), text.encode(), c_size_t(len(text.encode())))
    return tensor


def string_at(address):
    size = call("StringGetSize", c_void_p(address), returns=c_size_t)
    return ctypes.string_at(call("StringGetDataPointer", c_void_p(address)), size).decode()


model, task = sys.argv[1].encode(), json.loads(sys.argv[2])
graph, options, tags = call("NewGraph"), call("NewSessionOptions"), (c_char_p * 1)(b"serve")
session = checked("LoadSessionFromSavedModel", options, None, model, tags, 1, graph, None)
values = [string_tensor(label) for label in task["inputs"].values()]
feeds = ends(graph, task["inputs"]), (c_void_p * len(values))(*values), len(values)
results = (c_void_p * 2)()
fetches = ends(graph, [task["labels"], task["floats"]]), results, 2
checked("SessionRun", session, None, *feeds, *fetches, None, 0, None)

count = call("TensorElementCount", c_void_p(results[0]), returns=c_int64)
labels, floats = (call("TensorData", c_void_p(result)) for result in results)
answer = {
    "labels": [string_at(labels.value + STRING_BYTES * at) for at in range(count)],
    "floats": ctypes.cast(floats, POINTER(c_float))[:count],
    "imported": sorted({"kge_keras", "keras", "tensorflow"} & set(sys.modules)),
}
print(json.dumps(answer))
