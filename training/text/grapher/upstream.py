"""GraphER's own config.yaml, as one of ours."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError

_RENAMED = {
    "name": "name",
    "train_data": "data.path",
    "max_len": "data.max_length",
    "max_width": "data.max_width",
    "model_name": "predictor.init",
    "hidden_size": "predictor.hidden_size",
    "dropout": "predictor.dropout",
    "num_heads": "predictor.graph_heads",
    "num_transformer_layers": "predictor.graph_layers",
    "ffn_mul": "predictor.ffn_mul",
    "max_top_k": "predictor.max_top_k",
    "add_top_k": "predictor.add_top_k",
    "num_steps": "predictor.steps",
    "train_batch_size": "predictor.batch_size",
    "eval_every": "predictor.validate_every",
    "warmup_ratio": "predictor.warmup",
    "scheduler_type": "predictor.schedule",
    "lr_encoder": "predictor.encoder_learning_rate",
    "lr_others": "predictor.learning_rate",
    "root_dir": "runtime.store",
    "save_total_limit": "retention.latest",
}
_SCHEDULES = {"inverse_sqrt": "inverse-sqrt", "polynomial": "linear"}  # its polynomial has the power 1
_FIXED = {"span_mode": "markerV0", "scorer": "dot", "subtoken_pooling": "first"}
_COMBINED = ("prev_path", "fine_tune", "freeze_token_rep", "random_drop", "max_ent_types", "max_rel_types")
# Types are always shuffled here, and GraphER itself never uses the other four.
_WITHOUT_EFFECT = ("shuffle_types", "val_data_dir", "size_sup", "max_types", "max_neg_type_ratio")


def import_config(document: Mapping[str, Any], file: Path) -> dict[str, Any] | None:
    if "model_name" not in document or "train_data" not in document:
        return None
    known = [*_RENAMED, *_FIXED, *_COMBINED, *_WITHOUT_EFFECT]
    for key, value in document.items():
        if key not in known:
            fix = "remove it; Stagetune's own keys go after the file, as KEY=VALUE"
            if nearest := get_close_matches(str(key), known, 1):
                fix = f"did you mean {nearest[0]}?"
            raise InputError(f"{key} is not a key of GraphER's config", place=str(file), fix=fix)
        if key in _FIXED and value != _FIXED[key]:
            raise InputError(f"{key}: {value} is not supported", place=str(file), fix=f"set {key}: {_FIXED[key]}")
        if key in ("max_ent_types", "max_rel_types") and not isinstance(value, int):
            raise InputError(f"{key}: {value} is not a whole number", place=str(file), fix=f"set {key}: 20")

    settings = {ours: document[theirs] for theirs, ours in _RENAMED.items() if theirs in document}
    if (schedule := str(settings.get("predictor.schedule"))) in _SCHEDULES:
        settings["predictor.schedule"] = _SCHEDULES[schedule]
    if str(document.get("prev_path")).lower() != "none":
        settings["predictor.init"] = document["prev_path"]
    if document.get("freeze_token_rep") or not document.get("fine_tune", True):
        settings["predictor.freeze_encoder"] = True
    if not document.get("random_drop", True):
        settings["predictor.type_dropout"] = 0
    if limits := [document[key] for key in ("max_ent_types", "max_rel_types") if key in document]:
        settings["data.max_types"] = max(limits)

    config: dict[str, Any] = {"recipe": "grapher"}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = value
    return config
