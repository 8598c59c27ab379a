"""A user's tests, for tests/test_pytest_plugin.py. Several are meant to fail."""

import os
import threading
import unittest

import pytest


def summed(value):
    import torch

    tensor = torch.tensor([float(value)], device="cuda")
    torch.distributed.all_reduce(tensor)
    return tensor.item()


class TestInAClass:
    @pytest.mark.ranktape(gpus=3)
    @pytest.mark.parametrize("offset", [1])
    def test_passes(self, rank, world_size, offset, scale, tmp_path):
        (tmp_path / str(rank)).touch()
        assert summed(scale * (rank + offset)) == 60
        assert len(list(tmp_path.iterdir())) == world_size == 3
        print(f"hello from {rank}")


@pytest.mark.ranktape(gpus=2)
def test_asserts(rank):
    assert summed(rank) == 1 + 6 * rank
    summed(0)


@pytest.mark.ranktape(seeds=[0, 1])
def test_diverges(rank, ranktape_seed):
    import torch

    assert os.environ["RANKTAPE_SEED"] == str(ranktape_seed)
    summed(0)
    if rank == 0 and ranktape_seed == 1:
        torch.distributed.broadcast(torch.ones(1, device="cuda"), 0)
    summed(0)


@pytest.mark.ranktape
def test_communicates_with_nobody():
    pass


@pytest.mark.ranktape
def test_skips():
    pytest.skip("no data here")


@pytest.mark.xfail(raises=KeyError, strict=True)
@pytest.mark.ranktape(gpus=1)
def test_is_known_to_raise():
    raise KeyError("weight")


@pytest.mark.ranktape
def test_leaves_early():
    summed(0)
    os._exit(0)


@pytest.mark.ranktape
@pytest.mark.parametrize("lock", [threading.Lock()])
def test_takes_a_lock(lock):
    pass


@pytest.mark.ranktape(gpu=2)
def test_has_a_typo():
    pass


@pytest.mark.ranktape(inject="boom")
def test_has_a_bad_option():
    pass


@pytest.mark.ranktape
class TestCase(unittest.TestCase):
    def test_method(self):
        pass


@pytest.mark.parametrize("options", [{"seed": 3}, {"seeds": "12"}, {"seeds": 2.0}])
def test_has_bad_seeds(virtual_gpus, options):
    virtual_gpus(["true"], **options)


def test_times_out(virtual_gpus):
    virtual_gpus(["sleep", "600"], timeout=1)


def test_native(virtual_gpus):
    runs = virtual_gpus([os.environ["RING"]], gpus=3, seeds=3)
    print("seeds", [run.seed for run in runs])


def test_native_fault(virtual_gpus):
    virtual_gpus([os.environ["RING"]], "count", gpus=3, seeds=[4, 5])


def test_tolerates(virtual_gpus):
    virtual_gpus(["true"], allow_inconclusive=True)


@pytest.mark.ranktape(
    inject="kill:rank=1,call=2", group_timeout=5, env={"TORCH_NCCL_BLOCKING_WAIT": "1"}
)
def test_notices_a_loss(rank):
    import torch

    summed(0)
    with pytest.raises(torch.distributed.DistBackendError):
        summed(0)
    print(f"rank {rank} timed out")
