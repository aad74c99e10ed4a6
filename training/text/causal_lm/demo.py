"""Made-up text for the demo: two sources with a grammar that a tiny model learns in seconds."""

import json
from random import Random

_ANIMALS = ("fox", "heron", "otter", "badger", "hare", "owl", "toad", "wren")
_MOODS = ("patient", "hungry", "proud", "sleepy", "clever", "timid")
_PLACES = ("river", "orchard", "mill", "meadow", "harbour", "bridge")
_THINGS = ("a lantern", "an apple", "a silver key", "an old map", "a red boat")
_SKIES = ("clear", "overcast", "foggy", "stormy")
_WINDS = ("north", "east", "south", "west")

_CONFIG = """\
name: demo-causal-lm
recipe: causal-lm
data:
  path: {fables: fables.txt, weather: weather.jsonl}  # made-up text
  weights: {fables: 3, weather: 1}
  context: 64
predictor:
  init: scratch:tiny
  architecture: {num_hidden_layers: 2, hidden_size: 64, intermediate_size: 176}
  steps: 150
  batch_size: 8
  learning_rate: 5e-3
validate:
  prompts: [One morning a, At the harbour the sky]
"""


def fable(random: Random) -> str:
    hero, friend = random.sample(_ANIMALS, 2)
    mood, place, thing = random.choice(_MOODS), random.choice(_PLACES), random.choice(_THINGS)
    return (
        f"One morning a {mood} {hero} went down to the {place} and found {thing}. "
        f'"That is mine," said the {friend}. So they shared it, and both went home.'
    )


def forecast(random: Random) -> str:
    place, sky, wind = random.choice(_PLACES), random.choice(_SKIES), random.choice(_WINDS)
    return f"At the {place} the sky is {sky}, with a wind of {random.randint(2, 40)} knots from the {wind}."


def files() -> dict[str, str]:
    random = Random(0)
    return {
        "fables.txt": "".join(f"{fable(random)}\n" for _ in range(2000)),
        "weather.jsonl": "".join(json.dumps({"text": forecast(random)}) + "\n" for _ in range(1000)),
        "demo-causal-lm.yaml": _CONFIG,
    }
