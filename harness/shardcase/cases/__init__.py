"""Holds only `schema`, a path that stored property folders import. The real one is `corpus`."""
