import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch._dynamo.testing import CompileCounterWithBackend

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.families.kronos.generate import Decoder, choose, generate
from stagetune.training.forecasting.families.kronos.model.blocks import Memory, causal_attention
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model
from stagetune.training.forecasting.families.kronos.model.predictor import TokenPredictor
from stagetune.training.forecasting.families.kronos.model.shapes import PREDICTORS, TOKENIZERS
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer, Tokens
from stagetune.training.forecasting.model.network import Sampling
from tests.devices.pretend_gpu import GPU, pretend_gpu
from tests.forecasting.made_up import PARITY


def load(folder):
    tokenizer = load_tokenizer(folder).eval()
    return tokenizer, load_predictor(folder, tokenizer.shape).eval()


@torch.no_grad()
def generate_without_a_cache(tokenizer, predictor, history, calendar, uniform, sampling, context):
    batch, paths, steps, _ = uniform.shape
    tokens = tokenizer.encode(history.repeat_interleave(paths, 0))
    calendar, uniform = calendar.repeat_interleave(paths, 0), uniform.flatten(0, 1)
    for step in range(steps):
        hidden = predictor(tokens[:, -context:], calendar[:, : tokens.coarse.shape[1]][:, -context:])
        coarse = choose(sampling, predictor.coarse_head(hidden[:, -1:]), uniform[:, step, :1])
        logits = predictor.next_fine_logits(hidden[:, -1:], coarse, Memory(*predictor.fine_keys(hidden), 1, 0))
        fine = choose(sampling, logits, uniform[:, step, 1:])
        tokens = Tokens(torch.cat([tokens.coarse, coarse], 1), torch.cat([tokens.fine, fine], 1))
    return tokenizer.decode(tokens[:, -context:])[:, -steps:].unflatten(0, (batch, paths))


@pytest.mark.parametrize("context", [512, 30, 27, 24, 10])
def test_cached_generation_equals_uncached(context):
    expected = load_file(PARITY / "expected.safetensors")
    uniform = torch.rand(3, 4, 7, 2, generator=torch.Generator().manual_seed(0))
    arguments = (*load(PARITY), expected["windows"][:, :24], expected["calendar"], uniform, Sampling(), context)
    paths = generate(*arguments)
    torch.testing.assert_close(paths, generate_without_a_cache(*arguments), rtol=1e-4, atol=1e-5)
    assert not torch.allclose(paths[:, 0], paths[:, 1])


def decoder_of(sampling, seed=0, device="cpu"):
    generator, predictor = torch.Generator().manual_seed(seed), load(PARITY)[1].requires_grad_(False).to(device)
    history, uniform = torch.randint(64, (2, 3, 9), generator=generator), torch.rand(3, 4, 7, 2, generator=generator)
    calendar = torch.randint(7, (3, 16, 5), generator=generator)
    return Decoder(predictor, Tokens(*history.to(device)), calendar.to(device), uniform.to(device), sampling)


def drawn(decoder, step=Decoder.step):
    for _ in range(6):
        step(decoder)
    return torch.stack([decoder.tokens.coarse, decoder.tokens.fine])


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(top_k=3)], ids=["top_p", "top_k"])
def test_the_step_compiles_whole_and_once_and_draws_the_same_tokens(sampling):
    torch.compiler.reset()
    step = torch.compile(Decoder.step, backend=(counter := CompileCounterWithBackend("eager")), fullgraph=True)
    for seed in range(2):
        assert torch.equal(drawn(decoder_of(sampling, seed), step), drawn(decoder_of(sampling, seed)))
    assert counter.frame_count == 1


def test_the_step_never_waits_for_a_gpu():
    expected = drawn(decoder_of(Sampling()))
    with pretend_gpu() as waits:
        decoder = decoder_of(Sampling(), device=GPU)
        waits.clear()
        tokens = drawn(decoder)
        assert waits == []
        assert torch.equal(tokens.cpu(), expected)


@torch.no_grad()
def test_the_last_position_alone_is_that_of_a_whole_pass():
    stack = load(PARITY)[1].transformer
    x = torch.randn(3, 9, stack[0].shape.d_model, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stack.last(x), stack(x)[:, -1])


def test_more_paths_than_attend_at_once_decode_as_each_would_alone():
    tokenizer, _ = load(PARITY)
    torch.manual_seed(0)
    history, paths = torch.randint(4, (2, 2, 11)), torch.randint(4, (2, 2, 90, 13))
    whole = torch.cat([history[:, :, None].expand(-1, -1, 90, -1), paths], -1)
    expected = tokenizer.decode(Tokens(*whole.flatten(1, 2)))[:, 11:].unflatten(0, (2, 90))
    found = tokenizer.decode_paths(Tokens(*history), Tokens(*paths))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        (Sampling(top_p=1), [0.15, 0.5, 0.05, 0.3]),
        (Sampling(top_p=0.7), [0, 0.625, 0, 0.375]),
        (Sampling(top_p=0.1), [0, 1, 0, 0]),
        (Sampling(top_p=0.1, top_k=3), [0.15 / 0.95, 0.5 / 0.95, 0, 0.3 / 0.95]),
        (Sampling(temperature=0.5, top_p=1), [0.0225 / 0.365, 0.25 / 0.365, 0.0025 / 0.365, 0.09 / 0.365]),
    ],
)
def test_sampling_draws_tokens_in_the_right_shares(sampling, shares):
    logits = torch.tensor([0.15, 0.5, 0.05, 0.3]).log().expand(1000, -1)
    tokens = choose(sampling, logits, torch.arange(1000) / 1000)
    assert (tokens.bincount(minlength=4) / 1000).tolist() == pytest.approx(shares, abs=2e-3)


def test_attention_with_dropout_is_the_same_attention():
    query, key, value = torch.randn(3, 2, 9, 4, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(causal_attention(query, key, value, 1e-9), causal_attention(query, key, value))


@pytest.mark.parametrize(("preset", "millions"), [("mini", 4.1), ("small", 24.7), ("base", 102.3)])
def test_presets_have_the_published_sizes(preset, millions):
    with torch.device("meta"):
        model = TokenPredictor(PREDICTORS[preset])
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1) == millions


def test_a_fixed_calendar_is_frozen_and_loaded_under_its_own_names(tmp_path):
    model = TokenPredictor(replace(PREDICTORS["tiny"], learn_te=False))
    model.initialise()
    save_model(model, tmp_path)
    assert "time_emb.minute_embed.emb.weight" in load_file(tmp_path / "model.safetensors")
    loaded = load_predictor(tmp_path, TOKENIZERS["tiny"])
    assert torch.equal(loaded.calendar.weight, model.calendar.weight)
    assert [name for name, weight in loaded.named_parameters() if not weight.requires_grad] == ["calendar.weight"]


def test_a_fresh_predictor_takes_its_vocabulary_from_the_tokenizer_and_a_trained_one_must_match():
    assert load_predictor("tiny", TOKENIZERS["base"]).shape.bits == (10, 10)
    with pytest.raises(InputError, match=r"6\+6 bits, and the tokenizer makes 8\+8"):
        load_predictor(PARITY, Tokenizer(TOKENIZERS["tiny"]).shape)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def plant_nan(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["norm.weight"][0] = torch.nan
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json: cannot be read"),
        (lambda folder: (folder / "config.json").write_text("{"), "not a JSON object"),
        (lambda folder: shutil.copy(PARITY / "tokenizer/config.json", folder), "no Kronos predictor.*n_layers"),
        (lambda folder: edit_config(folder, n_heads=3), "heads of even width"),
        (lambda folder: edit_config(folder, n_layers=3), "missing.*transformer.2"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "cannot be read"),
        (plant_nan, "not finite"),
    ],
)
def test_a_damaged_model_is_refused_by_name(tmp_path, damage, message):
    shutil.copytree(PARITY, tmp_path / "model")
    damage(tmp_path / "model" / "predictor")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")
