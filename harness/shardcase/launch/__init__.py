"""The controller's side of a launch.

A `Session` owns one server process in one interpreter. It opens a `Group` of ranks where
`placement` says, gives it jobs, and gets an `Outcome` back, in which `blame` has named the cause.
"""
