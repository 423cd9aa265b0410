"""`SCRIPT RUN ARGUMENTS`: the two launches that `verify` makes, with the tracer left out."""

import shlex
import sys
from pathlib import Path
from unittest.mock import patch

from shardcase.environments.installer import silent
from shardcase.tracing.trace import Options
from shardcase.verify import command, launches

script, run, shared = sys.argv[1:]
request = command.Request.checked(Path(script), [run], arguments=shlex.split(shared))
with (
    command.sides_for(Path(script), sys.executable, (), (), "cpu", silent) as sides,
    launches.Launches(request, sides, None) as made,
    patch.object(launches, "asdict", return_value=None),  # a rank with no options traces nothing
):
    for role, leg in (("reference", request.reference.legs[0]), ("run", request.runs[0].legs[0])):
        with made.workspace() as files:
            made.trace(role, leg, files, Options(), doing=role)
