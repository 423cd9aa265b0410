"""The code that asks DeepSpeed at the real size, and that trains the miniature.

It runs in a script of its own, so each function imports what it uses.
"""

from typing import TYPE_CHECKING, Any

from shardcase.preflight.frameworks.accelerate import accelerator_at_real_size

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking


def on_any_machine() -> None:
    """On a CPU it would compile a shared-memory all-reduce, and refuse half precision."""
    from collections import defaultdict

    import deepspeed
    import torch

    if not torch.cuda.is_available():
        deepspeed.ops.__compatible_ops__ = defaultdict(bool, deepspeed_shm_comm=False)
        deepspeed.get_accelerator().is_fp16_supported = lambda: True


def ask(asking: "Asking") -> None:
    import deepspeed
    import torch

    on_any_machine()
    without_kernels_or_memory(asking)
    deepspeed.init_distributed(auto_mpi_discovery=False)
    settings = asking.settings
    if settings["accelerate"] and settings["pp"] * settings["own_tp"] == 1:
        ask_through_accelerate(asking)
        return
    if settings["accelerate"]:
        accelerator_with_file(asking)
    config, model, groups = settings["deepspeed"], asking.model(), None
    fill_auto(config, settings)
    if settings["pp"] * settings["own_tp"] > 1:  # the script cuts the model, in a way of its own
        from deepspeed.runtime.pipe import topology

        replicas = asking.world_size // settings["pp"] // settings["own_tp"]
        grid = topology.PipeModelDataParallelTopology(settings["pp"], settings["own_tp"], replicas)
        layers = [torch.nn.Linear(8, 8) for _ in range(settings["layers"])]
        if settings["pp"] > 1:
            model = deepspeed.PipelineModule(layers, topology=grid, partition_method="uniform")
        else:
            groups = topology.PipelineParallelGrid(grid)
    elif settings["sp"] > 1 and not asking.doubt:
        groups = ulysses(model, settings["sp"], 1)

    def own_optimizer(parameters: Any) -> Any:
        return torch.optim.AdamW(parameters)

    optimizer = None
    if "optimizer" not in config:
        optimizer, config["zero_force_ds_cpu_optimizer"] = own_optimizer, False
    deepspeed.initialize(model=model, optimizer=optimizer, config=config, mpu=groups)


def accelerator_with_file(asking: "Asking") -> Any:
    if asking.settings["text"]:
        path = asking.folder / "deepspeed.json"
        path.write_text(asking.settings["text"], "utf-8")
        outer = asking.settings["accelerate"]
        outer["deepspeed_config"] = outer.get("deepspeed_config") or {}
        outer["deepspeed_config"]["deepspeed_config_file"] = str(path)
    return accelerator_at_real_size(asking)


def ask_through_accelerate(asking: "Asking") -> None:
    import torch
    from accelerate.utils import DummyOptim, DummyScheduler

    model = asking.model()  # before accelerate has told transformers to use zero.Init
    accelerator = accelerator_with_file(asking)
    config = accelerator.state.deepspeed_plugin.deepspeed_config
    fill_auto(config, asking.settings)
    if "optimizer" in config:
        prepared = [model, DummyOptim(None)]  # DeepSpeed then takes the model's parameters
    else:
        prepared = [model, torch.optim.AdamW(model.parameters())]
    if "scheduler" in config:
        prepared.append(DummyScheduler(prepared[1]))
    accelerator.prepare(*prepared)


def fill_auto(config: dict[str, Any], settings: dict[str, Any]) -> None:
    """As the training script would. It also adds the batch sizes that the file leaves to it."""
    for key, value in settings["auto"].items():
        *sections, name = key.split(".")
        table: Any = config
        for section in sections:
            table = table.get(section) or {}
            if not isinstance(table, dict):
                table = {}
        if table.get(name) == "auto":
            table[name] = value
    config |= settings["added"]


def without_kernels_or_memory(asking: "Asking") -> None:
    """Lets the engine start with no compiler, no disk and no tracker, on a model with no storage.

    AutoTP and AutoEP cut the model at its real size. After them only the number of the weights
    matters, so each gets a few elements that the optimizer can flatten.
    """
    import functools
    from unittest.mock import MagicMock, patch

    import deepspeed
    import torch
    from deepspeed.ops.op_builder.builder import OpBuilder
    from deepspeed.runtime import engine

    builders = [OpBuilder]
    for builder in builders:
        builders += builder.__subclasses__()
        builder.load = lambda *_, **__: MagicMock()
    for module in ("adam.cpu_adam", "lion.cpu_lion"):
        patch(f"deepspeed.ops.{module}.get_cpu_info", return_value={}, create=True).start()
    patch.object(engine, "MonitorMaster").start()
    begin, place = (
        engine.DeepSpeedEngine.__init__,
        engine.DeepSpeedEngine._configure_distributed_model,
    )

    @functools.cache  # a tied weight stays one
    def small(tensor: Any) -> Any:
        if tensor is None or not tensor.is_meta:
            return tensor
        made = torch.zeros([min(size, 4) for size in tensor.shape], dtype=tensor.dtype)
        if isinstance(tensor, torch.nn.Parameter):
            made = torch.nn.Parameter(made, tensor.requires_grad)
        vars(made).update(vars(tensor))
        return made

    def begun(self: Any, *args: Any, **kwargs: Any) -> None:
        asking.building = True
        begin(self, *args, **kwargs)

    def placed(self: Any, model: Any) -> None:
        zero = self._config.zero_config
        zero.reduce_bucket_size = 1_000
        for name in ("offload_optimizer", "offload_param"):
            offload = getattr(zero, name)
            if offload and offload.device != "none":
                offload.device, offload.pin_memory = "cpu", False
                # Stage 3 reads the file a second time.
                self.config["zero_optimization"][name] = {"device": "cpu", "pin_memory": False}
        for module in model.modules():
            for table in (module._parameters, module._buffers):
                table.update({name: small(tensor) for name, tensor in table.items()})
        for group in getattr(self.client_optimizer, "param_groups", ()):
            group["params"] = [small(parameter) for parameter in group["params"]]
        place(self, model)

    if spread := getattr(engine.DeepSpeedEngine, "_configure_expert_parallel", None):

        def spread_without_memory(*args: Any, **kwargs: Any) -> Any:
            with torch.device("meta"):
                return spread(*args, **kwargs)

        engine.DeepSpeedEngine._configure_expert_parallel = spread_without_memory
    deepspeed.DeepSpeedEngine.__init__ = begun
    deepspeed.DeepSpeedEngine._configure_distributed_model = placed


def ulysses(model: Any, degree: int, micro_batch: int) -> Any:
    """Puts Ulysses in the place of the model's attention, and returns its groups."""
    from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPAttentionHF

    return UlyssesSPAttentionHF.register_with_transformers(
        model, model.config._attn_implementation, degree, micro_batch, seq_length_is_variable=True
    )


def joined(job: "Job") -> dict[str, Any]:
    """Joins the ranks, and returns the configuration for so many of them."""
    import deepspeed

    on_any_machine()
    job.join()
    deepspeed.init_distributed(auto_mpi_discovery=False)
    settings, config = job.settings, dict(job.settings["deepspeed"])
    replicas = job.world_size // (settings["tp"] * settings["pp"] * settings["sp"])
    steps = settings["accumulation"]
    config["gradient_accumulation_steps"] = steps
    config["train_micro_batch_size_per_gpu"] = settings["batch"] // replicas // steps
    config["gradient_clipping"] = settings["clipping"]
    config["checkpoint"] = {"load_universal": settings["universal"] and bool(job.resume)}
    tensors, experts = config.pop("tensor_parallel", {}), config.pop("expert_parallel", {})
    if settings["tp"] > 1:
        config["tensor_parallel"] = tensors | {"autotp_size": settings["tp"]}
    if settings["ep"] > 1:
        config["expert_parallel"] = experts | {"enabled": True, "autoep_size": settings["ep"]}
    return config


def load(job: "Job", engine: Any) -> None:
    if job.resume and job.settings["universal"]:
        engine.load_checkpoint(job.resume, "universal")
    elif job.resume:
        engine.load_checkpoint(job.resume, "step")


def save(job: "Job", engine: Any) -> None:
    import argparse

    import torch.distributed as dist

    if not job.save:
        return
    engine.save_checkpoint(job.save, "step")
    dist.barrier()
    if job.settings["universal"] and job.rank == 0:
        from deepspeed.checkpoint import ds_to_universal

        options = argparse.Namespace(
            input_folder=f"{job.save}/step",
            output_folder=f"{job.save}/universal",
            num_extract_workers=1,
            num_merge_workers=1,
            keep_temp_folder=False,
            strict=True,
            inject_missing_state=True,
        )
        ds_to_universal.main(options)


def train(job: "Job") -> None:
    import deepspeed

    config, model, groups = joined(job), job.model(), None
    sp = job.settings["sp"]
    if sp > 1:
        groups = ulysses(model, sp, config["train_micro_batch_size_per_gpu"])
    engine, *_ = deepspeed.initialize(
        model=model, config=config, lr_scheduler=job.schedule, mpu=groups
    )
    load(job, engine)
    together = job.settings["tp"] * sp
    for step in job.steps:
        for tokens in job.micro_batches(step, job.world_size // together, job.rank // together):
            if sp > 1:
                engine.backward(loss_of_own_tokens(job, engine, tokens) * job.weight_of(step))
            else:
                engine.backward(job.loss(engine, tokens, step))
            engine.step()
    save(job, engine)


def loss_of_own_tokens(job: "Job", engine: Any, tokens: Any) -> Any:
    """This rank's term of the mean loss. DeepSpeed sums the gradients of a sequence's ranks."""
    import torch

    sp, (rows, length) = job.settings["sp"], tokens.shape
    own = slice(job.rank % sp * length // sp, (job.rank % sp + 1) * length // sp)
    positions = torch.arange(length, device=tokens.device).expand(rows, -1)
    targets = torch.nn.functional.pad(tokens[:, 1:], (0, 1), value=-100)
    logits = engine(input_ids=tokens[:, own], position_ids=positions[:, own].contiguous())["logits"]
    total = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets[:, own].flatten(), reduction="sum"
    )
    return total / (rows * (length - 1))


def stages_of(job: "Job") -> list[Any]:
    """The model as a list of modules, of which each takes one tensor and gives one."""
    import copy

    import torch

    model = job.model()
    model = getattr(model, "get_base_model", lambda: model)()  # under an adapter
    body = model.model

    class Layer(torch.nn.Module):
        def __init__(self, layer: Any) -> None:
            super().__init__()
            self.layer, self.rotary = layer, copy.deepcopy(body.rotary_emb)

        def forward(self, hidden: Any) -> Any:
            positions = torch.arange(hidden.shape[1], device=hidden.device)[None]
            rotations = self.rotary(hidden, positions)
            output = self.layer(hidden, attention_mask=None, position_embeddings=rotations)
            if isinstance(output, tuple):
                return output[0]
            return output

    return [body.embed_tokens, *map(Layer, body.layers), body.norm, model.lm_head]


def train_stages_plainly(job: "Job") -> None:
    import torch

    def loss(model: Any, tokens: Any, step: int) -> Any:
        return job.next_token_loss(model(tokens), tokens) * job.weight_of(step)

    job.refuse_if_large()
    job.train_plainly(torch.nn.Sequential(*stages_of(job)), loss)


def train_a_pipeline(job: "Job") -> None:
    import deepspeed
    from deepspeed.pipe import PipelineModule, TiedLayerSpec

    config, layers = joined(job), stages_of(job)
    embedding, head = layers[0], layers[-1]
    if embedding.weight is head.weight:

        class First(type(embedding)):  # type: ignore[misc]
            def __new__(cls) -> Any:
                return embedding

        def as_head(tied: Any, hidden: Any) -> Any:
            return hidden @ tied.weight.T

        layers[0] = TiedLayerSpec("embedding", First)
        layers[-1] = TiedLayerSpec("embedding", First, forward_fn=as_head)
    step = 0

    def loss(logits: Any, tokens: Any) -> Any:
        return job.next_token_loss(logits, tokens) * job.weight_of(step)

    stage = PipelineModule(
        layers, job.settings["pp"], loss_fn=loss, partition_method="type:^Layer$"
    )
    engine, *_ = deepspeed.initialize(model=stage, config=config, lr_scheduler=job.schedule)
    load(job, engine)
    grid = engine.grid
    for step in job.steps:
        batches = job.micro_batches(step, grid.data_parallel_size, grid.data_parallel_id)
        engine.train_batch(iter([(tokens, tokens) for tokens in batches]))
    save(job, engine)


TO_ASK = (
    ask,
    ask_through_accelerate,
    accelerator_with_file,
    fill_auto,
    without_kernels_or_memory,
    ulysses,
    on_any_machine,
)
_SHARED = (joined, load, save, on_any_machine)
TO_TRAIN = (train, ulysses, loss_of_own_tokens, *_SHARED)
TO_TRAIN_A_PIPELINE = (train_a_pipeline, stages_of, *_SHARED)
