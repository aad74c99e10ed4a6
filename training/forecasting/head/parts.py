"""What the head and the signal's network share: their files, and the average of their weights."""

from copy import deepcopy
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from stagetune.training.base.errors import InputError

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_LEAST_SHARE = 0.01  # of a step in the average

Shape = TypeVar("Shape", bound=BaseModel)
Network = TypeVar("Network", bound=nn.Module)


class Stored(nn.Module, Generic[Shape]):
    shape_type: ClassVar[type[BaseModel]]

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _CONFIG).write_text(self.shape.model_dump_json(), encoding="utf-8")
        tensors = {name: tensor.cpu().clone() for name, tensor in self.state_dict().items()}
        (folder / _WEIGHTS).write_bytes(save(tensors))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            network = cls(cls.shape_type.model_validate_json((folder / _CONFIG).read_bytes()))  # type: ignore[arg-type]
            network.load_state_dict(load_file(folder / _WEIGHTS))
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            cause = f"the {cls.__name__.lower()} cannot be read"
            raise InputError(cause, place=str(folder), fix="export the model again") from error
        return network.eval()


class Averaging(nn.Module, Generic[Network]):
    """A network in training, and the moving average of its weights, which is what is validated and kept."""

    mean: Tensor
    count: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", parameters_to_vector(network.parameters()).detach())
        self.register_buffer("count", torch.zeros(()))

    @torch.no_grad()
    def update(self) -> None:
        share = (8 / (self.count + 8)).clamp(min=_LEAST_SHARE)
        self.mean.lerp_(parameters_to_vector(self.network.parameters()), share)
        self.count += 1

    def averaged(self) -> Network:
        network = deepcopy(self.network).eval()
        vector_to_parameters(self.mean.clone(), network.parameters())
        return network
