from random import Random

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from stagetune.training.text.bpe import train_bpe
from stagetune.training.text.causal_lm.demo import fable, forecast
from stagetune.training.text.causal_lm.tokenizer import END_OF_TEXT, Encoder
from tests.support.runs import run_inline
from tests.text.causal_lm import case


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A tiny GPT-2 with its tokenizer, saved as a publisher would. Its weights are large, so that context matters."""
    folder, random = tmp_path_factory.mktemp("published"), Random(1)
    learned = train_bpe([fable(random) + forecast(random) for _ in range(20)], 320, [END_OF_TEXT])
    PreTrainedTokenizerFast(tokenizer_object=learned, eos_token=END_OF_TEXT).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"vocab_size": 328, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def encoder(published):
    return Encoder(published)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The result of running the shared case."""
    return run_inline(case.write(tmp_path_factory.mktemp("trained")))
