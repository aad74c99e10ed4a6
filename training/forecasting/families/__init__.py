"""The families of networks, one folder each. The rest of the recipe reaches them only through this table."""

from pathlib import Path
from pkgutil import resolve_name

from stagetune.training.forecasting.model.family import Family
from stagetune.training.pipeline.card import read_card

_TABLE = {
    "none": "none:NoBackbone",
    "chronos": "chronos.family:Chronos",
    "kronos": "kronos.family:Kronos",  # last, since it claims whatever is left, and says why it cannot use it
}
FAMILIES: dict[str, Family] = {name: resolve_name(f"{__name__}.{place}")(name) for name, place in _TABLE.items()}
DEFAULT_PREDICTOR = "NeoQuasar/Kronos-small"


def family_of(model: Path | str) -> Family:
    """Of an `init` or a model's folder: the one that its card names, or else the first to claim it."""
    card = read_card(Path(model)) if isinstance(model, Path) or Path(model).is_absolute() else None
    if card and card.get("family") in FAMILIES:
        return FAMILIES[card["family"]]
    return next(family for family in FAMILIES.values() if family.claims(model))
