"""`preflight`: whether a launch will work and train correctly, from its files alone.

command.py     from a launch to a stored answer, and the option at fault when the miniature parts
files.py       a configuration file, read as its library reads it
model.py       the sizes in a config.json, and the same architecture made tiny
launch.py      the files and the options as one launch
arithmetic.py  what has to divide, at the real size
resuming.py    a checkpoint, or a planned resume, against the launch
release.py     the keys that the installed release accepts, from its source
memory.py      the estimate for one rank
known.py       the cases and findings whose conditions the launch meets
miniature.py   the launch made tiny, as a script for `verify`, and what that leaves out
"""
