"""Taking the files that a launch saved out of its workspace, and having them compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shardcase._support.wording import some
from shardcase.tracing import storage
from shardcase.tracing.afterwards.answers import FileComparison, SavedFile, SavedFiles
from shardcase.verify.checks import files
from shardcase.verify.evidence import Reference, Trace
from shardcase.verify.findings import Finding
from shardcase.verify.launches import Launches, Role, Workspace
from shardcase.verify.tolerance import Tolerance


@dataclass(frozen=True)
class Saved:
    """Our copies of the files of tensors that the reference or a run left."""

    files: list[SavedFile] = field(default_factory=list)
    folder: Path | None = None

    def listing(self, launches: Launches) -> Path:
        path = launches.folder() / "saved.json"
        storage.write(path, SavedFiles([saved for saved in self.files if saved.copy]))
        return path


def collect(launches: Launches, role: Role, workspace: Workspace, legs: Sequence[Trace]) -> Saved:
    wrote = any((leg.folder / storage.WRITTEN).exists() for leg in legs)
    in_shared = (path for path in workspace.shared.iterdir() if not path.name.startswith("."))
    if not wrote and not any(in_shared):
        return Saved()
    folder = launches.folder()
    words = ["collect", folder, workspace.shared, *(leg.folder for leg in legs)]
    found = launches.ask(SavedFiles, words, role, workspace).files
    for saved in found:
        saved.name = workspace.outside(saved.name)
    return Saved(found, folder)


def compare(
    launches: Launches,
    reference: Reference,
    theirs: Saved,
    legs: Sequence[Trace],
    ours: Saved,
    tolerance: Tolerance,
    *,
    same_arguments: bool,
) -> tuple[list[Finding], list[str]]:
    """What is wrong with the run's files, and notes on those that were not compared.

    `same_arguments` says that the last leg was given what the reference was, and so must save too.
    """
    last, wanted = legs[-1], theirs.files
    if reference.stopped or last.stopped:
        # A script that we stopped may have been in the middle of a save.
        ours = Saved([saved for saved in ours.files if saved.copy and not files.damage(saved)])
        wanted = [saved for saved in wanted if saved.name in {own.name for own in ours.files}]
    elif found := files.damaged(wanted, ours.files, last):
        return [found], []
    notes, compared = [], None
    if any(saved.copy for saved in wanted):
        listings = Saved(wanted).listing(launches), ours.listing(launches)
        compared = launches.ask(FileComparison, ["saved-files", reference.folder, *listings])
    unreadable = files.unreadable([*wanted, *ours.files], compared)
    if unreadable:
        notes.append(f"{some(unreadable)}, which could not be read.")
    if compared is None or not compared.tensors:
        if names := [own.name for own in ours.files if own.name not in unreadable]:
            notes.append(f"{some(names)}, since the reference saved no model.")
        return [], notes
    final = [saved.name for saved in ours.files if saved.leg == len(legs) - 1]
    saves_a_model = any(name in compared.holding_models for name in final)
    names = list(dict.fromkeys(tensor.file for tensor in compared.tensors))
    rewritten = any(name in final for name in names)
    if not (saves_a_model or rewritten) and (not same_arguments or set(final) & set(unreadable)):
        return [], [
            *notes,
            f"the reference's {some(names)}, since the run saved no model at its end.",
        ]
    if compared.without_counterpart:
        notes.append(f"the reference's {some(compared.without_counterpart)}, which the run lacks.")
    if found := files.check(reference, last, ours.files, compared, tolerance):
        return [found], notes
    return [], notes
