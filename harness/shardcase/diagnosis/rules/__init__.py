"""One module per kind of finding, named after it.

A module exposes `examine(evidence)`, which yields claims, of which the weightiest is shown, and
`ORDER`, lowest first among findings of equal weight. It may also expose:

- `WORDINGS`, the messages that it needs kept from anywhere in the log. A rule that reads only the
  failure's own error needs none, and lists its `Sign`s instead.
- `OF_THE_SYSTEM = True`, for a cause that NCCL, the kernel or a scheduler may report outside the
  failure's own traceback.
"""
