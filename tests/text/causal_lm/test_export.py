"""Exports that other tools load."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from tokenizers import Tokenizer, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig

import stagetune
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.exporting import export_model
from stagetune.training.registry.locate import locate_model
from stagetune.training.text.causal_lm.portable import editing, mend_config
from stagetune.training.text.causal_lm.tokenizer import Encoder
from tests.support.runs import plan_of, run_inline
from tests.text.causal_lm import case

TOKENS = torch.tensor([[5, 6, 7, 8]])


@pytest.fixture(scope="module")
def base(published, tmp_path_factory):
    """As transformers 4 wrote SmolLM2: a step that its tokenizer's class lacks, and the older rotary keys."""
    folder = tmp_path_factory.mktemp("base")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=328, **sizes)).save_pretrained(folder)
    with editing(folder / "config.json") as config:
        del config["rope_parameters"], config["dtype"]
        config |= {"rope_theta": 100_000, "rope_scaling": None, "torch_dtype": "bfloat16"}
    tokenizer = Tokenizer.from_file(str(published / "tokenizer.json"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), tokenizer.pre_tokenizer])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    return folder


@pytest.fixture(scope="module")
def found(base, tmp_path_factory):
    config = case.write(tmp_path_factory.mktemp("adapted"))
    data = config.read_text().partition("tokenizer:")[0]
    predictor = {"init": str(base), "lora": {"rank": 2}, "steps": 3, "batch_size": 2, "learning_rate": 0.05}
    config.write_text(f"{data}predictor: {json.dumps(predictor)}\nvalidate: {{prompts: []}}")
    return locate_model(RECIPES, config, run_inline(config).version)


def read(path):
    return json.loads(path.read_bytes())


def test_an_export_keeps_its_tokenizer_and_the_keys_that_transformers_4_reads(found, base, tmp_path):
    export_model(found, out := tmp_path / "out")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (out / name).read_bytes() == (base / name).read_bytes()
    config = read(out / "config.json")
    assert (config["rope_theta"], config["dtype"], "torch_dtype" in config) == (100_000, "float32", False)
    assert AutoConfig.from_pretrained(out).rope_parameters["rope_theta"] == 100_000
    (tmp_path / "ordinary").touch()
    assert {file.stat().st_mode for file in out.rglob("*.*")} == {(tmp_path / "ordinary").stat().st_mode}


def test_text_is_cut_as_the_tokenizers_file_says(base):
    text = "Steps:\n\n1. Go\n    25 times"
    assert Encoder(base).encode([text]) == [Tokenizer.from_file(str(base / "tokenizer.json")).encode(text).ids]
    steps = Encoder(base).tokenizer.backend_tokenizer.pre_tokenizer
    assert [piece for piece, _ in steps.pre_tokenize_str("25")] == ["2", "5"]


def test_scaled_rotary_positions_read_the_same_under_both_spellings(tmp_path):
    rotary = {"rope_type": "yarn", "rope_theta": 5e4, "factor": 4.0, "original_max_position_embeddings": 512}
    LlamaConfig(rope_parameters=dict(rotary)).save_pretrained(tmp_path)
    mend_config(tmp_path)
    assert AutoConfig.from_pretrained(tmp_path).rope_parameters == rotary
    with editing(tmp_path / "config.json") as config:
        del config["rope_parameters"]
    assert AutoConfig.from_pretrained(tmp_path).rope_parameters == rotary


def test_a_model_of_the_first_release_is_mended_on_its_way_out(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "compatibility/format-1.zip", tmp_path)
    (config,) = (tmp_path / "causal_lm").glob("*.yaml")
    export_model(locate_model(RECIPES, config), tmp_path / "out")
    assert read(tmp_path / "out/tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert read(tmp_path / "out/config.json")["rope_theta"] == 10_000
    with pytest.raises(stagetune.InputError, match="not trained with LoRA"):
        export_model(locate_model(RECIPES, config), tmp_path / "adapter", adapter=True)
    assert not (tmp_path / "adapter").exists()


@pytest.mark.parametrize("recipe", ["translation", "causal_lm", "grapher"])
def test_every_text_model_still_predicts_in_bf16(tmp_path, recipe):
    shutil.unpack_archive(Path(__file__).parents[2] / "compatibility/format-1.zip", tmp_path)
    (config,) = (tmp_path / recipe).glob("*.yaml")
    export_model(locate_model(RECIPES, config), out := tmp_path / "out", "bf16")
    assert {it.dtype for file in out.glob("*.safetensors") for it in load_file(file).values()} == {torch.bfloat16}
    then = read(tmp_path / "predictions.json")[recipe]
    assert stagetune.load(out, device="cpu").predict(then["input"], **then["options"])


def test_the_adapter_on_its_base_is_the_merged_model(found, base, tmp_path):
    export_model(found, tmp_path / "adapter", adapter=True)
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    merged, plain = (AutoModelForCausalLM.from_pretrained(it, dtype=torch.float32) for it in (found.folder, base))
    torch.testing.assert_close(adapted(TOKENS).logits, merged(TOKENS).logits)
    assert not torch.allclose(plain(TOKENS).logits, merged(TOKENS).logits, atol=1e-3)
    assert not (tmp_path / "adapter/model.safetensors").exists()
    assert read(tmp_path / "adapter/generation_config.json") == read(found.folder / "generation_config.json")


def test_plan_refuses_another_tools_model_as_a_translator(base, tmp_path):
    (tmp_path / "pairs.tsv").write_text("a\tb\n")
    (tmp_path / "t.yaml").write_text(f"recipe: translation\ndata: {{path: pairs.tsv}}\npredictor: {{init: {base}}}")
    with pytest.raises(stagetune.InputError, match="cannot continue another tool's model"):
        plan_of(tmp_path / "t.yaml")
