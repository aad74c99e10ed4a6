"""`stagetune.load(model).predict(prompt)` and the `predict` command."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stagetune.training.engine.world import resolve_device
from stagetune.training.files.output import check_format
from stagetune.training.files.records import JSON_LINES
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest, only_texts
from stagetune.training.pipeline.redaction import redact
from stagetune.training.text.causal_lm.config import Data
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from stagetune.training.text.causal_lm.generation import Sampling, complete
from stagetune.training.text.causal_lm.model import LanguageModel, load_model
from stagetune.training.text.causal_lm.tokenizer import Encoder
from stagetune.training.text.predict import Results, input_files, write_results

# A mistyped file name must be an error, not a prompt.
_LIKE_A_FILE = re.compile(r"\w+://\S+|\S*\.(txt|md|jsonl?|ndjson|parquet|pq|csv|gz|bz2|xz|zst|zip)", re.IGNORECASE)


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


load = Generator


def _sampling(options: dict[str, Any]) -> Sampling:
    try:
        return Sampling(**options)
    except ValidationError as error:
        first = error.errors()[0]
        fix = f"correct it; the options are {', '.join(Sampling.model_fields)}"
        raise InputError(first["msg"].lower(), place=str(first["loc"][0]), fix=fix) from None


def predict(folder: Path, request: PredictRequest) -> None:
    fix = "end the name in .txt, .jsonl, .json or .csv"
    check_format(request.output, [".json", ".csv", *JSON_LINES], fix, or_plain=True)
    options = dict(request.options)
    device, trust_remote_code = options.pop("device", "auto"), options.pop("trust_remote_code", False)
    sampling, prompts = _sampling(options), _read_prompts(request)
    pairs = zip(prompts, Generator(folder, device).stream(prompts, sampling, trust_remote_code), strict=True)
    results = ({"prompt": prompt, "completion": completion} for prompt, completion in pairs)
    write_results(request.output, results, _as_paragraphs, ["prompt", "completion"])


def _read_prompts(request: PredictRequest) -> list[str]:
    """The input is a prompt as typed, or files of prompts."""
    typed = request.input
    if not (typed == "-" or os.path.exists(typed) or _LIKE_A_FILE.fullmatch(typed)):  # noqa: PTH110 (too long for Path)
        return [typed]
    fields = request.data.get("text_field") or Data.model_fields["text_field"].default
    wanted = ["prompt", *([fields] if isinstance(fields, str) else fields)]
    prompts: list[str] = []
    for file, encoding in input_files(request):
        reader = DocumentReader(wanted, encoding)
        if reader.has_records(file):
            prompts += reader.texts(file)
        else:
            with open_text(file, encoding) as lines:
                prompts += (line.removesuffix("\n") for line in lines if line.strip())
    if not prompts:
        raise InputError("there are no prompts", place=redact(typed), fix="write one prompt a line")
    request.tell(f"Prompts read from {'standard input' if typed == '-' else redact(typed)}: {len(prompts):,}")
    return prompts


def _as_paragraphs(results: Results) -> Iterator[str]:
    for number, result in enumerate(results):
        yield ("\n" if number else "") + f"{result['prompt']}{result['completion']}\n"
