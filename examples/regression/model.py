"""The stages that run under torchrun: the network, and its objective for Stagetune's trainer."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from stagetune.recipe import Job, write_card
from stagetune.trainer import Bucket, Draw, Loss, Objective, World, probe, train


def network(width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1))


def squared_errors(model: nn.Module, rows: Tensor) -> Tensor:
    return (model(rows[:, :3])[:, 0].float() - rows[:, 3]) ** 2


class SquaredError(Objective[nn.Sequential, Tensor]):
    def __init__(self, job: Job[Any], world: World) -> None:
        self.job = job
        rows = torch.from_numpy(np.load(job.inputs["cache-data"] / "rows.npy")).to(world.device)
        count = job.config.data.held_out
        self.training, self.validation = rows[: -2 * count], rows[-2 * count : -count]
        self.buckets = [Bucket("rows", len(self.training), 1)]
        self.held_out = [Bucket("rows", len(self.validation), 1)]

    def build_model(self) -> nn.Sequential:
        model = network(self.job.config.predictor.width, self.job.config.predictor.dropout)
        if "predictor.init" in self.job.inputs:
            model.load_state_dict(load_file(self.job.inputs["predictor.init"] / "model.safetensors"))
        return model

    def batch(self, draw: Draw) -> Tensor:
        return self.training[draw.ids]

    def loss(self, model: nn.Sequential, batch: Tensor) -> Loss:
        return Loss(squared_errors(model, batch).sum(), len(batch))

    def evaluate(self, model: nn.Sequential, bucket: Bucket, ids: NDArray[np.int64]) -> dict[str, float]:
        return {"loss": float(squared_errors(model, self.validation[ids]).sum()), "weight": len(ids)}

    def export(self, model: nn.Sequential, folder: Path) -> None:
        save_file(model.state_dict(), folder / "model.safetensors")
        write_card(folder, f"{__package__}.recipe:RECIPE")


def probe_batch_size(job: Job[Any], world: World) -> None:
    probe(job, world, {"predictor": (SquaredError(job, world), job.config.predictor)})


def finetune(job: Job[Any], world: World) -> None:
    train(job, world, SquaredError(job, world), job.config.predictor, "predictor")
