"""Random ops draw from the CUDA generator's state, so seeding and restoring it work as on a GPU."""

import threading

import torch

_PHILOX_STEP = 4  # offsets are multiples of this
_lock = threading.Lock()


def host_generator(device: int, given: torch.Generator | None) -> torch.Generator:
    """Advances the CUDA generator, and returns a CPU one that its former state determines."""
    if given is None:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        given = torch.cuda.default_generators[device]
    elif given.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{given.device.type}'"
        )
    with _lock:
        offset = given.get_offset()
        given.set_offset(offset + _PHILOX_STEP)
    # Tuples of integers hash alike in every process.
    return torch.Generator().manual_seed(hash((given.initial_seed(), offset)))
