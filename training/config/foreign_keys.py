"""Keys of other training tools (transformers, TRL, peft, Axolotl, LLaMA-Factory), and ours for the same thing."""

from collections.abc import Collection

_WHOLE_BATCH = "it is the whole batch of a step, which is split across devices and micro-batches as memory requires"

_OURS = {  # by our key, and a remark on it
    ("predictor.batch_size", _WHOLE_BATCH): (
        "gradient_accumulation_steps accumulate_grad_batches per_device_train_batch_size"
        " train_batch_size global_batch_size"
    ),
    ("runtime.micro_batch", "by default the largest that fits is found"): (
        "micro_batch_size per_device_eval_batch_size auto_find_batch_size"
    ),
    ("predictor.init", ""): "model model_name model_name_or_path base_model pretrained_model_name_or_path",
    ("predictor.epochs", ""): "num_train_epochs num_epochs max_epochs",
    ("predictor.steps", ""): "max_steps num_steps max_iters",
    ("predictor.learning_rate", ""): "lr lr_others",
    ("predictor.encoder_learning_rate", ""): "lr_encoder",
    ("predictor.schedule", ""): "lr_scheduler_type lr_scheduler scheduler",
    ("predictor.warmup", "below 1 it is a share of the steps"): "warmup_steps warmup_ratio",
    ("predictor.clip", ""): "max_grad_norm grad_clip gradient_clip_val",
    ("predictor.betas", ""): "adam_beta1 adam_beta2",
    ("predictor.validate_every", ""): "eval_steps eval_strategy evaluation_strategy eval_interval",
    ("predictor.patience", ""): "early_stopping_patience",
    ("predictor.label_smoothing", ""): "label_smoothing_factor",
    ("predictor.lora", "as in {rank: 16}"): "adapter use_peft use_lora peft_config finetuning_type",
    ("predictor.lora.rank", ""): "r lora_r lora_rank",
    ("predictor.lora.alpha", ""): "lora_alpha",
    ("predictor.lora.dropout", ""): "lora_dropout",
    ("predictor.lora.targets", ""): "target_modules lora_target_modules lora_target",
    ("data.path", ""): "dataset datasets dataset_name train_file data_files",
    ("data.split.validation", "a share, or files"): "val_set_size val_size validation_file eval_dataset",
    ("data.text_field", ""): "dataset_text_field",
    ("data.context", ""): "max_length max_seq_length sequence_len cutoff_len block_size",
    ("data.max_length", ""): "max_seq_length max_source_length max_target_length",
    ("data.loss", "answers or all"): "assistant_only_loss completion_only_loss train_on_inputs train_on_prompt",
    ("precision", "auto, fp32, bf16 or fp16"): "bf16 fp16 mixed_precision torch_dtype",
    ("runtime.store", ""): "output_dir",
    ("runtime.checkpoint_every", "a rerun resumes by itself"): "save_steps save_strategy resume_from_checkpoint",
    ("runtime.compile", ""): "torch_compile",
    ("retention.latest", ""): "save_total_limit",
    ("tracking.comet", ""): "report_to",
}


def our_key_for(foreign: str, known: Collection[str]) -> str | None:
    """The fix, if one of the recipe's `known` keys does that job."""
    for (ours, remark), theirs in _OURS.items():
        if foreign in theirs.split() and ours in known:
            return f"here that is {ours}" + (f": {remark}" if remark else "")
    return None
