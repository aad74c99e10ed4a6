"""LoRA on every kind of model that takes it."""

import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

import stagetune
from stagetune.training.config.schema import Lora
from stagetune.training.engine.lora import add_adapters, save_and_merge
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, tokenizer_shape
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES
from tests.forecasting.case import CASE as KRONOS
from tests.support.runs import files_of, interrupted_at, ran, run_inline, stage
from tests.text.causal_lm.case import CASE as CAUSAL_LM
from tests.text.grapher.case import CASE as GRAPHER

PREDICTOR = "finetune-predictor"
QUICK = ("runtime.micro_batch=6", "promote.enabled=false")
MODELS = {
    "kronos": (KRONOS, lambda folder: load_predictor(folder, tokenizer_shape(folder.parent / "tokenizer"))),
    "causal-lm": (CAUSAL_LM, AutoModelForCausalLM.from_pretrained),
    "grapher": (GRAPHER, AutoModel.from_pretrained),
}


def gpt2():
    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0))


def test_merged_weights_give_the_adapters_outputs(tmp_path):
    model, tokens = gpt2().eval(), torch.tensor([[1, 2, 3]])
    adapters = add_adapters(model, Lora(rank=2))
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.2)
    adapted = model(tokens).logits
    save_and_merge(adapters, tmp_path)
    assert model.state_dict().keys() == gpt2().state_dict().keys()
    assert not torch.allclose(gpt2().eval()(tokens).logits, adapted, atol=1e-2)
    torch.testing.assert_close(model(tokens).logits, adapted)
    torch.testing.assert_close(PeftModel.from_pretrained(gpt2().eval(), tmp_path / "adapter")(tokens).logits, adapted)


def test_targets_choose_layers_by_the_end_of_their_names():
    model = gpt2()
    add_adapters(model, Lora(targets=["attn.c_proj", "c_fc"]))
    trained = {name.partition(".lora")[0] for name, it in model.named_parameters() if it.requires_grad}
    assert trained == {"transformer.h.0.attn.c_proj", "transformer.h.0.mlp.c_fc"}
    with pytest.raises(stagetune.InputError, match="choose from c_attn, c_proj, c_fc"):
        add_adapters(gpt2(), Lora(targets="lm_head"))


@pytest.mark.parametrize("kind", MODELS)
def test_a_warm_start_trains_an_adapter_that_peft_turns_into_the_published_weights(kind, tmp_path):
    case, load = MODELS[kind]
    config, part = case.write(tmp_path), "predictor" if kind == "kronos" else ""
    first = run_inline(config, "runtime.micro_batch=6")
    lora = ("warm_start=true", "predictor.lora.rank=2", "precision=bf16", *QUICK)
    second = run_inline(config, *lora)
    start, tuned = Path(first.model, part), Path(second.model, part)
    adapter = Path(stage(second, PREDICTOR).path, "adapter")

    rebuilt = PeftModel.from_pretrained(load(start), adapter).merge_and_unload().state_dict()
    published, before = load(tuned).state_dict(), load(start).state_dict()
    torch.testing.assert_close(rebuilt, published, atol=1e-7, rtol=0)  # so nothing was rounded to bf16
    assert any(not torch.equal(before[name], published[name]) for name in before)
    assert json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"] is None

    checkpoints = map(load_file, tmp_path.rglob(f"*{stage(second, PREDICTOR).key}*/**/state.safetensors"))
    saved = {name for tensors in checkpoints for name in tensors if name.startswith("model/")}
    assert saved
    assert all(".lora_" in name or name.startswith("model/heads.") for name in saved)


def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path):
    lora = ("predictor.lora={rank: 2, dropout: 0.1}", "runtime.checkpoint_every=3", "precision=bf16", *QUICK)
    whole, config = run_inline(CAUSAL_LM.write(tmp_path / "whole"), *lora), CAUSAL_LM.write(tmp_path / "cut")
    interrupted_at(8, config, *lora)
    resumed = run_inline(config, *lora)
    assert ran(resumed)[0] == PREDICTOR
    assert stage(resumed, PREDICTOR).resumed_from_step == 6
    assert files_of(resumed, PREDICTOR) == files_of(whole, PREDICTOR)
    assert any("random weights" in warning for warning in whole.warnings)


def test_adapters_default_to_a_higher_rate(tmp_path):
    config = tmp_path / "lm.yaml"
    config.write_text("recipe: causal-lm\ndata: {path: text}")

    def predictor(*overrides):
        return load_config(RECIPES, config, overrides)[1].predictor

    assert predictor("predictor.lora=false") == predictor()
    assert predictor("predictor.lora=true").learning_rate == pytest.approx(10 * predictor().learning_rate)
    assert predictor("predictor.lora.rank=4", "predictor.learning_rate=1e-6").learning_rate == 1e-6
