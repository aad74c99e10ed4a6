"""The head as a forecaster: another forecast, with the head's corrections."""

from dataclasses import dataclass

import numpy as np
import torch

from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.head.inputs import Inputs, Reader
from stagetune.training.forecasting.head.network import Head, corrected
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, once
from stagetune.training.forecasting.model.network import Network
from stagetune.training.forecasting.model.quantiles import MEDIAN


@dataclass(frozen=True)
class Corrected:
    lower: Forecaster
    head: Head
    reader: Reader

    backbone: Network | None = None
    """With one, the corrections are only those that the head's branch for it adds."""

    @once
    @torch.inference_mode()
    def forecast(self, histories: Histories) -> Forecast:
        device, base = self.head.waves.device, self.reader.base(histories)
        inputs = Inputs(*(to_device(torch.from_numpy(array), device) for array in self.reader.inputs(histories)))
        if self.backbone:
            corrections = self.head.of_view(inputs, to_device(torch.from_numpy(self.backbone.views(histories)), device))
        else:
            corrections = self.head(inputs)
        corrections = corrections.cpu().double()

        made = dict(self.lower.forecast(histories).quantiles)
        for target, references, units in zip(self.reader.statistical.targets, base.references, base.units, strict=True):
            if target.name in self.head.shape.targets:
                scored = target.scored(made[target], references)
                gaps = torch.from_numpy(np.moveaxis(np.diff(scored, axis=0) / units, 0, -1))
                moves = corrected(gaps, corrections[:, :, self.head.shape.targets.index(target.name)])
                scored = scored[MEDIAN] + units * np.moveaxis(moves.numpy(), -1, 0)
                made[target] = np.where(units > 0, target.unscored(scored, references), made[target])
        return Forecast(histories, made)


@dataclass(frozen=True)
class ByCompany:
    """One forecast for the symbols that have company, and another for those that are alone."""

    together: Forecaster
    alone: Forecaster
    reader: Reader

    @once
    def forecast(self, histories: Histories) -> Forecast:
        has_company = self.reader.company(histories)[:, -1:] > 0
        together, alone = (each.forecast(histories).quantiles for each in (self.together, self.alone))
        return Forecast(histories, {target: np.where(has_company, together[target], alone[target]) for target in alone})
