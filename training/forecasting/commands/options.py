"""The options of `predict`."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, ValidationError, field_validator

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Positive, Section
from stagetune.training.forecasting.limits import Horizon, PathCount

_FURTHEST_LEVEL = 1e-6
_LEVEL_DIGITS = 8  # as many as a column's name shows


class Options(Section):
    horizon: Horizon | None = None
    quantiles: tuple[float, ...] = ()
    paths: PathCount | None = None
    seed: NonNegativeInt = 0
    max_context: Annotated[int, Field(ge=2)] | None = None
    greedy: bool = False
    raw: bool = False
    temperature: Positive | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: NonNegativeInt | None = None

    @property
    def path_count(self) -> int | None:
        return 1 if self.greedy else self.paths

    @field_validator("quantiles", mode="before")
    @classmethod
    def _levels(cls, given: Any) -> list[float]:
        """From a number, a list, or text with commas."""
        if isinstance(given, str):
            given = given.split(",")
        return sorted({_level(each) for each in (given if isinstance(given, Iterable) else [given])})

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


def _level(given: Any) -> float:
    fix = "give shares, with a decimal point and commas between them, such as 0.025,0.975 for 2.5% and 97.5%"
    try:
        level = round(float(given), _LEVEL_DIGITS)
    except (TypeError, ValueError):
        raise InputError(f"{given!r} is not a number", place="quantiles", fix=fix) from None
    if not _FURTHEST_LEVEL <= level <= 1 - _FURTHEST_LEVEL:
        cause = f"{given} is not between {_FURTHEST_LEVEL:f} and {1 - _FURTHEST_LEVEL:f}"
        raise InputError(cause, place="quantiles", fix=fix)
    return level
