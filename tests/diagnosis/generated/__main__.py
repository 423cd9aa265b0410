"""Generate logs with the real libraries and score them: python -m tests.diagnosis.generated"""

import argparse
import tempfile
from pathlib import Path

from . import samples
from .generation import generate
from .scoring import mark, summary

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, help="Generate from this seed. Without it, only score.")
parser.add_argument("--logs", type=Path, default=samples.COMMITTED, help="The file of logs.")
parser.add_argument("--keep", type=Path, help="A new folder in which to leave the checkpoints.")
parser.add_argument("--only", default="", help="Only the jobs whose names begin with this.")
options = parser.parse_args()
if options.seed is not None:
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch, "jobs")).resolve()
        root.mkdir()
        samples.write(generate(options.seed, root, options.only), options.logs)
print(summary(mark(samples.read(options.logs))))
