"""A start-up hook that keeps a user's script from adding to their trackers or their hub account.

A script keeps its network, because it may have to download a model. But a verification launches it
many times, and none of those toy runs belongs on the team's dashboard. Each tracker's own offline
switch is set. An argument in the script's code would beat that switch, so the call that starts a
run is given the same setting once the tracker is imported.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from shardcase.worker.startup import after_import

KEEP_ON = "SHARDCASE_KEEP_TRACKERS"
"""Set to 1 for a script that has to read from its tracker, such as a data set."""

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    # MLflow has no switch. It gets a folder in place of its server, which needs no database.
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# These name things on a server, which an offline run cannot find.
_ON_THE_SERVER = (
    "MLFLOW_RUN_ID",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_TRACE_STORE_URI",
)
# The module, the function or method that starts a run, and the arguments that it is held to.
_STARTS: list[tuple[str, str, dict[str, object]]] = [
    ("wandb", "init", {"mode": "disabled"}),
    ("swanlab", "init", {"mode": "disabled"}),
    ("neptune", "Run.__init__", {"mode": "offline"}),
    ("neptune_scale", "Run.__init__", {"mode": "offline"}),
]
_MLFLOW_STORES = {
    "mlflow.tracking._tracking_service.registry": "TrackingStoreRegistry.get_store",
    "mlflow.tracking._model_registry.registry": "ModelRegistryStoreRegistry.get_store",
}
# `push_to_hub` and the other helpers end in these methods of HfApi.
_HUB_WRITES = (
    "create_repo",
    "create_branch",
    "create_tag",
    "create_commit",
    "preupload_lfs_files",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
    "delete_repo",
    "delete_branch",
    "delete_tag",
    "move_repo",
    "super_squash_history",
    "update_repo_settings",
)

Function = Callable[..., Any]


def before_torch(options: dict[str, Any]) -> None:
    if os.environ.get(KEEP_ON) == "1":
        return
    os.environ.update(_SWITCHES, MLFLOW_TRACKING_URI=_mlflow_folder())
    for name in _ON_THE_SERVER:
        os.environ.pop(name, None)
    for module, start, settings in _STARTS:
        _wrap_on_import(module, start, functools.partial(_with_settings, settings))
    for module, method in _MLFLOW_STORES.items():
        _wrap_on_import(module, method, _with_local_store)
    after_import("huggingface_hub.hf_api", _skip_hub_writes)


def _wrap_on_import(module: str, path: str, wrapper: Callable[[Function], Function]) -> None:
    def wrap() -> None:
        *owners, name = path.split(".")
        owner: object = sys.modules[module]
        for each in owners:
            owner = getattr(owner, each, None)
        # Another release, or a module of the user's with that name, may have no such function.
        if original := getattr(owner, name, None):
            setattr(owner, name, functools.wraps(original)(wrapper(original)))

    after_import(module, wrap)


def _with_settings(settings: dict[str, object], start: Function) -> Function:
    def start_offline(*arguments: object, **keywords: object) -> object:
        return start(*arguments, **(keywords | settings))

    return start_offline


def _mlflow_folder() -> str:
    return Path(tempfile.gettempdir(), f"shardcase-mlruns-{os.getuid()}").as_uri()


def _with_local_store(get_store: Function) -> Function:
    """Every client asks for its store here, whichever address the script has given it."""

    def get_local_store(registry: object, *_: object, **__: object) -> object:
        return get_store(registry, _mlflow_folder())

    return get_local_store


def _skip_hub_writes() -> None:
    hub: Any = sys.modules["huggingface_hub.hf_api"]

    def skipping(name: str) -> Function:
        def skip(api: Any, *arguments: object, **keywords: object) -> object:
            print(f"shardcase: skipped huggingface_hub.{name}", file=sys.stderr)
            if name == "create_repo":  # its callers read the id from the answer
                repository = keywords.get("repo_id") or arguments[0]
                return hub.RepoUrl(f"{api.endpoint}/{repository}", endpoint=api.endpoint)
            if keywords.get("run_as_future"):
                done: Future[None] = Future()
                done.set_result(None)
                return done
            return None

        return skip

    for name in _HUB_WRITES:
        if hasattr(hub.HfApi, name):
            setattr(hub.HfApi, name, skipping(name))
            setattr(hub, name, getattr(hub.api, name))  # the functions are its bound methods
