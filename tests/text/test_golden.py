"""A stage's output may change only with its version, or old stores would hand back stale results as cached.

golden/RECIPE.json describes every file of every stage, under the versions of that stage and those before it. After
raising a version, run this test with RECORD_GOLDEN=1. That adds the missing entries and never changes one.
"""

import json
import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from stagetune.training.base.hashing import digest_json
from tests.support.runs import ran, run_inline, stage

# Without dropout, whose random numbers differ between processors.
OVERRIDES = {
    "translation": ["predictor.dropout=0", "predictor.steps=24"],
    "causal_lm": ["predictor.architecture.attention_dropout=0"],
    "grapher": ["predictor.dropout=0", "predictor.steps=40", "predictor.validate_every=20"],
}
INCIDENTAL = {"transformers_version", "samples_per_second", "tokens_per_second"}


def content(file):
    match file.suffix:
        case ".json":
            return json.loads(file.read_bytes())
        case ".jsonl":
            return list(map(json.loads, file.read_bytes().splitlines()))
        case ".npy":
            return np.load(file).tolist()
        case ".parquet":
            return pq.read_table(file).to_pylist()
        case ".safetensors":
            return {name: [list(it.shape), float(np.linalg.norm(it))] for name, it in load_file(file).items()}
    return file.read_text(encoding="utf-8")


def describe(file):
    """A digest of all but the floats, and their sizes by name, which another processor may round differently."""
    sizes = {}

    def without_floats(value, name):
        if isinstance(value, dict):
            return {key: without_floats(value[key], key) for key in sorted(value.keys() - INCIDENTAL)}
        if isinstance(value, list):
            return [without_floats(item, name) for item in value]
        if isinstance(value, float):
            name = "norms" if file.suffix == ".safetensors" else name
            sizes[name] = sizes.get(name, 0) + abs(value)
            return None
        return value

    digest = digest_json(without_floats(content(file), "values"))[:12]
    return {"digest": digest} | {name: float(f"{size:.7g}") for name, size in sizes.items()}


@pytest.mark.parametrize("package", OVERRIDES)
def test_an_output_changes_only_with_its_version(package, tmp_path):
    config = import_module(f"tests.text.{package}.case").CASE.write(tmp_path)
    result = run_inline(config, "precision=fp32", "runtime.device=cpu", *OVERRIDES[package])
    found, versions = {}, []
    for name in ran(result):
        folder = Path(stage(result, name).path)
        manifest = json.loads((folder.parent / "000001.json").read_bytes())
        versions.append(str(manifest["ingredients"]["version"]))
        files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
        found[f"{name} {'.'.join(versions)}"] = {file.relative_to(folder).as_posix(): describe(file) for file in files}

    path = Path(__file__).with_name("golden") / f"{package}.json"
    golden = json.loads(path.read_bytes())
    if os.environ.get("RECORD_GOLDEN"):
        golden = {key: golden.get(key, files) for key, files in found.items()}
        path.write_text(json.dumps(golden, indent=1) + "\n")
    assert list(found) == list(golden), "a version changed: run this test with RECORD_GOLDEN=1"
    for key, files in found.items():
        expected = {
            file: {name: fact if name == "digest" else pytest.approx(fact, rel=1e-4) for name, fact in facts.items()}
            for file, facts in golden[key].items()
        }
        assert files == expected, f"the output of {key.split()[0]} changed: raise its version in recipe.py"
