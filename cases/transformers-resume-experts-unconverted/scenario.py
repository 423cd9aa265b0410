"""Train a Qwen3-MoE for four steps with Trainer, and resume it from the second."""

from typing import Any

from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM, Trainer

from shardcase_fixtures import Context, hf, training_hf, weights
from shardcase_fixtures.reference import assert_matches

CHECKPOINT = "whole/checkpoint-2"


def _model(experts: bool) -> Any:
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
    config = Qwen3MoeConfig(**hf.SIZES, **sizes, mlp_only_layers=[] if experts else [0, 1])
    return weights.initialised(Qwen3MoeForCausalLM(config))


def _train(ctx: Context, model: Any, output: str, resume: str | None = None) -> Any:
    arguments = training_hf.arguments(
        ctx,
        output,
        per_device_train_batch_size=1,
        num_train_epochs=1,
        save_strategy="steps",
        save_steps=2,
    )
    trainer = Trainer(model, arguments, train_dataset=training_hf.rows([8] * 4))
    trainer.train(resume_from_checkpoint=resume)
    return model.state_dict()


def run(ctx: Context, experts: bool = True, preloaded: bool = False) -> None:
    reference = _train(ctx, _model(experts), "whole")

    model = Qwen3MoeForCausalLM.from_pretrained(CHECKPOINT) if preloaded else _model(experts)
    resumed = _train(ctx, model, "resumed", resume=CHECKPOINT)

    assert_matches(resumed, reference, name="weights against an uninterrupted run")
