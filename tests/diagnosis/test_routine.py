"""Passing over routine lines must not change a diagnosis."""

import pytest

from shardcase.diagnosis.routine import Routine

from .logs import decoder, diagnosis, labelled, report, traceback, watchdog
from .test_decoding import wrapped

SHAPES = report(decoder(degree=4), decoder())
END = traceback("RuntimeError: Error(s) in loading state_dict for Model:", "train.py:<module>")


def training(lines):
    return "".join(f"[rank{n % 2}]: step {n} loss {1 / (n + 1)}\n" for n in range(lines))


# What is buried among routine lines, and how the log ends.
BURIED = {
    "a message": (SHAPES.partition("\n")[2], END),
    "a wrapped message": (wrapped(SHAPES.partition("\n")[2]), END),
    "a setting": ("tensor_parallel_size=2\n", SHAPES),
    "a rank that prints one routine line": (
        "[rank2]: step 1 loss 0.5\n",
        watchdog(0) + watchdog(1),
    ),
    "an error that is outlived": (traceback("OSError: Disk quota exceeded", "a.py:log"), ""),
    "an exit": ("exit code 0\n" + training(900) + "exit code 137\n", ""),
    "a fatal error": (labelled("[rank1]: ", traceback("KeyError: 1", "a.py:<module>")), ""),
}


@pytest.mark.parametrize("buried", BURIED)
def test_the_diagnosis_is_that_of_reading_every_line(monkeypatch, buried):
    monkeypatch.setattr("shardcase.diagnosis.decoding.BLOCK", 2**14)
    middle, end = BURIED[buried]
    log = training(2600) + middle + training(1500) + end
    quick = diagnosis(log)
    assert quick != diagnosis(training(2600) + training(1500) + end) or "outlived" in buried
    monkeypatch.setattr(Routine, "shortened", lambda self, piece: piece)
    assert quick == diagnosis(log)


def test_only_the_ends_of_a_routine_piece_are_kept():
    routine, piece = Routine(lambda lines, text: "alarm" in text), training(1000)
    assert routine.shortened(piece) == piece
    kept = routine.shortened(piece).splitlines()
    assert kept == piece.splitlines()[:32] + piece.splitlines()[-31:]
    assert routine.shortened(f"{piece}alarm\n{piece}") == f"{piece}alarm\n{piece}"
