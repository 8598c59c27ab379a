"""The C API of runtime/record/adapter_api.h, from the preloaded recorder."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

Ref = int

NO_PEER = -(2**31)
UNKNOWN_COUNT = 2**64 - 1
ENTRY_IS_BUFFER = 1
ENTRY_REQUIRES_GRAD = 2
ENTRY_IS_REPLICATED = 4
SUBJECT_PARAMETERS = 0
SUBJECT_GRADIENTS = 1
SUBJECT_OPTIMIZER_STATE = 2
ON_HOST = -1
TOUCH_WRITES = 1
TOUCH_IS_PARTIAL = 2
TOUCH_IS_ALLOCATION = 4


class Signature(ctypes.Structure):
    _fields_ = (
        ("function", c_char_p),
        ("type", c_char_p),
        ("reduction", c_char_p),
        ("peer", c_int32),
        ("tag", c_int32),
        ("count", c_uint64),
    )


class Sample(ctypes.Structure):
    _fields_ = (
        ("model", c_uint32),
        ("group", c_uint32),
        ("subject", c_uint32),
        ("names", c_uint32),
        ("is_final", c_bool),
        ("device", c_int32),
        ("stream", c_void_p),
    )


def utf8(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def array(element: Any, items: Sequence[int]) -> tuple[Any, int]:
    """The two arguments that pass an array."""
    return (element * len(items))(*items), len(items)


def refs(items: Sequence[Ref]) -> tuple[Any, int]:
    return array(c_uint32, items)


def texts(items: Sequence[str]) -> tuple[Any, int]:
    return (c_char_p * len(items))(*map(utf8, items)), len(items)


def sizes(items: Sequence[int]) -> tuple[Any, int]:
    return array(c_int64, items)


# PyDLL keeps the GIL: these calls are short, and letting go would reorder the job's threads.
_process = ctypes.PyDLL(None)
if not hasattr(_process, "ranktape_is_active"):
    raise ImportError("libranktape_record.so is not in this process's LD_PRELOAD")


def _bind(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = _process[f"ranktape_{name}"]
    function.restype = result
    function.argtypes = parameters
    return function


_REF = _NUMBER = c_uint32
_TEXT = c_char_p
_ARRAY = (c_void_p, c_size_t)
_SIGNATURE = ctypes.POINTER(Signature)

is_active = _bind("is_active", c_bool)
has_tape = _bind("has_tape", c_bool)
stop = _bind("stop", None, _TEXT)
unmodelled = _bind("unmodelled", None, _TEXT)
notice = _bind("notice", None, _TEXT)

define_text = _bind("define_text", _REF, _TEXT)
define_names = _bind("define_names", _REF, *_ARRAY)
define_frame = _bind("define_frame", _REF, _TEXT, c_uint32, _TEXT, c_bool, _TEXT, *[c_uint32] * 2)
define_stack = _bind("define_stack", _REF, *_ARRAY)
define_tensor = _bind("define_tensor", _REF, _TEXT, _TEXT, *_ARRAY * 2)
define_operation = _bind("define_operation", _REF, _TEXT, _NUMBER, _SIGNATURE, *_ARRAY * 4)
define_layout = _bind("define_layout", _REF, *_ARRAY)
define_sharded_layout = _bind("define_sharded_layout", _REF, *_ARRAY, c_void_p)
define_failed_layer = _bind(
    "define_failed_layer", _REF, _NUMBER, _TEXT, _TEXT, *_ARRAY, c_int64, c_int32
)

library = _bind("library", None, _TEXT, _TEXT)
identity = _bind("identity", None, c_int32, c_int32, c_uint64)
group_join = _bind("group_join", _NUMBER, _TEXT, _TEXT, _TEXT, *_ARRAY, c_bool, _REF)
unwinding = _bind("unwinding", None, _TEXT, _TEXT, _REF)
exception = _bind("exception", None, _TEXT, _TEXT, _REF, c_bool, c_bool, _REF)
exit_called = _bind("exit_called", None, _REF)

store_wait = _bind("store_wait", None, *_ARRAY, c_bool, _REF)
store_answer = _bind("store_answer", None, c_bool)
store_set = _bind("store_set", None, _TEXT)

label = _bind("label", None, _TEXT, _REF)
span_begin = _bind("span_begin", None, _REF, _REF)
span_end = _bind("span_end", None, c_bool)

gloo_create = _bind("gloo_create", _NUMBER, c_uint64, c_int32, c_int32, _REF)
gloo_destroy = _bind("gloo_destroy", None, _NUMBER, c_bool)
gloo_call = _bind("gloo_call", c_uint64, _NUMBER, _SIGNATURE)
gloo_wait = _bind("gloo_wait", None, c_uint64)
gloo_complete = _bind("gloo_complete", None, c_uint64, c_int32)
call_return = _bind("return", None, c_bool)

model_wrapped = _bind("model_wrapped", _NUMBER, _TEXT, _NUMBER, _REF, _REF)
model_changed = _bind("model_changed", None, _NUMBER, _REF, _REF)
model_input = _bind("model_input", None, _NUMBER, *_ARRAY, c_bool, c_bool, _REF)
input_scattered = _bind("input_scattered", None, _NUMBER, c_uint32, c_int32, *_ARRAY)
model_sharded = _bind("model_sharded", _NUMBER, _NUMBER, _TEXT, _NUMBER, _REF, _REF)

model_input_unsynced = _bind("model_input_unsynced", None, _NUMBER, *_ARRAY, c_bool, c_bool, _REF)
backward_begin = _bind("backward_begin", None, _REF)
backward_end = _bind("backward_end", None, c_bool)
gradients_missing = _bind("gradients_missing", None, _NUMBER, _NUMBER, _REF, c_bool)
optimizer_settings = _bind("optimizer_settings", None, _NUMBER, c_void_p, *_ARRAY, _REF)
optimizer_step = _bind("optimizer_step", None, _NUMBER, _NUMBER, _REF)
weights_loaded = _bind("weights_loaded", None, _NUMBER, _REF)

enable_fingerprints = _bind("enable_fingerprints", c_bool)
fingerprint = _bind("fingerprint", None, ctypes.POINTER(Sample), *_ARRAY)
access = _bind("access", None, _REF, c_int32, c_void_p, *_ARRAY, _REF)
