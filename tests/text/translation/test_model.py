import itertools

import pytest
import torch
from torch.nn import functional as F

from stagetune.training.text.translation.model import Seq2Seq
from stagetune.training.text.translation.tokenizer import BOS, EOS, PAD, UNK
from stagetune.training.text.translation.translator import beam_search

SOURCES = [[4, 5, 6, 7, 8, 9, 4, EOS], [9, EOS], [6, 6, 5, EOS], [8, 7, 4, 9, EOS]]
WORDS = [4, 5, 6]


def make_model(seed=0):
    """In double precision, so that rounding decides no near tie."""
    torch.manual_seed(seed)
    return Seq2Seq((10, 7), width=16, layers=2).double().eval().requires_grad_(False)


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=PAD)


def log_probabilities(model, source, previous):
    return model.logits(model.decode(previous, model.encode(source))[0]).log_softmax(-1)


def test_padding_changes_no_real_position():
    model, previous = make_model(), [[BOS, 4, 5], [BOS, 6, 6, 5, 4], [BOS], [BOS, 5]]
    together = log_probabilities(model, padded(SOURCES), padded(previous))
    for row, (source, target) in enumerate(zip(SOURCES, previous, strict=True)):
        alone = log_probabilities(model, padded([source]), padded([target]))
        torch.testing.assert_close(together[row, : len(target)], alone[0])


def test_the_first_source_state_has_read_the_last_word():
    states = make_model().encode(padded([[4, 5, 6, EOS], [4, 5, 7, EOS], SOURCES[0]])).states
    assert (states[0, 0] - states[1, 0]).abs().max() > 1e-3


def test_decoding_step_by_step_equals_decoding_at_once():
    model, previous = make_model(), padded([[BOS, 4, 5, 6]] * 4)
    memory, states, steps = model.encode(padded(SOURCES)), None, []
    for token in previous.split(1, dim=1):
        features, states = model.decode(token, memory, states)
        steps.append(features)
    torch.testing.assert_close(torch.cat(steps, 1), model.decode(previous, memory)[0])


@pytest.mark.parametrize(("seed", "penalty"), [(0, 0), (1, 0.6), (2, 3), (3, 5)])
def test_a_beam_wide_enough_finds_what_trying_everything_finds(seed, penalty):
    model, limits = make_model(seed), [4, 2, 3, 4]
    found = beam_search(model, padded(SOURCES), torch.tensor(limits), beam=120, length_penalty=penalty)
    for source, limit, translation in zip(SOURCES, limits, found, strict=True):
        every = [list(words) for size in range(1, limit + 1) for words in itertools.product(WORDS, repeat=size)]
        targets = padded([[*words, EOS] for words in every])
        scores = log_probabilities(model, padded([source] * len(every)), F.pad(targets[:, :-1], (1, 0), value=BOS))
        real = targets != PAD
        totals = (scores.gather(2, targets[..., None])[..., 0] * real).sum(1)
        assert translation == every[(totals / ((5 + real.sum(1)) / 6) ** penalty).argmax()]


@pytest.mark.parametrize("seed", range(3))
def test_a_beam_of_one_is_greedy(seed):
    model = make_model(seed)
    found = beam_search(model, padded(SOURCES), torch.tensor([6] * 4), beam=1, length_penalty=2)
    for source, translation in zip(SOURCES, found, strict=True):
        tokens = [BOS]
        while tokens[-1] != EOS and len(tokens) <= 6:
            scores = log_probabilities(model, padded([source]), padded([tokens]))[0, -1]
            scores[[PAD, BOS, UNK] if len(tokens) > 1 else [PAD, BOS, UNK, EOS]] = -torch.inf
            tokens.append(int(scores.argmax()))
        assert translation == [token for token in tokens[1:] if token != EOS]


@pytest.mark.parametrize("beam", [1, 4])
def test_a_sentence_translates_the_same_alone_as_in_a_padded_batch(beam):
    model, limits = make_model(4), torch.tensor([len(source) + 3 for source in SOURCES])
    together = beam_search(model, padded(SOURCES), limits, beam, 2)
    alone = [beam_search(model, padded([source]), limits[[row]], beam, 2)[0] for row, source in enumerate(SOURCES)]
    assert together == alone
    assert len(set(map(tuple, together))) > 1
