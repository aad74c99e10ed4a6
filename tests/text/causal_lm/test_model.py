"""Tokenizers, starting models and the loss, against transformers' own."""

import json
import shutil
from random import Random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from stagetune.training.base.errors import InputError
from stagetune.training.text.causal_lm import loss
from stagetune.training.text.causal_lm.data.pieces import Piece, cut
from stagetune.training.text.causal_lm.demo import fable
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import (
    load_model,
    recompute_activations,
    save_model,
    starting_model,
    use_fast_kernels,
)
from stagetune.training.text.causal_lm.preparation import train_characters
from stagetune.training.text.causal_lm.tokenizer import END_OF_TEXT, Encoder

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL = {**SIZES, "num_key_value_heads": 1}


def saved(tokenizer, folder, **special):
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    return Encoder(folder)


def joined(encoder, pieces):
    return [token for tokens in encoder.encode_pieces(list(pieces)) for token in tokens]


def test_pieces_give_the_tokens_of_the_whole(encoder):
    text = "\n\n".join(fable(Random(seed)) for seed in range(10))
    assert joined(encoder, cut([text], 60)) == [*encoder.tokenizer(text)["input_ids"], encoder.end]


def test_a_tokenizer_that_adds_a_start_token_and_a_space_keeps_both(tmp_path):
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(["<s>", "</s>", "▁", "a", "b"])}, []))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.decoder = decoders.Metaspace()
    encoder = saved(tokenizer, tmp_path, bos_token="<s>", eos_token="</s>")
    assert joined(encoder, [Piece("a", True, False), Piece(" b", False, True)]) == [0, 2, 3, 2, 4, 1]


def test_a_character_tokenizer_spells_out_what_it_never_saw(tmp_path):
    encoder = saved(train_characters(["a é\n"], 300), tmp_path, eos_token=END_OF_TEXT)
    (tokens,) = encoder.encode([" é\na 猫"])
    assert len(tokens) == 5 + len("猫".encode())
    assert encoder.decode(tokens) == " é\na 猫"


def gradients(model, total):
    model.zero_grad()
    (total / 3).backward()
    return [parameter.grad.clone() for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("family", "extras", "fused"),
    [
        ("Llama", {"tie_word_embeddings": True}, True),
        ("Qwen2", {"tie_word_embeddings": False}, True),
        ("Gemma2", {"head_dim": 8}, False),  # caps its logits
        ("Granite", {"logits_scaling": 4.0}, False),
    ],
)
def test_loss_and_gradients_are_transformers_own(family, extras, fused, monkeypatch):
    monkeypatch.setattr(loss, "_ROWS", 7)
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(vocab_size=50, **SMALL, **extras)
    model, tokens = transformers.AutoModelForCausalLM.from_config(config), torch.randint(50, (3, 9))
    theirs, ours = model(tokens, labels=tokens).loss * 24, NextTokenLoss(model)
    assert ours.fused == fused
    torch.testing.assert_close(ours.total(model, tokens), theirs)
    torch.testing.assert_close(ours.each(model, tokens).sum(), theirs)
    torch.testing.assert_close(gradients(model, ours.total(model, tokens)), gradients(model, theirs))


def test_mixed_precision_and_gradient_checkpointing_keep_the_gradient(encoder, monkeypatch):
    monkeypatch.setattr(loss, "_ROWS", 7)
    torch.manual_seed(0)
    model, tokens = starting_model("tiny", encoder, 8, SMALL), torch.randint(50, (3, 9))
    ours = NextTokenLoss(model)
    exact = gradients(model, ours.total(model, tokens))
    with torch.autocast("cpu", torch.bfloat16):
        total = ours.total(model, tokens)
    assert all(
        (rough - fine).norm() < 0.05 * fine.norm() for rough, fine in zip(gradients(model, total), exact, strict=True)
    )

    recompute_activations(model)
    calls = []
    model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gradients(model, ours.total(model, tokens)), exact)
    assert len(calls) == 2


def test_the_reference_preset_has_the_reference_architecture(encoder):
    with torch.device("meta"):
        config = starting_model("reference", encoder, 1024, {}).config
    assert (config.hidden_size, config.num_hidden_layers) == (1536, 12)
    assert (config.num_attention_heads, config.num_key_value_heads) == (12, 4)
    assert config.rope_parameters["rope_type"] == "yarn"


@pytest.mark.parametrize(
    ("start", "context", "changes", "message"),
    [
        ("tiny", 8, {"num_hiden_layers": 1}, "did you mean num_hidden_layers"),
        ("tiny", 8, {"num_key_value_heads": 3}, "heads do not fit"),
        ("tiny", 8, {"hidden_size": "wide"}, "predictor.architecture"),
        ("tiny", 8, {"vocab_size": 100}, "the tokenizer has 320 tokens"),
        (None, 64, {}, "set data.context=32"),
        (None, 8, {"n_layer": 2}, "weights of GPT2LMHeadModel are missing"),
        (None, 8, {"n_positions": 64}, "of another shape"),
    ],
)
def test_a_model_that_cannot_work_is_refused(published, encoder, start, context, changes, message):
    with pytest.raises(InputError, match=message):
        starting_model(start or published, encoder, context, changes)


def test_another_models_tokenizer_is_refused(published, tmp_path):
    other = saved(train_characters(["abc"], 300), tmp_path, eos_token=END_OF_TEXT)
    with pytest.raises(InputError, match="not the tokenizer that the starting model was trained with"):
        starting_model(published, other, 8, {})


def test_an_encoder_and_a_folder_without_a_tokenizer_are_refused(tmp_path):
    torch.manual_seed(0)
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=20, **SIZES)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="sees later tokens"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        Encoder(tmp_path)


OWN_CODE = """
from pathlib import Path
from transformers import GPT2Config, GPT2LMHeadModel

Path({marker!r}).touch()

class OwnConfig(GPT2Config):
    model_type = "own"

class OwnModel(GPT2LMHeadModel):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_when_allowed(published, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, marker = shutil.copytree(published, tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="trust_remote_code=true"):
        load_model(folder)
    assert not marker.exists()

    save_model(load_model(folder, trust_remote_code=True), encoder, tmp_path / "result", folder, context=8)
    assert marker.exists()
    assert (tmp_path / "result/own.py").is_file()


@pytest.mark.parametrize(("family", "extras"), [("Llama", {}), ("Qwen2", {}), ("Mistral", {"sliding_window": 3})])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_model_with_fast_kernels_computes_and_saves_the_same(family, extras, checkpointing, tmp_path):
    torch.manual_seed(0)
    # Any dropout at all chooses the plain attention, which this compares in fp32.
    config = getattr(transformers, f"{family}Config")(**SMALL, **extras, vocab_size=30, attention_dropout=1e-9)
    config.initializer_range = 0.5
    model, tokens = transformers.AutoModelForCausalLM.from_config(config).train(), torch.randint(30, (2, 9))
    wanted = gradients(model, model(input_ids=tokens, labels=tokens, use_cache=False).loss)
    model.save_pretrained(tmp_path / "before")

    use_fast_kernels(model)
    if checkpointing:
        recompute_activations(model)
    assert "RMSNorm" not in str(model)
    ours = gradients(model, model(input_ids=tokens, labels=tokens, use_cache=False).loss)
    torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=1e-4)
    model.save_pretrained(tmp_path / "after")
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "before" / name).read_bytes()
