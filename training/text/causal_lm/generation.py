"""Continuing a prompt, and answering a chat."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from stagetune.training.engine.quiet import quiet
from stagetune.training.pipeline.config.schema import NonNegative, Section
from stagetune.training.text.causal_lm.chat.records import Chat
from stagetune.training.text.causal_lm.chat.template import Template
from stagetune.training.text.causal_lm.model import LanguageModel, longest_context, own_stops
from stagetune.training.text.causal_lm.tokenizer import Encoder


class Sampling(Section):
    max_new_tokens: PositiveInt = 200
    temperature: NonNegative = 0.8  # 0 is greedy
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    top_k: NonNegativeInt = 0  # 0 keeps every token
    greedy: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    max_context: Annotated[int, Field(ge=2)] | None = None  # by default the model's own limit


def complete(model: LanguageModel, encoder: Encoder, prompt: str, sampling: Sampling) -> str:
    """The text that follows the prompt, up to the end of the document."""
    given = encoder.opening + encoder.encode([prompt])[0] or [encoder.boundary]
    tokens = _generate(model, encoder, given, sampling, encoder.end)
    # Decoded together, since some tokenizers drop the space at the start of a text.
    return encoder.decode(tokens)[len(encoder.decode(given)) :]


def answer(model: LanguageModel, template: Template, chat: Chat, sampling: Sampling) -> str:
    """The assistant's next message."""
    given = template.prompt(chat)
    tokens = _generate(model, template.encoder, given, sampling, template.end_of_turn)
    return template.encoder.decode(tokens[len(given) :])


def _generate(model: LanguageModel, encoder: Encoder, given: list[int], sampling: Sampling, stop: int) -> list[int]:
    with quiet(), torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(sampling.seed)
        return _extend(model, encoder, given, sampling, [stop, encoder.end, *own_stops(model)])


def _extend(
    model: LanguageModel, encoder: Encoder, given: list[int], sampling: Sampling, stops: list[int]
) -> list[int]:
    """When the context is full, it goes on from the last three quarters of it."""
    tokens, wanted = list(given), len(given) + sampling.max_new_tokens
    limit = min(sampling.max_context or wanted, longest_context(model) or wanted)
    padding = list(range(encoder.size, model.get_input_embeddings().num_embeddings))  # rows that stand for no text
    drawn = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k, "do_sample": True}
    while len(tokens) < wanted:
        window = torch.tensor([tokens if len(tokens) < limit else tokens[-(limit * 3 // 4) :]], device=model.device)
        output = model.generate(
            window,
            attention_mask=torch.ones_like(window),
            max_new_tokens=min(wanted - len(tokens), limit - window.shape[1]),
            eos_token_id=stops,
            pad_token_id=encoder.end,
            suppress_tokens=padding or None,
            **({"do_sample": False} if sampling.greedy or not sampling.temperature else drawn),
        )
        tokens += output[0, window.shape[1] :].tolist()
        if tokens[-1] in stops:
            break
    return tokens
