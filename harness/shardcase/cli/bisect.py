import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from packaging.utils import InvalidName, canonicalize_name

from shardcase.bisection import probes
from shardcase.bisection.journal import Journal
from shardcase.bisection.search import Probe, search
from shardcase.bisection.span import ends, span
from shardcase.bisection.summary import summary
from shardcase.cases.loading import Case
from shardcase.cli import _shared as shared
from shardcase.environments import locks
from shardcase.environments.overrides import all_pinned, with_requirements
from shardcase.environments.releases import releases
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput, CouldNotRun
from shardcase.redaction import redacted
from shardcase.results.folder import public
from shardcase.runner import Runner
from shardcase.scripts.environment import script_spec
from shardcase.scripts.trial import Script
from shardcase.stage import Settings


def command(
    target: Annotated[str, typer.Argument(metavar="CASE|SCRIPT", show_default=False)],
    package: Annotated[str, typer.Option(metavar="NAME", help="Whose releases to search.")],
    between: Annotated[tuple[str, str], typer.Option(metavar="OLD NEW", help="The two ends.")],
    given: shared.With = None,
    as_of: shared.AsOf = None,
    ranks: shared.RankCount = None,
    timeout: shared.Timeout = shared.TIMEOUT,
    variant: shared.Trigger = None,
    repeat: Annotated[int, typer.Option(min=1, help="A pass takes this many runs.")] = 1,
    everything: Annotated[
        bool, typer.Option("--all-releases", help="Yanked releases and pre-releases too.")
    ] = False,
    device: shared.DeviceOption = "auto",
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Find, by running them, the release that broke or fixed a case or a script."""
    old, new = ends(between)
    try:
        name = canonicalize_name(package, validate=True)
    except InvalidName:
        raise BadInput(f"--package: {package!r} is not a package's name.") from None
    with Runner(Settings.checked(device), shared.say) as runner:
        if target.endswith(".py") or "/" in target or Path(target).is_file():
            if variant:
                raise BadInput("--variant is for a case, and a script has none.")
            spec = script_spec(Path(target), given or (), as_of)
            subject = probes.of_script(
                Script(Path(target), ranks, timeout, device), spec, shared.say
            )
        else:
            if ranks or as_of or timeout != shared.TIMEOUT:
                raise BadInput("--ranks, --timeout and --as-of are for a script, not a case.")
            case = shared.chosen_cases([target], folders)[0][0]
            variant = case.trigger(variant)
            spec = _case_spec(case, variant, name, given or [])
            subject = probes.of_case(case, variant, spec, runner)
        if name in map(name_of, all_pinned(given or (), spec)):
            raise BadInput(f"--with names {package}, whose release is what bisect varies.")
        versions, left_out = span(
            name, releases(name, spec.python), old, new, everything=everything
        )
        journal = Journal(subject, name, repeat, ranks, timeout, device)
        shared.say(f"Searching {len(versions)} releases of {name}")

        def ask(version: str) -> Probe:
            earlier = journal.probes.get(version)
            found = earlier or probes.probe(subject, name, version, repeat, shared.say)
            journal.add(found)
            why = f": {found.reason.splitlines()[0]}" if found.reason else ""
            resumed = " (before the interruption)" if earlier else ""
            shared.say(f"{name} {version} {found.outcome.replace('-', ' ')}{resumed}{why}")
            return found

        try:
            flip = search(versions, ask)
        except (KeyboardInterrupt, CouldNotRun):
            if journal.probes:
                shared.say("Finished probes are kept, and the same command resumes from them.")
            raise
        except BadInput:
            journal.discard()
            raise
    journal.discard()
    if as_json:
        shared.print_json(public(flip.model_dump(mode="json")))
    else:
        others = [line for line in spec.requirements + spec.preferred if name_of(line) != name]
        setting = ", ".join([f"Python {spec.python}", *(r for r in others if "==" in r)])
        setting += ", unless a release needed a pin moved"
        typed = shlex.join(["shardcase", *sys.argv[1:]])
        print(redacted(summary(flip, subject.name, name, setting, left_out, typed)))


def _case_spec(case: Case, variant: str, package: str, given: list[str]) -> Spec:
    spec = with_requirements(case.environments[case.environment_of(variant)], given)
    if package not in map(name_of, locks.pins(spec)):
        raise BadInput(
            f"--package: the environment of {case.id} has no {package}. "
            f"Its library is {case.file.library}."
        )
    return spec
