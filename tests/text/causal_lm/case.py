import json
from random import Random

from stagetune.training.text.causal_lm.demo import fable, forecast
from stagetune.training.text.causal_lm.objective import objectives
from tests.support.cases import RecipeCase

CONFIG = """\
recipe: causal-lm
data:
  path: {fables: data/fables.txt, weather: data/weather.jsonl}
  weights: {fables: 2, weather: 1}
  context: 16
  split: {validation: 0.1, test: 0.4}
tokenizer:
  vocab_size: 300
predictor:
  init: scratch:tiny
  architecture:
    num_hidden_layers: 1
    hidden_size: 16
    intermediate_size: 32
    num_attention_heads: 2
    num_key_value_heads: 1
    attention_dropout: 0.1
  steps: 12
  batch_size: 6
  learning_rate: 1e-2
  validate_every: 4
validate:
  prompts: []
"""


def write(folder):
    random = Random(0)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "data/fables.txt").write_text("".join(f"{fable(random)}\n" for _ in range(40)))
    records = [json.dumps({"text": forecast(random)}) for _ in range(110)]
    (folder / "data/weather.jsonl").write_text("\n".join(records))
    (folder / "lm.yaml").write_text(CONFIG)
    return folder / "lm.yaml"


def edit_data(folder):
    path = folder / "data/fables.txt"
    path.write_text(path.read_text().replace("morning", "evening", 1))


CASE = RecipeCase(write=write, edit_data=edit_data, window_override="data.context=12", objectives=objectives)
