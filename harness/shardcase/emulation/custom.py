"""GPU code that is not torch's own, which cannot run: extensions, Triton's kernels and Inductor's.

Each may be imported, built and defined, since libraries do that for kernels that they never launch.
Only a launch raises, and the error names the kernel.
"""

import inspect
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch

from shardcase.emulation import stand_ins
from shardcase.emulation.limits import MissingKernel
from shardcase.emulation.stand_ins.unbuilt import Unbuilt
from shardcase.worker.startup import after_import

_CUDA_LIBRARY = re.compile(r"-l(cudart|cublas|curand|cuda)")


def watch() -> None:
    after_import("torch.utils.cpp_extension", _build_no_cuda_extension)
    after_import("triton.runtime", _launch_no_triton_kernel)
    after_import("bitsandbytes.cextension", _load_no_bitsandbytes_kernel)
    after_import("torch._dynamo.trace_rules", _trace_no_binding)
    _compile_without_inductor()
    stand_ins.watch()


def _build_no_cuda_extension() -> None:
    extensions: Any = sys.modules["torch.utils.cpp_extension"]
    build = extensions._jit_compile

    def build_if_for_the_cpu(*args: Any, **kwargs: Any) -> ModuleType:
        call = inspect.signature(build).bind(*args, **kwargs)
        given = call.arguments
        sources = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
        if given["with_cuda"] or any(str(source).endswith((".cu", ".cuh")) for source in sources):
            return stand_ins.extension(given["name"])
        # Where there is a GPU, an optimizer for the CPU is linked against CUDA without using it.
        for flags in ("extra_cflags", "extra_ldflags"):
            given[flags] = [
                flag for flag in given[flags] or [] if not _CUDA_LIBRARY.fullmatch(flag)
            ]
        module: ModuleType = build(*call.args, **call.kwargs)
        return module

    extensions._jit_compile = build_if_for_the_cpu


def _launch_no_triton_kernel() -> None:
    runtime: Any = sys.modules["triton.runtime"]

    def refuse(kernel: Any, *_: object, **__: object) -> NoReturn:
        while hasattr(kernel, "fn"):  # a tuner holds a kernel, which holds the function
            kernel = kernel.fn
        raise MissingKernel(f"the Triton kernel {kernel.__name__}")

    runtime.JITFunction.run = runtime.Autotuner.run = refuse


def _load_no_bitsandbytes_kernel() -> None:
    """It calls them through ctypes. On a machine that has a GPU, they would really be launched."""
    vars(sys.modules["bitsandbytes.cextension"])["lib"] = Unbuilt("bitsandbytes")


def _trace_no_binding() -> None:
    """In a CUDA build they are C++, so Dynamo calls them and does not look inside."""
    sys.modules["torch._dynamo.trace_rules"].add("shardcase.emulation.bindings")


def _compile_without_inductor() -> None:
    """Dynamo and AOTAutograd trace as usual. The graph then runs operator by operator."""

    def traced_only(graph: object, inputs: object, **_: object) -> Callable[..., Any]:
        from torch._dynamo.backends.registry import lookup_backend

        compiled: Callable[..., Any] = lookup_backend("aot_eager")(graph, inputs)  # type: ignore[arg-type]
        return compiled

    def replace_by_name() -> None:
        vars(sys.modules["torch._inductor.compile_fx"])["compile_fx"] = traced_only

    # The first spares `torch.compile` the import of Inductor, which takes seconds.
    setattr(torch._TorchCompileInductorWrapper, "__call__", staticmethod(traced_only))  # noqa: B010
    after_import("torch._inductor.compile_fx", replace_by_name)
