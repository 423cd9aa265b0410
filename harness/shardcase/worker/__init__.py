"""What runs inside an environment: the standard library and torch only, on Python 3.10+.

`boot` is the entry point. The `server` starts ranks through one of the `launchers`; each `rank`
joins the process group and runs `jobs`. All talk to the controller over a `channel`.
"""
