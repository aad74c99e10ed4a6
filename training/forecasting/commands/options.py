"""The options of `predict`."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Positive, Section
from stagetune.training.forecasting.limits import Horizon, PathCount


class Options(Section):
    horizon: Horizon | None = None
    paths: PathCount = 20
    seed: NonNegativeInt = 0
    max_context: Annotated[int, Field(ge=2)] | None = None
    greedy: bool = False
    raw: bool = False
    temperature: Positive | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: NonNegativeInt | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{problem['input']!r}: {problem['msg'].lower()}",
                place=str(problem["loc"][0]),
                fix=f"correct it; the options are at, {', '.join(cls.model_fields)}",
            ) from None
