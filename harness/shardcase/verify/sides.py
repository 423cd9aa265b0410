"""The environments in which the reference and the runs are launched."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from shardcase.environments.installer import Progress
from shardcase.environments.overrides import all_pinned
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput
from shardcase.launch.options import DeviceChoice
from shardcase.running.check import active_python
from shardcase.running.runner import Runner, Runtime, Settings
from shardcase.running.scripts import BLOCK, read_script, script_spec

Role = Literal["reference", "run"]
# Every optimizer imports the first, which takes longer than a small model's whole training.
_PRELOAD = ("torch._dynamo", "shardcase.tracing.tracer")


@dataclass(frozen=True)
class Side:
    """An environment, and the runner that keeps its server warm."""

    runner: Runner
    spec: Spec

    @property
    def traced_spec(self) -> Spec:
        """What its launches are made with. Asking the runner for another would end their server."""
        return replace(self.spec, preload=(*self.spec.preload, *_PRELOAD))

    def runtime(self) -> Runtime:
        return self.runner.runtime(self.traced_spec, script=True)


@contextlib.contextmanager
def sides_for(
    script: Path,
    python: str | None,
    given: Sequence[str],
    reference_given: Sequence[str],
    device: DeviceChoice,
    say: Progress,
) -> Iterator[dict[Role, Side]]:
    """The user's own environment, unless requirements are given or the script declares some."""
    if python == "":
        raise BadInput("--python: the path is empty.")
    is_a_file = script.is_file()
    with contextlib.ExitStack() as stack:

        def side(requirements: Sequence[str], own: str | None) -> Side:
            spec = (
                Spec(script.name)
                if own
                else script_spec(script, requirements, None, is_a_file=is_a_file)
            )
            settings = Settings.checked(device, python=own, given=requirements, progress=say)
            return Side(stack.enter_context(Runner(settings, say)), spec)

        built = given or (is_a_file and BLOCK.search(read_script(script)))
        ours = theirs = side(given, python if built or python is not None else active_python())
        if reference_given:
            blank = Spec(script.name)
            replaced = set(map(name_of, all_pinned(reference_given, blank)))
            kept = [line for line in given if name_of(all_pinned([line], blank)[0]) not in replaced]
            theirs = side([*kept, *reference_given], python)
        yield {"reference": theirs, "run": ours}
