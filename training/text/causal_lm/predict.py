"""`stagetune.load(model).predict(prompt)` and the `predict` command."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from pydantic import ValidationError

from stagetune.training.engine.world import resolve_device
from stagetune.training.files.output import check_format, writing
from stagetune.training.files.records import JSON_LINES
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest, only_texts
from stagetune.training.text.causal_lm.generation import Sampling, complete
from stagetune.training.text.causal_lm.model import LanguageModel, load_model
from stagetune.training.text.causal_lm.prompts import read_prompts
from stagetune.training.text.causal_lm.tokenizer import Encoder

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey them


class Generator:
    """Continues prompts. The model is read on first use, once it is known whether its own code may run."""

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self._folder = folder
        self._device = resolve_device(device)
        self._loaded: tuple[LanguageModel, Encoder] | None = None

    def predict(self, prompts: str | Sequence[str], *, trust_remote_code: bool = False, **options: Any) -> Any:
        """The continuation of one prompt, or a list for several. Each prompt takes the next seed.

        Options: max_new_tokens, temperature, top_p, top_k, greedy, seed and max_context.
        """
        if isinstance(prompts, str):
            return self.predict([prompts], trust_remote_code=trust_remote_code, **options)[0]
        return list(self.stream(only_texts(prompts), _sampling(options), trust_remote_code))

    def stream(self, prompts: Sequence[str], sampling: Sampling, trust_remote_code: bool) -> Iterable[str]:
        if self._loaded is None:
            model = load_model(self._folder, trust_remote_code, place=str(self._folder))
            self._loaded = model.to(self._device), Encoder(self._folder, trust_remote_code, place=str(self._folder))
        model, encoder = self._loaded
        return (
            complete(model, encoder, prompt, sampling.model_copy(update={"seed": seed}))
            for seed, prompt in enumerate(prompts, sampling.seed)
        )


def _sampling(options: dict[str, Any]) -> Sampling:
    try:
        return Sampling(**options)
    except ValidationError as error:
        first = error.errors()[0]
        fix = f"correct it; the options are {', '.join(Sampling.model_fields)}"
        raise InputError(first["msg"].lower(), place=str(first["loc"][0]), fix=fix) from None


def predict(folder: Path, request: PredictRequest) -> None:
    suffix = request.output.suffix.lower() if request.output else ""
    check_format(request.output, [".json", ".csv", *JSON_LINES], "end the name in .txt, .jsonl, .json or .csv")
    options = dict(request.options)
    device, trust_remote_code = options.pop("device", "auto"), options.pop("trust_remote_code", False)
    sampling, prompts = _sampling(options), read_prompts(request)
    pairs = zip(prompts, Generator(folder, device).stream(prompts, sampling, trust_remote_code), strict=True)
    if request.output is None:
        _write(pairs, sys.stdout, suffix)
        return
    with writing(request.output) as output:
        text = io.StringIO(newline="")
        _write(pairs, text, suffix)
        output.write(text.getvalue().encode())


def _write(pairs: Iterable[tuple[str, str]], file: TextIO, suffix: str) -> None:
    records = ({"prompt": prompt, "completion": completion} for prompt, completion in pairs)
    if suffix == ".csv":
        csv.writer(file).writerow(["prompt", "completion"])
        csv.writer(file).writerows(map(as_text, pair) for pair in pairs)
    elif suffix == ".json":
        json.dump(list(records), file, ensure_ascii=False, indent=1)
    elif suffix in JSON_LINES:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    else:
        for number, pair in enumerate(pairs):
            text = _CONTROL.sub("\ufffd", "".join(pair)) if file.isatty() else "".join(pair)
            print(f"\n{text}" if number else text, file=file, flush=True)
