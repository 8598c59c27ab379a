"""Lightning, under each strategy. See jobs.py."""

import os

import jobs
import lightning
import torch
import torchmetrics
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self, fault):
        super().__init__()
        self.net = jobs.perceptron()
        self.error = torchmetrics.MeanAbsoluteError()
        self.fault = fault if jobs.is_faulty() else None
        self.losses = []

    def training_step(self, batch, _):
        loss = mse_loss(self.net(batch[0]), batch[1])
        self.losses.append(loss.item())
        self.log("loss", loss, sync_dist=True)
        if self.fault == "extra_metric" and jobs.errs(self.global_step):
            self.log("largest", batch[0].max(), sync_dist=True)  # planted
        return loss

    def validation_step(self, batch, _):
        outputs = self.net(batch[0])
        self.error(outputs, batch[1])
        self.log("error", self.error)
        metrics = {"low": outputs.min(), "high": outputs.max()}
        if self.fault == "order" and self.global_rank == 0:
            metrics = dict(sorted(metrics.items()))
        self.log_dict(metrics, sync_dist=True)  # planted

    def on_train_epoch_end(self):
        if self.fault == "lone_save" and jobs.errs(self.global_step):
            self.trainer.save_checkpoint("best.ckpt")  # planted

    def on_train_end(self):
        jobs.report(self.losses)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(strategy, fault):
    loader = DataLoader(TensorDataset(*jobs.samples(8, 8)), batch_size=4)
    trainer = lightning.Trainer(
        accelerator=jobs.DEVICE,
        devices=2,
        strategy=strategy,
        max_epochs=jobs.STEPS,
        default_root_dir=os.environ["JOB_NAME"],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model(fault), loader, loader)


JOBS = {
    "lightning_ddp": lambda: fit("ddp", "order"),
    "lightning_ddp_spawn": lambda: fit("ddp_spawn", "lone_save"),
    "lightning_fsdp": lambda: fit("fsdp", "extra_metric"),
}

if __name__ == "__main__":
    jobs.main(JOBS)
