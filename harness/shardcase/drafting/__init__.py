"""`new`: a `scenario` from a script, a `signature` from a failure or a `log`, and their `files`."""
