"""What a script's modules and parameters are called, whatever they have been wrapped in."""

import gc
import itertools
import weakref
from collections.abc import Iterator

from torch import Tensor, nn

_WRAPPED = {
    "_checkpoint_wrapped_module",
    "_forward_module",
    "_fsdp_wrapped_module",
    "_orig_mod",
    "_original_module",
}


def own_weights(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    # Through dict: ZeRO-3's own mapping would gather a parameter that is asked for.
    own = module._parameters
    for name, value in list(dict.items(own) if isinstance(own, dict) else own.items()):
        if value is not None and name != "_flat_param":
            yield name, value
    # FSDP1 puts views of its flat parameter in the parameters' place.
    for name, value in list(vars(module).items()):
        if type(value) is Tensor and hasattr(value._base, "_is_flat_param"):
            yield name, value


def children(module: nn.Module) -> dict[str, nn.Module]:
    return {
        key: child for key, child in vars(module).get("_modules", {}).items() if child is not None
    }


def _wraps(module: nn.Module, key: str) -> bool:
    return key in _WRAPPED or (key == "module" and len(children(module)) == 1)


def join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def unwrapped(key: str) -> str:
    """A key of a state dict, without the levels that wrappers add."""
    return join(*(part for part in key.split(".") if part not in _WRAPPED and part != "module"))


def parent(name: str) -> str:
    return name.rpartition(".")[0]


class Names:
    """Dotted paths, as `named_modules` gives them on the bare model, whose own is empty."""

    def __init__(self) -> None:
        self.modules: dict[str, nn.Module] = {}
        self._paths: dict[int, tuple[nn.Module, str | None]] = {}
        self._loaded: dict[tuple[int, str], weakref.ref[nn.Module]] = {}

    def note_loaded(self, module: nn.Module, attribute: str) -> None:
        self._loaded[id(module), attribute] = weakref.ref(module)

    def was_loaded(self, name: str) -> bool:
        """Whether a state dict that was loaded had a value for this weight."""
        path, _, attribute = name.rpartition(".")
        module = self.modules.get(path)
        known = self._loaded.get((id(module), attribute))
        return known is not None and known() is module

    def of(self, module: nn.Module) -> str | None:
        """None for a wrapper, and for a module without weights that is part of no model."""
        if id(module) not in self._paths:
            if not any(True for inner in module.modules() for _ in own_weights(inner)):
                return None
            self._add(_largest_around(module))
        return self._paths[id(module)][1]

    def forget_if_changed(self) -> None:
        """Name the models anew if a module has taken another's place, as in a merge."""
        root = self.modules.get("")
        if root is None:
            return
        if any(path and self.modules.get(path) is not module for module, path in walk(root, "")):
            self.modules.clear()
            self._paths.clear()

    def add_owners(self, parameters: set[int]) -> None:
        """Name the models that hold these parameters, though nothing has called them."""
        for module in all_modules():
            if any(id(weight) in parameters for _, weight in own_weights(module)):
                self.of(module)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        for path, module in self.modules.items():
            for name, weight in own_weights(module):
                yield join(path, name), weight

    def _add(self, root: nn.Module) -> None:
        prefix = ""
        if self.modules:
            kind = type(next(m for m, path in walk(root, "") if path == "")).__name__
            options = itertools.chain([kind], (f"{kind}#{n}" for n in itertools.count(2)))
            prefix = next(option for option in options if option not in self.modules)
        for module, path in walk(root, prefix):
            if id(module) not in self._paths:
                self._paths[id(module)] = module, path
                if path is not None:
                    self.modules[path] = module


def walk(root: nn.Module, prefix: str) -> Iterator[tuple[nn.Module, str | None]]:
    """Each module with its path. A wrapper has none, and what it wraps takes its place."""
    seen, pending = set(), [(root, prefix)]
    while pending:
        module, path = pending.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        inner = children(module)
        if any(_wraps(module, key) for key in inner):
            yield module, None
        else:
            yield module, path
        for key, child in reversed(inner.items()):
            if _wraps(module, key):
                pending.append((child, path))
            else:
                pending.append((child, join(path, key)))


def all_modules() -> list[nn.Module]:
    """A module does not know its parent, and a trainer may never call the outermost one."""
    found = (item for item in gc.get_objects() if issubclass(type(item), nn.Module))
    return [module for module in found if "_parameters" in vars(module)]


def roots() -> list[nn.Module]:
    """The modules that are inside no other."""
    modules = all_modules()
    inner = {id(child) for outer in modules for child in children(outer).values()}
    return [module for module in modules if id(module) not in inner]


def _largest_around(module: nn.Module) -> nn.Module:
    trees = [[member for member, _ in walk(root, "")] for root in roots()]
    around = [tree for tree in trees if any(member is module for member in tree)]
    return max(around, key=len, default=[module])[0]
