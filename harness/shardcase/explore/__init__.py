"""Properties: a search through the configurations around a case, on real ranks.

    schema.py       the property.toml format
    loading.py      finding and reading property folders
    sizes.py        the fields and labels that several properties share
    trial.py        one configuration, played and judged
    findings.py     trials, grouped by cause
    search.py       Hypothesis: generating and shrinking
    records.py      the explore.json format
    terminal.py     those records for a person
    conversion.py   a finding, written out as a case folder

Nothing here names a property or a library.
"""
