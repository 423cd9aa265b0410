"""The installed libraries' own answer to the user's files, at the real size.

Our rules are copies of theirs, and drift with every release. So where a library can be asked, its
answer decides, and a rule of ours only explains it.
"""

import json
import re
from dataclasses import dataclass

from shardcase._support import ownership
from shardcase._support.files import write_atomically
from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.preflight import scripts
from shardcase.preflight.launch import Launch
from shardcase.preflight.model import Parameters
from shardcase.preflight.scripts import Question
from shardcase.results.preflight import Asked
from shardcase.running.judge import Subject
from shardcase.running.runner import Runner
from shardcase.worker.places import FIXTURES

_TEMPLATE = FIXTURES / "real_size.py"
_ANSWER = re.compile(r"^shardcase-answer: (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Reply:
    asked: Asked
    parameters: Parameters | None = None
    """Counted on the model, if it could be built."""


def ask(launch: Launch, question: Question, runner: Runner, spec: Spec, timeout: float) -> Reply:
    settings = {
        "world_size": launch.world_size,
        "node_ranks": launch.node_ranks,
        "model": launch.model.file.data,
        "remote_code": launch.remote_code,
        "freeze": list(launch.options.freeze),
        "libraries": list(question.libraries),
        **question.settings,
    }
    call = f"main(SETTINGS, {question.functions[0].__name__})"
    with ownership.scratch() as folder:
        script = folder / "real_size.py"
        write_atomically(script, scripts.assembled(_TEMPLATE, settings, question.functions, call))
        trial = runner.run(Subject(spec, script, [Phase()], timeout, "lone script", proofs=()))
    printed = "".join(log for outcome in trial.outcomes for log in outcome.logs)
    found = _ANSWER.search(printed)
    if not found:
        return Reply(Asked(verdict="unanswered", libraries=[], message=trial.reason))
    answer = json.loads(found[1])
    asked = Asked(verdict="accepted", libraries=list(question.libraries))
    if "refusal" in answer:
        asked = Asked(
            verdict="refused", libraries=[answer["refused_by"]], message=answer["refusal"]
        )
    elif answer["doubt"]:
        asked = Asked(verdict="unanswered", libraries=[], message=answer["doubt"])
    if answer["parameters"]:
        return Reply(asked, Parameters(**answer["parameters"]))
    return Reply(asked)
