"""`bisect`: the `span` of releases, a `search` of it by `probes`, a `journal` and a `summary`."""
