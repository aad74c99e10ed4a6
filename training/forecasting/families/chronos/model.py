"""Loads the package's two kinds of model, and gives them one way to be called."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from stagetune.training.base.errors import InputError
from stagetune.training.engine.quiet import quiet
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.family import part_folder


class Model(nn.Module):
    """It reads [group, series, bar], with NaN for what is missing, and forecasts [series, level, step] for the series
    that `wanted` marks. No group sees another.

    `extra` are further series for each group, which go on through the steps where they are known.
    """

    reads_covariates = False

    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        self._pipeline = pipeline
        self.inner = pipeline.model
        self.inner._input_embed_layer = "shared"  # peft asks for the input embeddings, which Bolt does not name
        self.levels: list[float] = pipeline.quantiles
        self.context: int = pipeline.model_context_length

    def forward(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        """One pass with gradients, which reaches `steps` ahead or as far as the model can."""
        raise NotImplementedError

    def predict(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Floats:
        """The package's own procedure, which feeds its quantiles back in to reach further."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            return self._predict(groups, wanted, steps, extra).double().numpy()

    def _predict(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        with quiet():
            self.inner.save_pretrained(folder)


class _Bolt(Model):
    """Sees each series alone."""

    def forward(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        quantiles: Tensor = self.inner(context=to_device(_tensor(groups[wanted]), self.inner.device)).quantile_preds
        return quantiles[..., :steps]

    def _predict(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        quantiles: Tensor = self._pipeline.predict(_tensor(groups[wanted]), steps)
        return quantiles


class _Chronos2(Model):
    """Sees a group's series together."""

    reads_covariates = True

    def forward(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        device, shape = self.inner.device, self.inner.chronos_config
        groups, ahead = _joined(groups, extra, steps)
        count, size, _ = groups.shape
        patches = min(math.ceil(steps / shape.output_patch_size), shape.max_output_patches)
        known = _tensor(ahead[..., : patches * shape.output_patch_size]).flatten(0, 1)
        quantiles: Tensor = self.inner(
            context=to_device(_tensor(groups), device).flatten(0, 1),
            group_ids=torch.arange(count, device=device).repeat_interleave(size),
            future_covariates=None if extra is None else to_device(known, device),
            num_output_patches=patches,
        ).quantile_preds
        rows = np.flatnonzero(np.pad(wanted, ((0, 0), (0, size - wanted.shape[1]))))
        return quantiles.index_select(0, to_device(torch.from_numpy(rows), device))[..., :steps]

    def _predict(self, groups: Floats, wanted: np.ndarray, steps: int, extra: Floats | None = None) -> Tensor:
        targets, (groups, ahead) = groups.shape[1], _joined(groups, extra, steps)
        others = groups.shape[1] - targets
        counts = {"n_targets": targets, "n_covariates": others, "n_future_covariates": others}
        pairs = zip(_tensor(groups), _tensor(ahead), strict=True)
        inputs = [{"context": past, "future_covariates": future, **counts} for past, future in pairs]
        return torch.stack(self._pipeline.predict(inputs, steps))[torch.from_numpy(wanted)]


def _joined(groups: Floats, extra: Floats | None, steps: int) -> tuple[Floats, Floats]:
    """Every series' past, and its coming steps."""
    whole = np.pad(groups, ((0, 0), (0, 0), (0, steps)), constant_values=np.nan)
    whole = whole if extra is None else np.concatenate([whole, extra], 1)
    return whole[..., :-steps], whole[..., -steps:]


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def load_model(start: Path, fresh: bool = False) -> Model:
    """In fp32 on the CPU. With `fresh`, only the folder's architecture.

    Without dropout, which no forecast has, and which takes a third of a step's time on a CPU.
    """
    try:
        from chronos import Chronos2Model, Chronos2Pipeline, ChronosBoltPipeline
        from chronos.chronos_bolt import ChronosBoltModelForForecasting
    except ImportError as error:
        fix = "pip install '.[chronos]'"
        raise InputError(f"Chronos needs the chronos-forecasting package ({error})", fix=fix) from None
    kinds = {
        "ChronosBoltModelForForecasting": (ChronosBoltModelForForecasting, ChronosBoltPipeline, _Bolt),
        "Chronos2Model": (Chronos2Model, Chronos2Pipeline, _Chronos2),
    }
    folder = part_folder(start, "predictor")
    try:
        with quiet():
            architecture = (Chronos2Model.config_class.get_config_dict(folder)[0].get("architectures") or [None])[0]
            if architecture not in kinds:
                raise ValueError(f"its architecture is {architecture}")
            network, pipeline, kind = kinds[architecture]
            config = network.config_class.from_pretrained(folder, dropout_rate=0.0)
            return kind(pipeline(network(config) if fresh else _read(network, folder, config)))
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        fix = "name a whole Chronos-Bolt or Chronos-2 model, such as amazon/chronos-bolt-small or amazon/chronos-2"
        raise InputError(f"this Chronos model cannot be used: {reason}", place=str(folder), fix=fix) from error


def _read(network: Any, folder: Path, config: Any) -> Any:
    model, report = network.from_pretrained(folder, config=config, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers and go on
        raise ValueError(f"{len(missing)} weights are missing, such as {missing[0]}")
    return model
