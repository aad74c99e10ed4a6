"""Made-up sentences about who works where, for the demo."""

import json
import random
from typing import Any

_SYLLABLES = [consonant + rest for consonant in "bdklmrst" for rest in ("a", "en", "il", "or")]
_TYPES = {"P": "person", "C": "company", "T": "town"}
_TEMPLATES = {
    "P1 works for C1 .": ["P1 works_for C1"],
    "P1 , an engineer at C1 , lives in T1 .": ["P1 works_for C1", "P1 lives_in T1"],
    "C1 , based in T1 , has hired P1 .": ["C1 based_in T1", "P1 works_for C1"],
    "P1 of C1 met P2 of C2 in T1 .": ["P1 works_for C1", "P2 works_for C2"],
    "P1 lives in T1 but often visits T2 .": ["P1 lives_in T1"],
    "P1 left T1 and now lives in T2 .": ["P1 lives_in T2"],
    "From its head office in T1 , C1 sells to C2 .": ["C1 based_in T1"],
    "P1 works for C1 in T1 .": ["P1 works_for C1"],
    "C1 is based in T1 .": ["C1 based_in T1"],
    "P1 wrote to C1 about the road to T1 .": [],
    "Nobody expected rain that week .": [],
}
_CONFIG = """\
# Made-up sentences and a tiny fresh encoder, so it needs no download.
name: demo-grapher
recipe: grapher
data:
  path: sentences.jsonl
  split: {validation: 0.1, test: 0.1}
predictor:
  init: scratch:tiny
"""


def made_up(count: int, seed: int = 0) -> list[dict[str, Any]]:
    """Records in GraphER's format. Names hardly ever repeat, so a model has to read the words around them."""
    generator = random.Random(seed)

    def pick(options: list[str]) -> str:
        return options[int(generator.random() * len(options))]  # only random() is the same in every Python

    def name() -> str:
        return (pick(_SYLLABLES) + pick(_SYLLABLES)).title()

    records = []
    for _ in range(count):
        template = pick(list(_TEMPLATES))
        words: list[str] = []
        entities: dict[str, list[Any]] = {}
        for part in template.split():
            if part[1:].isdigit():
                rest = {"P": [name()], "C": [pick(["Labs", "Motors", "Bank", "Foods"])], "T": []}[part[0]]
                entities[part] = [len(words), len(words) + len(rest), _TYPES[part[0]]]
                words += [name(), *rest]
            else:
                words.append(part)
        slots = list(entities)
        links = [
            [slots.index(head), slots.index(tail), kind] for head, kind, tail in map(str.split, _TEMPLATES[template])
        ]
        records.append({"tokenized_text": words, "entities": list(entities.values()), "relations": links})
    return records


def files() -> dict[str, str]:
    unique = dict.fromkeys(f"{json.dumps(record)}\n" for record in made_up(1000))
    return {"sentences.jsonl": "".join(unique), "demo-grapher.yaml": _CONFIG}
