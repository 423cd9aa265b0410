"""A run as JUnit XML: a suite for each case, and a test for each variant."""

from collections.abc import Iterable
from itertools import groupby
from xml.etree import ElementTree

from shardcase.launch.devices import EMULATED_NOTE
from shardcase.reporting.verification import lines as lines_of
from shardcase.results.schema import Result, Run
from shardcase.results.verification import Verification
from shardcase.worker.text import clipped, printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(run: Run) -> str:
    root = ElementTree.Element("testsuites", name="shardcase")
    for case, results in groupby(run.results, key=lambda result: result.case):
        suite = ElementTree.SubElement(root, "testsuite", name=case)
        for result in results:
            _add_result(suite, result)
    return _written(root, bool(run.finished), any(r.ran for r in run.results), run.missing)


def verification_junit(verification: Verification) -> str:
    root = ElementTree.Element("testsuites", name="shardcase")
    script = printable(verification.script)
    suite = ElementTree.SubElement(root, "testsuite", name=script)
    for run in verification.runs:
        test = ElementTree.SubElement(
            suite, "testcase", classname=script, name=printable(run.run), time=str(run.seconds)
        )
        _add_device(test, run.device)
        if run.verdict != "equal":
            lines = [printable(line) for line in lines_of(run)]
            tag = "error" if run.verdict == "could-not-tell" else "failure"
            ElementTree.SubElement(test, tag, message=lines[0]).text = "\n".join(lines)
    return _written(root, bool(verification.finished), bool(verification.runs))


def _written(
    root: ElementTree.Element, finished: bool, ran: bool, missing: Iterable[str] = ()
) -> str:
    # A viewer sees only this file, and must not show green for a run that proved nothing.
    absent = dict.fromkeys(missing, "it has no result")
    if not finished:
        absent["run"] = "the run did not finish"
    elif not ran:
        absent["run"] = "nothing ran"
    if absent:
        suite = ElementTree.SubElement(root, "testsuite", name="shardcase")
    for name, problem in absent.items():
        test = ElementTree.SubElement(
            suite, "testcase", classname="shardcase", name=printable(name)
        )
        ElementTree.SubElement(test, "error", message=problem).text = problem
    for element in [root, *root]:
        tests = list(element.iter("testcase"))
        element.set("tests", str(len(tests)))
        element.set("time", f"{sum(float(test.get('time', 0)) for test in tests):.3f}")
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add_device(test: ElementTree.Element, device: str | None) -> None:
    """A pass on the emulated GPU must not look like one on a real GPU."""
    if device == "emulated":
        ElementTree.SubElement(test, "system-out").text = EMULATED_NOTE


def _add_result(suite: ElementTree.Element, result: Result) -> None:
    test = ElementTree.SubElement(
        suite, "testcase", classname=result.case, name=result.variant, time=str(result.seconds)
    )
    _add_device(test, result.device)
    if result.as_expected:
        return
    tag = {"skipped": "skipped", "environment-error": "error"}.get(result.verdict, "failure")
    lines = [f"{result.verdict}: {result.reason}"]
    if error := result.error:
        lines += ["", *map(str, error.frames), f"{error.type}: {clipped(error.message, 8000)}"]
    # GitLab shows an element's text, and Jenkins its message.
    outcome = ElementTree.SubElement(test, tag, message=printable(lines[0]))
    outcome.text = printable("\n".join(lines))
