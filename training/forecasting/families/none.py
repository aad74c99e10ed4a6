"""`predictor.init: none`: the statistical model and the head, with no backbone."""

from pathlib import Path
from typing import Any, ClassVar, NoReturn

from stagetune.training.forecasting.model.family import Family


class NoBackbone(Family):
    parts: ClassVar = {}
    metrics: ClassVar = {}

    def claims(self, model: Path | str) -> bool:
        return model == self.name

    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        return {"steps": 0, "learning_rate": 1e-3, "batch_size": 1}

    def _has_no_part(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("there is no backbone")

    load = cutoff = _has_no_part
