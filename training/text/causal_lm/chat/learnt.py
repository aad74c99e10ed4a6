"""For `inspect`: the text of a chat that the loss is on."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.template import Row, Template
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.preparation import save_fresh, train_characters
from stagetune.training.text.causal_lm.tokenizer import Encoder


def learnt_text(config: CausalLMConfig, tokenizer: Path | None, chats: Sequence[Chat]) -> list[str]:
    """A fresh tokenizer has no folder yet, so where `data.context` will cut is not known for one."""
    context: int | None = config.data.context + 1
    if tokenizer is None:
        with TemporaryDirectory() as folder:
            save_fresh(train_characters([], 258), Path(folder))
            encoder, context = Encoder(Path(folder)), None
    else:
        encoder = Encoder(tokenizer, config.predictor.trust_remote_code)
    template = Template(encoder)
    return ["".join(_learnt(encoder, row[:context], config.data.loss) for row in template.rows(it)) for it in chats]


def _learnt(encoder: Encoder, row: Row, loss: str) -> str:
    wanted = (row.is_answer if loss == "answers" else ~row.is_masked) & row.is_answer.any()
    wanted[0] = False  # nothing comes before it to predict it from
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)
    return "".join(encoder.decode(row.tokens[start:end].tolist(), special=True) for start, end in edges)
