"""How a user's function, values and exceptions cross between the controller and a rank.

Only `Ranks` uses this, with one interpreter at both ends, so cloudpickle is there to import.
"""

import contextlib
import functools
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

_ERROR_LIMIT = 1 << 20
_compared: list[tuple[str, object, object]] = []


def load_call(blob: bytes) -> tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]:
    function, args, kwargs = pickle.loads(blob)
    _compared.clear()
    # pytest explains a failed comparison through hooks that exist only in the controller.
    # Keeping the operands lets it do so there.
    if pytest := sys.modules.get("_pytest.assertion.util"):
        vars(pytest)["_reprcompare"] = lambda *comparison: _compared.append(comparison)
    return function, args, kwargs


@functools.cache
def _pickler() -> type[pickle.Pickler]:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> object:
            # cloudpickle drops the file name from code, and with it the lines of every traceback.
            if isinstance(item, types.CodeType):
                return marshal.loads, (marshal.dumps(item),)
            # A rank numbers its GPUs its own way, and the controller should need no CUDA context.
            torch = sys.modules.get("torch")
            if torch and isinstance(item, torch.Tensor) and item.is_cuda:
                return item.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return super().reducer_override(item)

    return Pickler


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _pickler()(buffer).dump(value)
    return buffer.getvalue()


def dump_value(value: object) -> bytes:
    try:
        return dumps(value)
    except Exception as error:
        raise pickle.PicklingError(
            f"the function returned a {type(value).__name__} that cannot be pickled: {error}"
        ) from None


def dump_error(error: BaseException) -> bytes:
    """The exception and the comparison that failed, each pickled if it can be."""
    parts = []
    failed = _compared[-1] if _compared and isinstance(error, AssertionError) else None
    for item in (error, failed):
        blob = b""
        with contextlib.suppress(Exception):
            blob = dumps(item)
        parts.append(blob if len(blob) < _ERROR_LIMIT else b"")
    return pickle.dumps(parts)


def load_error(blob: bytes) -> tuple[BaseException | None, tuple[str, object, object] | None]:
    items: list[Any] = [None, None]
    for index, part in enumerate(pickle.loads(blob) if blob else ()):
        with contextlib.suppress(Exception):
            items[index] = pickle.loads(part)
    return items[0], items[1]
