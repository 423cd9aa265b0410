"""Launches plain scripts in views, with no torch and no command line, which makes it quick."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from shardcase._support import ownership, paths
from shardcase.launch.pool import Pool, Shape
from shardcase.launch.session import Session
from shardcase.launch.views import Views
from shardcase.worker.plan import LaunchPlan, Program


def launch(pool, view, script, arguments):
    script, bytecode = Path(script).absolute(), paths.cache() / "bytecode"
    with ownership.scratch(pool.session.folder) as folder:
        entered = view.for_launch([script], arguments, [pool.session.folder, bytecode])
        program = Program("file", view.inside(str(script)))
        arguments = list(map(view.argument, arguments))
        cwd = view.inside(str(Path.cwd()))
        plan = LaunchPlan(program, arguments, "alone", cwd, str(folder), entered)
        job = {"kind": "script", "variables": {}}
        outcome = pool.run(job, Shape(1, alone=True), timeout=300, seed=0, plan=plan)
    outcome = view.with_real_paths(outcome)
    failure = outcome.failure and f"{outcome.failure.headline}\n{outcome.failure.traceback}"
    return {"log": outcome.logs[0], "failure": failure, "refusal": view.refusal(outcome.failure)}


def main():
    variables = {**os.environ, "PYTHONPYCACHEPREFIX": str(paths.cache() / "bytecode")}
    del variables["PYTHONDONTWRITEBYTECODE"]
    launches = []
    with Session(sys.executable, variables, launcher="spawn") as session, Views() as views:
        pool, view = Pool(session), views.new()
        for words in json.loads(sys.argv[1]):
            if words == "NEW":
                view.close()
                view = views.new()
            else:
                launches.append(launch(pool, view, words[0], words[1:]))
        view.close()
    print(json.dumps({**asdict(views.host), "launches": launches}))


main()
