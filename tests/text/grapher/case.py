import json

from stagetune.training.text.grapher.demo import made_up
from stagetune.training.text.grapher.objective import objectives
from tests.support.cases import RecipeCase

CONFIG = """\
recipe: grapher
data:
  path: data/train.json
  split: {validation: data/dev.json, test: data/test.json}
  max_width: 3
predictor: {init: "scratch:tiny", steps: 12, batch_size: 6, hidden_size: 16, graph_layers: 1, validate_every: 6}
"""


def write(folder):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for seed, (name, count) in enumerate({"train": 72, "dev": 10, "test": 16}.items()):
        (folder / "data" / f"{name}.json").write_text(json.dumps(made_up(count, seed)))
    config = folder / "grapher.yaml"
    config.write_text(CONFIG)
    return config


def edit_data(folder):
    path = folder / "data" / "train.json"
    records = json.loads(path.read_text())
    records[0]["tokenized_text"][0] = "Edited"
    path.write_text(json.dumps(records))


CASE = RecipeCase(write, edit_data, "data.max_length=9", objectives)
