"""Markdown that reads the same in both of Prefect's UIs. The older one shows a character reference as it is typed."""

import re

from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.panel import Table

# The newer one makes a link of an address however it is escaped, unless it is code.
_ADDRESS = re.compile(r"([^\s`|]*(?:://|www\.|@)[^\s`|]*)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|#]|^[-+](?=[-\s]|$)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?:\s|$))")


def as_text(text: str) -> str:
    """Shows this text as it is: a symbol's name must not become a picture, a link or a tag."""
    parts = _ADDRESS.split(" ".join(redact(text).split()))
    shown = [f"`{part}`" if place % 2 else _MARKUP.sub(r"\\\g<0>", part) for place, part in enumerate(parts)]
    return _LIST_NUMBER.sub(r"\1\\\2", "".join(shown))


def as_table(table: Table) -> str:
    rows = [map(as_text, table.header), ["---"] * len(table.header), *(map(as_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
