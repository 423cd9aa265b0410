"""Save a transposed kernel from numpy, as a converter does, and read it back."""

import numpy
from safetensors.numpy import load_file, save_file

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, transposed: bool = True, copied: bool = False) -> None:
    weight = weights.drawn("kernel", (8, 16)).numpy()
    if transposed:
        weight = weight.T
    if copied:
        weight = numpy.ascontiguousarray(weight)

    save_file({"weight": weight}, "model.safetensors")

    loaded = load_file("model.safetensors")["weight"]
    assert_matches(loaded, weight, name="loaded weight", exact=True)
