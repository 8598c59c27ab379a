"""Runs PyTorch's OpInfo samples on a GPU and on the CPU. Fails if under 99% of ops agree.

usage: opinfo_sweep.py DTYPE[:SAMPLES][,...] [OP...]

An op agrees if, for every sample, its results, its operands afterwards, its gradients and its
in-place and `out=` forms do. Ops that run on neither device are listed, and counted apart.
Of a sample that draws random numbers or returns unwritten memory, only types and shapes count.
"""

import collections
import itertools
import sys
import types
import unittest
import warnings

import torch
import torch.testing._utils
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# Unseeded, a sample shows that it is random by moving the CPU's generator.
torch.testing._utils.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
# PyTorch's test helpers derive from this package, and the samples use nothing of it.
sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

GPU = "cuda:0"
AGREEING_MIN = 0.99
NO_CUDA_KERNEL = "with arguments from the 'CUDA' backend"  # so a real GPU refuses it too
# Relative to a result's largest element. Other types must be equal.
TOLERANCES = {
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}
HALVES = (torch.float16, torch.bfloat16)


def copy_to(device, values):
    """Keeps strides, offsets and shared memory. What a GPU takes from the host stays there."""
    storages, tensors = {}, {}

    def copy_tensor(x):
        target = device if x.is_cuda else "cpu"
        if x.layout != torch.strided:
            return x.detach().to(target, copy=True)
        storage = x.untyped_storage()
        if storage._cdata not in storages:
            copied = torch.UntypedStorage(storage.nbytes(), device=target).copy_(storage)
            storages[storage._cdata] = copied
        twin = torch.empty(0, dtype=x.dtype, device=target)
        twin.set_(storages[storage._cdata], x.storage_offset(), x.shape, x.stride())
        torch._C._set_conj(twin, x.is_conj())
        torch._C._set_neg(twin, x.is_neg())
        return twin

    def copy(value):
        if isinstance(value, Tensor):
            if id(value) not in tensors:
                tensors[id(value)] = copy_tensor(value).requires_grad_(value.requires_grad)
            return tensors[id(value)]
        is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return device if is_gpu else value

    return tree_map(copy, values)


def widened(value):
    if isinstance(value, Tensor) and value.dtype in HALVES:
        return value.detach().float().requires_grad_(value.requires_grad)
    return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def with_gradients(op, sample, args, kwargs):
    result = op(*args, **kwargs)
    leaves = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    outputs = [x for x in tensors_in(sample.output_process_fn_grad(result)) if x.requires_grad]
    gradients = []
    if leaves and outputs:
        # Small multiples of a quarter, which every type holds exactly.
        weights = [(torch.arange(x.numel()) % 7 / 4 - 0.5).view(x.shape).to(x) for x in outputs]
        gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
    return [result, tensors_in((args, kwargs)), gradients]


@torch.no_grad()
def in_place(op, _sample, args, kwargs):
    return [op.inplace_variant(*args, **kwargs), args[0]]


@torch.no_grad()
def into_empty_outputs(op, _sample, args, kwargs):
    result = op(*args, **kwargs)
    out = [x.new_empty(0) for x in tensors_in(result)]
    op(*args, **kwargs, out=out[0] if isinstance(result, Tensor) else tuple(out))
    return out


def outcome(form, op, sample, values):
    """A list of tensors on the host and other values, or the exception."""
    try:
        return [
            value.detach().cpu() if isinstance(value, Tensor) else value
            for value in tree_leaves(form(op, sample, *values))
        ]
    except Exception as error:
        return error


def difference(actual, expected, *, compares_values=True, compares_types=True):
    """None if they agree."""
    if len(actual) != len(expected):
        return f"{len(actual)} values for {len(expected)}"
    for place, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(got, Tensor) or not isinstance(wanted, Tensor):
            is_same = type(got) is type(wanted) and repr(got) == repr(wanted)
            if compares_values and not is_same:
                return f"value {place}: {got!r} for {wanted!r}"
        elif got.shape != wanted.shape or (compares_types and got.dtype != wanted.dtype):
            return f"value {place}: {got.dtype} {got.shape} for {wanted.dtype} {wanted.shape}"
        elif compares_values and not is_close(got, wanted.to(got.dtype)):
            return f"value {place}: its elements differ"
    return None


def is_close(got, wanted):
    got, wanted = got.to_dense(), wanted.to_dense()
    if got.dtype == torch.complex32:
        got, wanted = (torch.view_as_real(x.resolve_conj()) for x in (got, wanted))
    if torch.equal(got, wanted):
        return True
    if got.dtype not in TOLERANCES:
        return False
    margin = TOLERANCES[got.dtype] * max(1, wanted.abs().nan_to_num(0, 0).max().item())
    return bool(torch.isclose(got, wanted, rtol=0, atol=margin, equal_nan=True).all())


def returns_unwritten(op):
    by_name = "empty" in op.name or op.name.startswith("resize")  # older releases do not say
    return getattr(op, "has_nondeterministic_output", by_name)


def judge_sample(form, op, sample, dtype):
    """Returns what differs or None, and whether values were compared."""
    values = ([sample.input, *sample.args], sample.kwargs)
    state = torch.get_rng_state()
    expected = outcome(form, op, sample, copy_to("cpu", values))
    actual = outcome(form, op, sample, copy_to(GPU, values))
    references = [] if isinstance(expected, Exception) else [(expected, True)]
    if isinstance(actual, Exception):
        if NO_CUDA_KERNEL in str(actual) or not (references or form is with_gradients):
            return None, False
        return f"{actual!r:.200}", bool(references)
    problems = []
    for attempt in range(2):
        if attempt and dtype in HALVES:  # a GPU computes in float32, where the CPU may not
            wide = outcome(form, op, sample, tree_map(widened, copy_to("cpu", values)))
            references = [] if isinstance(wide, Exception) else [(wide, False)]
        is_fixed = torch.equal(state, torch.get_rng_state()) and not returns_unwritten(op)
        for reference, is_typed in references:
            problem = difference(
                actual, reference, compares_values=is_fixed, compares_types=is_typed
            )
            if problem is None:
                return None, is_fixed
            problems.append(problem)
    return (problems[0], True) if problems else (None, False)


def judge(op, dtype, samples_max):
    """Returns what differs or None, and the number of samples that were held against the CPU."""
    forms = [with_gradients]
    forms += [in_place] if op.inplace_variant else []
    forms += [into_empty_outputs] if op.supports_out else []
    has_gradients = dtype in op.supported_backward_dtypes("cuda")
    compared = 0
    try:
        samples = list(itertools.islice(op.sample_inputs(GPU, dtype, has_gradients), samples_max))
    except Exception as error:
        return f"making the samples: {error!r:.200}", 1
    for number, sample in enumerate(samples):
        for form in forms:
            problem, has_compared = judge_sample(form, op, sample, dtype)
            if problem:
                return f"sample {number}, {form.__name__}: {problem}", compared + has_compared
            compared += has_compared and form is with_gradients
    return None, compared


def sweep(dtype, samples_max, names):
    """Prints the ops that differ, and a summary. Returns whether enough agree."""
    counts = collections.Counter()
    for op in op_db:
        if op.supports_dtype(dtype, "cuda") and (not names or op.full_name in names):
            torch.manual_seed(0)
            problem, compared = judge(op, dtype, samples_max)
            counts[bool(problem), bool(compared)] += 1
            counts["samples"] += compared
            if problem:
                print(f"  {op.full_name}: {problem}", flush=True)
    agreeing, total = counts[False, True], counts[False, True] + counts[True, True]
    print(
        f"{dtype}: {agreeing} of {total} ops agree, in {counts['samples']} samples; "
        f"{counts[False, False]} more are random or have no kernel on one device, "
        f"and {counts[True, False]} run on neither",
        flush=True,
    )
    return total > 0 and agreeing >= AGREEING_MIN * total


def main():
    warnings.simplefilter("ignore")
    choices = [choice.partition(":") for choice in sys.argv[1].split(",")]
    passes = [
        sweep(getattr(torch, dtype), int(limit) if limit else None, sys.argv[2:])
        for dtype, _, limit in choices
    ]
    sys.exit(0 if all(passes) else 1)


if __name__ == "__main__":
    main()
