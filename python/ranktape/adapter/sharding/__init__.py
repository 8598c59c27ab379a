"""Models that FSDP or DTensor spreads over ranks: their layouts, and which parts are replicas."""

from . import dtensors, fsdp1, fsdp2
from .imports import when_imported


def install() -> None:
    when_imported("torch.distributed.tensor", dtensors.install)
    when_imported("torch.distributed.tensor.parallel", dtensors.install_parallel)
    when_imported("torch.distributed.fsdp", fsdp1.install)
    when_imported("torch.distributed.fsdp", fsdp2.install)
    when_imported("torch.distributed._composable.replicate_with_fsdp", fsdp2.install_replicate)
