"""Made-up German and English sentences. The German verb comes last, so the model has to reorder."""

import numpy as np

from stagetune.training.engine.randomness import uniform
from stagetune.training.text.translation.text import Pair


def _words(listing: str) -> list[list[str]]:
    return [entry.replace("_", " ").split("=") for entry in listing.split()]


# Every noun is masculine, which keeps the grammar to two endings.
_WHO = _words("Hund=dog Mann=man Lehrer=teacher Vogel=bird Koch=cook Arzt=doctor König=king Fuchs=fox")
_WHAT = _words("Ball=ball Hut=hat Brief=letter Stuhl=chair Koffer=suitcase Mantel=coat Ring=ring Korb=basket")
_KIND = _words("= = klein=small groß=big alt=old neu=new rot=red grün=green schön=beautiful seltsam=strange")
_DID = _words("gefunden=found gesehen=saw gekauft=bought verloren=lost gemalt=painted versteckt=hid gebracht=brought")
_WHEN = _words("= = gestern=yesterday heute=today am_Montag=on_Monday letzte_Woche=last_week")
_WHERE = _words("= = im_Garten=in_the_garden im_Wald=in_the_forest am_Fluss=by_the_river in_der_Stadt=in_town")

_CONFIG = """\
# Made-up German to English. Try: echo "Der Koch hat heute den roten Hut gekauft." | stagetune predict THIS_FILE -
name: demo-translation
recipe: translation
data:
  path: sentences.tsv
  source: de
  target: en
predictor:
  init: scratch:tiny
  steps: 120
  batch_tokens: 600
"""


def sentences(count: int) -> list[Pair]:
    parts = (_KIND, _WHO, _DID, _KIND, _WHAT, _WHERE, _WHEN)
    pairs = []
    for draws in uniform(0, np.arange(count), len(parts)):
        chosen = [part[int(draw * len(part))] for part, draw in zip(parts, draws, strict=True)]
        (kind, who, did, other_kind, what, where, when), english = zip(*chosen, strict=True)
        german = ["Der", kind and f"{kind}e", who, "hat", when, where, "den", other_kind and f"{other_kind}en", what]
        source, target = [*german, did], ["The", *english[:3], "the", *english[3:]]
        pairs.append((" ".join(filter(None, source)) + ".", " ".join(filter(None, target)) + "."))
    return pairs


def files() -> dict[str, str]:
    table = "".join(f"{source}\t{target}\n" for source, target in [("de", "en"), *sentences(3000)])
    return {"sentences.tsv": table, "demo-translation.yaml": _CONFIG.replace("THIS_FILE", "demo-translation.yaml")}
