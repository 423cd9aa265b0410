"""What a rank runs: many saves or loads for each launch, with each load's output recorded."""

import importlib
import os
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

HERE = Path(__file__).parent


def run(ctx, root, steps, alone):
    """A step that can fail on some ranks only comes `alone`: its failure ends the launch."""
    sys.path.insert(0, str(HERE))
    # Filling a model of a real size with random numbers would take most of the time.
    for fill in ("normal_", "uniform_", "erfinv_"):
        patch.object(torch.Tensor, fill, lambda self, *args, **kwargs: self).start()
    patch("torch.nn.init.trunc_normal_", lambda tensor, *args, **kwargs: tensor).start()
    if ops := sys.modules.get("deepspeed.ops"):
        # Nothing is compiled here, and asking what could be takes each rank a second.
        ops.__compatible_ops__ = defaultdict(bool)
    for job, name, params in steps:
        module, function = name.split(".")
        step = getattr(importlib.import_module(f"loaders.{module}"), function)
        os.chdir(Path(root, job))
        # A step prepares, and then returns the library call that is meant to fail, if any.
        load = step(ctx, **params)
        if load and _fails(load, Path(f"{ctx.rank}.log")) and alone:
            raise SystemExit(1)


def _fails(load, file):
    with _output_to(file):
        try:
            load()
        except BaseException as error:
            frame = error.__traceback__
            while frame and frame.tb_frame.f_code.co_filename.startswith(str(HERE)):
                frame = frame.tb_next
            if frame is None:
                raise
            sys.excepthook(type(error), error.with_traceback(frame), frame)
        else:
            file.unlink()
            return False
    text = file.read_text(errors="replace").replace(os.getcwd(), "<run>")
    for folder, role in ((HERE, "<script>"), (sys.prefix, "<env>"), (sys.base_prefix, "<python>")):
        text = text.replace(str(folder), role)
    file.with_suffix(".failed").write_text(text)
    return True


@contextmanager
def _output_to(file):
    _flush()
    before = {stream: os.dup(stream) for stream in (1, 2)}
    with file.open("ab") as log:
        for stream in before:
            os.dup2(log.fileno(), stream)
    try:
        yield
    finally:
        _flush()
        for stream, kept in before.items():
            os.dup2(kept, stream)
            os.close(kept)


def _flush():
    sys.stdout.flush()
    sys.stderr.flush()
