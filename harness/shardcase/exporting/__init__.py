"""`export`: a `reproducer` made by `inlining` each `source` that it uses, and its `issue`."""
