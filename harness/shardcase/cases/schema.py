"""Where property folders of release 0.1.0 import `Phase` from."""

from shardcase.corpus.schema import Phase

__all__ = ["Phase"]
