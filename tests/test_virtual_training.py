"""DDP on virtual GPUs learns what it learns on the CPU."""

import json
from statistics import mean

import pytest

ROUNDING = 1e-5


@pytest.fixture(scope="module", params=[2, 4])
def losses(request, ranktape, torchrun, programs):
    """For each rank, the losses of each way of training."""
    job = torchrun(request.param, programs / "virtual_training.py")
    folder = ranktape("sim", "--gpus", request.param, "--", *job, expect=0).folder
    return [json.loads((folder / f"losses-{r}.json").read_text()) for r in range(request.param)]


def test_nccl_gives_the_losses_of_gloo(losses):
    for rank in losses:
        assert rank["nccl"] == pytest.approx(rank["gloo"], abs=ROUNDING)
    assert mean(rank["nccl"][-1] for rank in losses) < mean(rank["nccl"][0] for rank in losses)


def test_sync_batch_norm_gives_the_losses_of_one_whole_batch(losses):
    means = [mean(step) for step in zip(*(rank["synced"] for rank in losses), strict=True)]
    assert means == pytest.approx(losses[0]["whole_batch"], abs=ROUNDING)
