"""`stagetune.load(model).predict(prompt)` and the `predict` command."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.base.redaction import redact
from stagetune.training.engine.world import resolve_device
from stagetune.training.files.output import check_format
from stagetune.training.files.records import JSON_LINES, is_columnar, read_records
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.recipe import PredictRequest, only_texts
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.messages import is_message
from stagetune.training.text.causal_lm.chat.records import ANSWERS, PAIRS, as_pair, chat_keys, is_laid_out, read_chat
from stagetune.training.text.causal_lm.chat.template import Template
from stagetune.training.text.causal_lm.config import Data, Sampling, listed
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from stagetune.training.text.causal_lm.generation import Request, Writer, continuing
from stagetune.training.text.causal_lm.model import LanguageModel, load_model
from stagetune.training.text.causal_lm.tokenizer import Encoder
from stagetune.training.text.predict import Results, input_files, write_results

# A mistyped file name must be an error, not a prompt.
_LIKE_A_FILE = re.compile(
    r"\w+://\S+|\S*\.(txt|md|jsonl?|ndjson|parquet|pq|arrow|csv|gz|bz2|xz|zst|zip)", re.IGNORECASE
)
_EXPECTED = (  # no part of a question
    *(*ANSWERS, "answers", "reference", "references", "reference_answer", "expected", "expected_output"),
    *("ground_truth", "ideal", "target", "solution", "label"),
)
_AT_ONCE = 256  # prompts that are sorted into batches before their results are written

Prompt = str | Chat


class Generator:
    """Continues prompts, or answers them if the model learnt from chats.

    The model is read on first use, once it is known whether its own code may run.
    """

    def __init__(self, folder: Path, device: str = "auto", ignore: Sequence[str] = ()) -> None:
        self._ignore = ignore
        self._folder = folder
        self._device = resolve_device(device)
        self._loaded: tuple[LanguageModel, Encoder] | None = None
        card = read_card(folder) or {}
        self.chats: bool = card.get("chat", False)
        self.system: str | None = card.get("system")

    def predict(
        self,
        prompts: str | Mapping[str, Any] | Sequence[Any],
        *,
        trust_remote_code: bool = False,
        ignore: Sequence[str] = (),
        **options: Any,
    ) -> Any:
        """The continuation or answer of one prompt, or a list for several. Each prompt takes the next seed.

        A prompt is a text, a list of messages with a role and content, or a record in a training format.
        Options: max_new_tokens, temperature, top_p, top_k, greedy, seed and max_context. `ignore` is `data.ignore`.
        """
        given = [] if isinstance(prompts, str | Mapping) else list(prompts)
        if isinstance(prompts, str | Mapping) or (given and is_message(given[0])):
            return self.predict([given or prompts], trust_remote_code=trust_remote_code, ignore=ignore, **options)[0]
        given = [{"messages": it} if isinstance(it, list) else it for it in given]
        texts = only_texts("" if isinstance(it, Mapping) else it for it in given)
        read = [
            _question(it, f"item {at}", (), [*self._ignore, *ignore]) if isinstance(it, Mapping) else texts[at]
            for at, it in enumerate(given)
        ]
        return list(self.stream(read, _sampling(options), trust_remote_code))

    def stream(self, prompts: Sequence[Prompt], sampling: Sampling, trust_remote_code: bool) -> Iterator[str]:
        """A prompt that the template cannot take is refused before any is answered."""
        if self._loaded is None:
            model = load_model(self._folder, trust_remote_code, place=str(self._folder))
            self._loaded = model.to(self._device), Encoder(self._folder, trust_remote_code, place=str(self._folder))
        model, encoder = self._loaded
        template = cache(partial(Template, encoder))

        def request(seed: int, prompt: Prompt) -> Request:
            if isinstance(prompt, str) and not self.chats:
                return continuing(encoder, prompt, sampling.max_new_tokens, seed)
            chat = (Chat.asking(prompt) if isinstance(prompt, str) else prompt).under(self.system)
            return Request(template().prompt(chat), sampling.max_new_tokens, seed, template().end_of_turn)

        requests = list(starmap(request, enumerate(prompts, sampling.seed)))
        writer = Writer(model, encoder, sampling)
        return (text for at in range(0, len(requests), _AT_ONCE) for text in writer.write(requests[at : at + _AT_ONCE]))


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
    sampling, generator = _sampling(options), Generator(folder, device)
    prompts = _read_prompts(request, generator.chats)
    if generator.system:
        request.tell(
            f"Where a prompt has no system message, it gets that of the training chats: {generator.system!r:.80}"
        )
    shown = (prompt if isinstance(prompt, str) else prompt.latest_text() for prompt in prompts)
    pairs = zip(shown, generator.stream(prompts, sampling, trust_remote_code), strict=True)
    results = ({"prompt": prompt, "completion": completion} for prompt, completion in pairs)
    write_results(request.output, results, partial(_as_paragraphs, not generator.chats), ["prompt", "completion"])


def _read_prompts(request: PredictRequest, chats: bool) -> list[Prompt]:
    """The input is a prompt as typed, or files of prompts."""
    typed = request.input
    if not (typed == "-" or os.path.exists(typed) or _LIKE_A_FILE.fullmatch(typed)):  # noqa: PTH110 (too long for Path)
        return [typed]
    fields, ignore = (
        listed(request.data.get(key) or Data.model_fields[key].default) for key in ("text_field", "ignore")
    )
    prompts: list[Prompt] = []
    for file, encoding in input_files(request):
        reader = DocumentReader(["prompt", *fields, *("question", "instruction") * chats], encoding, "text")
        if chats and reader.has_records(file):
            records, padded = read_records(file, encoding), is_columnar(file)
            prompts += (_question(record, place, fields, ignore, padded) for place, record in records)
        elif reader.has_records(file):
            prompts += (record.text for record in reader.records(file))
        else:
            with open_text(file, encoding) as lines:
                prompts += (line.removesuffix("\n") for line in lines if line.strip())
    if not prompts:
        raise InputError("there are no prompts", place=typed, fix="write one prompt a line")
    request.tell(f"Prompts read from {'standard input' if typed == '-' else redact(typed)}: {len(prompts):,}")
    return prompts


def _question(record: object, place: str, fields: Sequence[str], ignore: Sequence[str], padded: bool = False) -> Chat:
    """A record in any training format, less its last answer."""
    if isinstance(record, Mapping):
        is_known = chat_keys(record) or any(record.get(asked) for asked, _ in PAIRS)
        is_named = len(fields) == 2 and tuple(fields) not in PAIRS and record.get(fields[0]) is not None
        if (is_named or not is_known) and (name := next((name for name in fields if name in record), None)):
            record = as_pair(record, name, fields[1] if is_named and fields[1] in record else None)
        record = {key: it for key, it in record.items() if not (key in ANSWERS and _are_alternatives(it))}
        spare = {*_EXPECTED, *(fields if fields and is_laid_out(record, fields[0]) else fields[1:])}
        spare -= {*chat_keys(record), *(asked for asked, _ in PAIRS)}
        record = {key: it for key, it in record.items() if key not in spare}
    chat = read_chat({"prompt": record} if isinstance(record, str) else record, place, ignore, padded)
    return Chat.from_json(chat.unanswered().to_json().encode(errors="replace").decode())


def _are_alternatives(answers: object) -> bool:
    return isinstance(answers, list) and all(isinstance(it, str) for it in answers)


def _as_paragraphs(with_prompts: bool, results: Results) -> Iterator[str]:
    for number, result in enumerate(results):
        yield ("\n" if number else "") + f"{result['prompt'] * with_prompts}{result['completion']}\n"
