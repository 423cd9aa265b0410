"""Text from a log or a checkpoint, printed so that a terminal cannot act on it."""

import sys
import textwrap


def show(text: str, *, lead: str = "", wrap: bool = True) -> None:
    """Print a wrapped paragraph that hangs from `lead`."""
    inert = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    wrapped = textwrap.fill(
        inert,
        width=100 if wrap else sys.maxsize,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(wrapped.encode(encoding, "backslashreplace").decode(encoding))
