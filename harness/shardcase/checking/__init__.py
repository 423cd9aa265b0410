"""`check`: what to run on a stack (`plan`), what that says of it (`status`), and the summary."""
