"""A finished search, as Markdown for an issue."""

from collections.abc import Sequence

from packaging.version import Version

from shardcase.bisection.search import Flip, Probe


def summary(
    flip: Flip, subject: str, package: str, setting: str, left_out: Sequence[str], command: str
) -> str:
    before, after = Version(flip.before), Version(flip.after)
    was, became = ("fails", "passes") if flip.change == "fixed" else ("passes", "fails")
    where = f"between {package} {before} and" if flip.skipped else f"in {package}"
    notes = [
        f"**{flip.change.capitalize()} {where} {after}.** "
        f"`{subject}` {was} on {before} and {became} on {after}."
    ]
    if flip.skipped:
        notes.append(
            f"The answer is wider than one release: {', '.join(flip.skipped)} could not be judged."
        )
    if ignored := [version for version in left_out if before < Version(version) < after]:
        notes.append(f"Yanked or pre-releases in between, not tried: {', '.join(ignored)}.")
    ordered = sorted(flip.probes, key=lambda probe: Version(probe.version))
    kinds = {(p.reason or "").partition(":")[0] for p in ordered if p.outcome == "failed"}
    if len(kinds) > 1:
        notes.append("The failures are not all alike, so they may have more than one cause.")
    rows = [f"| {package} | outcome | detail |", "|---|---|---|", *map(_row, ordered)]
    ending = f"{setting}. Found in {len(ordered)} probes by:\n\n```sh\n{command}\n```"
    return "\n\n".join([*notes, "\n".join(rows), ending])


def _row(probe: Probe) -> str:
    detail = (probe.reason or "").partition("\n")[0][:200].replace("|", "\\|").replace("`", "'")
    return f"| {probe.version} | {probe.outcome.replace('-', ' ')} | {detail and f'`{detail}`'} |"
