"""The toy recipe's stages that need torch."""

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Loss, Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.trainer import train
from stagetune.training.pipeline.card import write_card


def network(width, dropout):
    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1))


def squared_errors(model, rows):
    return (model(rows[:, :3])[:, 0].float() - rows[:, 3]) ** 2


def splits(job):
    rows, count = torch.from_numpy(np.load(job.inputs["cache-data"] / "rows.npy")), job.config.data.held_out
    return rows[: -2 * count], rows[-2 * count : -count]


class ToyObjective(Objective):
    def __init__(self, job):
        self.job = job
        self.training, self.validation = splits(job)
        self.buckets = [Bucket("rows", len(self.training), 1)]
        self.held_out = [Bucket("rows", len(self.validation), 1)]

    def build_model(self):
        model = network(self.job.config.predictor.width, self.job.config.predictor.dropout)
        if "predictor.init" in self.job.inputs:
            model.load_state_dict(load_file(self.job.inputs["predictor.init"] / "model.safetensors"))
        return model

    def batch(self, draw):
        return self.training[draw.ids]

    def loss(self, model, batch):
        return Loss(squared_errors(model, batch).sum(), len(batch))

    def evaluate(self, model, bucket, ids):
        return {"loss": squared_errors(model, self.validation[ids]).sum(), "weight": len(ids)}

    def export(self, model, folder):
        save_file(model.state_dict(), folder / "model.safetensors")
        write_card(folder, "toy")


def probe_stage(job, world):
    probe(job, world, {"predictor": (ToyObjective(job), job.config.predictor)})


def finetune(job, world):
    train(job, world, ToyObjective(job), job.config.predictor, "predictor")
