"""Verifying the planted layouts in this process, with one warm server for each environment."""

import json
import re
import shlex
import sys
from dataclasses import replace

from planted import PACKAGES, SCRIPTS, Layout

from shardcase.environments.installer import silent
from shardcase.environments.spec import Spec
from shardcase.running.runner import Runner, Settings
from shardcase.running.scripts import script_spec
from shardcase.verify import command
from shardcase.verify.launches import Side

# Imported once, where `verify` has each rank import them, since a sweep makes hundreds of launches.
PRELOAD = {
    "with_deepspeed": ["shardcase_fixtures.deepspeed_preload"],
    "with_trainer": ["transformers.trainer", "transformers.models.llama.modeling_llama"],
    "with_accelerate": ["accelerate"],
    "with_lightning": ["lightning"],
}

REPORTS = json.loads((SCRIPTS.parent / "reports" / "manifest.json").read_bytes())


class Bench:
    def __init__(self, say=silent, device="cpu"):
        self._device = device
        self._own = Runner(Settings.checked(device, python=sys.executable), say)
        self._built = Runner(Settings.checked("cpu"), say)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._own.close()
        self._built.close()

    def verify(self, layout, runs=None, more="", *, steps=None, timeout=120):
        script = SCRIPTS / f"{layout.script}.py"
        side = Side(self._own, Spec("verify"))
        if layout.script in PACKAGES:
            spec = script_spec(script, PACKAGES[layout.script], None)
            side = Side(self._built, replace(spec, preload=tuple(PRELOAD[layout.script])))
        arguments = shlex.split(f"{layout.shared} {more}")
        if self._device != "cpu":
            arguments += ["--device", "cuda"]
        request = command.Request.checked(
            script,
            runs or [layout.run],
            reference=layout.reference,
            arguments=arguments,
            steps=steps,
            timeout=timeout,
            launcher="fork" if layout.script in PACKAGES else None,
        )
        return command.verify(request, {"reference": side, "run": side}).document.runs

    def report(self, entry):
        """The sound twin of a script in `reports/`, and then the faulty run."""
        layout = Layout(f"../reports/{entry['script'][:-3]}", entry["run"], "", entry["reference"])
        sound = " ; ".join(f"{leg} --fixed" for leg in entry["run"].split(" ; "))
        return self.verify(layout, [sound, entry["run"]])


def caught(fault, run):
    return run.verdict == "diverges" and run.first.step == fault.step


def located(fault, run):
    right = caught(fault, run) and run.first.kind == fault.kind
    return right and bool(re.fullmatch(fault.place or ".*", run.first.names[0]))


def explained(fault, run):
    factor = fault.factor is None or abs((run.first.factor or 0) / fault.factor - 1) < 0.02
    return factor and fault.says in " ".join(run.first.explanation)
