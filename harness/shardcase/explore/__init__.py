"""Properties: a search through the configurations around a case, on real ranks.

    schema.py, sizes.py   what a property's space.py imports
    examples.py           one configuration's outcome, and outcomes grouped by cause
    search.py             Hypothesis: drawing and shrinking
    steering.py           which of the drawn configurations runs next, and the pairs that are left
    sweep.py              every cell of a property's table, in place of a search
    command.py            `explore`, and a finding written out as a case

Nothing here names a property or a library.
"""
