"""From the command's options to a launch: which files there are, and what they state."""

from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from packaging.requirements import InvalidRequirement

from shardcase.environments.spec import exact_version, name_of
from shardcase.errors import BadInput
from shardcase.preflight import frameworks
from shardcase.preflight.files import AUTO, Config, Table, read_deepspeed, read_yaml
from shardcase.preflight.framework import Stated
from shardcase.preflight.launch import Launch, Options, Quantity
from shardcase.preflight.model import Model


def read(options: Options) -> Launch:
    model = Model(Config())
    if options.model:
        model = Model.read(options.model)
    launch = Launch(options, model, *_files(options))
    _read_framework(launch)
    _read_ranks(launch)
    stated = [each for framework in frameworks.every() for each in framework.stated(launch)]
    for quantity in get_args(Quantity):
        if value := _agreed(launch, quantity, stated):
            setattr(launch, quantity, value)
    launch.dtype = options.dtype or "fp32"
    launch.accumulated = launch.accumulation
    if launch.batch and launch.micro_batch and not launch.accumulation:
        launch.accumulated = max(1, launch.batch // (launch.micro_batch * launch.dp))
    for framework in frameworks.of(launch):
        framework.complete(launch)
    return launch


def _read_framework(launch: Launch) -> None:
    given = launch.options.framework
    if not given and launch.distributed_type == "MEGATRON_LM":
        given = "megatron"
    if not given:
        return
    try:
        name, launch.framework_release = name_of(given), exact_version(given)
    except InvalidRequirement:
        name = given
    launch.framework = frameworks.named(name).name


def _read_ranks(launch: Launch) -> None:
    """As with `accelerate launch --num_processes`, the option replaces the file's value."""
    ranks = launch.options.world_size
    if launch.accelerate:
        ranks = ranks or launch.accelerate.count("num_processes", least=-1)
        launch.nodes = launch.accelerate.count("num_machines")
    if not ranks or ranks < 1:
        raise BadInput("Give --world-size: the number of ranks of the real launch.")
    launch.world_size = ranks


def _agreed(launch: Launch, quantity: Quantity, stated: Iterable[Stated]) -> int | None:
    """The option's value, or the first that a file has. A second, other one is a conflict."""
    found: dict[str, int] = {}
    if given := getattr(launch.options, quantity):
        found[f"--{quantity.replace('_', '-')} is {given}"] = given
    for each in stated:
        if each.quantity == quantity and (value := each.file.count(each.key, each.least)):
            found[f"{each.key} is {value} ({each.file.place(each.key)})"] = value
    if len(set(found.values())) > 1:
        launch.conflicts.append(", and ".join(found) + ".")
    return next(iter(found.values()), None)


def _files(options: Options) -> tuple[Config | None, Config | None]:
    """DeepSpeed's file and accelerate's. Either option may have been given the other's file."""
    deepspeed = accelerate = None
    if options.deepspeed:
        deepspeed = read_deepspeed(options.deepspeed)
    if options.accelerate:
        accelerate = read_yaml(options.accelerate)
    if deepspeed and "distributed_type" in deepspeed.data and not accelerate:
        deepspeed, accelerate = None, deepspeed
    if deepspeed and deepspeed.data.keys() & {"model_type", "architectures"}:
        raise BadInput(f"{deepspeed.path}: is a model's config.json, not DeepSpeed's file.")
    if not accelerate:
        return deepspeed, None
    kind = accelerate.get("distributed_type")
    if kind is None:
        raise BadInput(f"{accelerate.path}: is not accelerate's file: it has no distributed_type.")
    if kind == "FSDP" and deepspeed:
        raise BadInput(f"{accelerate.path} asks for FSDP, which cannot be used with --deepspeed.")
    if kind == "DEEPSPEED" and not deepspeed:
        deepspeed = _named_by(accelerate) or Config(accelerate.path, _made_by(accelerate))
    return deepspeed, accelerate


def _named_by(accelerate: Config) -> Config | None:
    key = "deepspeed_config.deepspeed_config_file"
    if accelerate.get(key) in (None, "", "none"):
        return None
    named = Path(str(accelerate.get(key)))
    # accelerate looks from the folder of the launch, which is most often one above its file.
    places = [folder / named for folder in (Path(), *accelerate.path.absolute().parents)]
    for place in [*places, accelerate.path.parent / named.name]:
        if place.is_file():
            return read_deepspeed(place)
    raise BadInput(f"{accelerate.place(key)}: there is no {named}. Give it with --deepspeed.")


def _made_by(accelerate: Config) -> Table:
    """The configuration that accelerate hands to DeepSpeed when its file names none."""
    table = accelerate.table("deepspeed_config")
    stage = accelerate.count("deepspeed_config.zero_stage", least=0)
    zero: Table = {"stage": stage}
    if stage is None:
        zero["stage"] = 2
    for offload in ("offload_optimizer", "offload_param"):
        device = str(table.get(f"{offload}_device")).lower()
        if device != "none":
            zero[offload] = {"device": device}
    steps = accelerate.count("deepspeed_config.gradient_accumulation_steps")
    return {
        "train_micro_batch_size_per_gpu": AUTO,
        "gradient_accumulation_steps": steps or AUTO,
        "gradient_clipping": table.get("gradient_clipping", AUTO),
        "zero_optimization": zero,
    }
