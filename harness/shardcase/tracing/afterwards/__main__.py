"""`ANSWER COMMAND ARGUMENT...`: make one comparison, and write what it returns to `ANSWER`."""

import sys
from pathlib import Path

from shardcase.tracing import storage
from shardcase.tracing.afterwards import collecting, outputs, predictions, saved_files


def answer(command: str, *words: str) -> object:
    match command, words:
        case "outputs", (reference, run, step, run_step):
            return outputs.compare(reference, run, int(step), int(run_step))
        case "predictions", (reference, run):
            return predictions.compare(reference, run)
        case "evaluations", (reference, run):
            return predictions.compare_evaluations(reference, run)
        case "collect", (destination, shared, *traces):
            return collecting.collect(Path(destination), Path(shared), list(map(Path, traces)))
        case "saved-files", (reference, theirs, ours):
            return saved_files.compare(reference, Path(theirs), Path(ours))
    raise ValueError(f"There is no comparison {command} {words}.")


if __name__ == "__main__":
    storage.write(Path(sys.argv[1]), answer(*sys.argv[2:]))
