"""What `ranktape doctor` asks of a job's Python: probe.py survey|native|trial ANSWERS.

Each answer is a line "name value". The syntax is that of Python 3.6, so that an old one can say
how old it is.
"""

import importlib.util
import os
import platform
import runpy
import sys


def answer(name: str, value: object) -> None:
    with open(sys.argv[2], "a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{name} {' '.join(str(value).split())}\n")


def survey() -> None:
    """Does not import torch, which may be what is broken."""
    answer("python", platform.python_version())
    answer("executable", sys.executable)
    spec = importlib.util.find_spec("torch")
    if spec is not None and spec.origin is not None:
        version = runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))
        answer("torch", version["__version__"])
        answer("torch_cuda", version.get("cuda") or "")


def native() -> None:
    if os.environ.get("RANKTAPE_NO_NATIVE"):
        raise RuntimeError("RANKTAPE_NO_NATIVE is set; unset it")
    # For this import alone: the package's neighbours may include another PyTorch.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    importlib.import_module("ranktape")
    del sys.path[0]
    from ranktape.native import build, piece_names

    for name in piece_names():
        build(name)


def trial() -> None:
    """Runs under `ranktape sim`."""
    import torch
    import torch.distributed as dist

    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group("nccl", store=store, rank=0, world_size=1)
    tensor = torch.ones(4, device="cuda") * 2
    dist.all_reduce(tensor)
    if tensor.tolist() != [2, 2, 2, 2]:
        raise RuntimeError(f"an all_reduce gave {tensor.tolist()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        {"survey": survey, "native": native, "trial": trial}[sys.argv[1]]()
    except Exception as error:
        answer("error", str(error) or repr(error))
        sys.exit(1)
