"""All rendering of results: for the `terminal`, as `junit` XML, and as a `report` or `comparison`.

It also generates the `docs` that are made from data. It starts no rank and decides no verdict.
"""
