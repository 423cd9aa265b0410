"""SwissArmyTransformer. It cuts a model evenly, and has one checkpoint file for each rank."""

from shardcase.preflight.framework import Framework


class Sat(Framework):
    name = "sat"
    package = "swissarmytransformer"
    by_name = True
