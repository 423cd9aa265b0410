"""`preflight`: whether a launch will work and train correctly, from its files alone.

It answers in three ways, from the cheapest to the dearest: by our own rules, by asking the
installed libraries at the real size, and by training a miniature against a reference.

command.py     from a launch to a stored answer
framework.py   what preflight asks of a framework
frameworks/    all that is particular to DeepSpeed, FSDP, Megatron and the others

What a launch is:
files.py       a configuration file, read as its library reads it
model.py       the sizes in a config.json, and the count of its parameters
launch.py      the files and the options as one description
reading.py     from the command's options to that description

The rules that frameworks share:
findings.py    what a rule can find
arithmetic.py  what has to divide
resuming.py    a checkpoint, or a planned resume, against the launch
memory.py      the estimate for one rank
release.py     an installed library's source
known.py       the cases and findings whose conditions the launch meets
architecture.py the model's row in the stored table of architectures

What runs on the libraries:
environment.py which interpreter has them
scripts.py     a standalone script, from a template and a framework's functions
asking.py      the libraries' own answer to the files, at the real size
shrinking.py   the same architecture made tiny
miniature.py   the launch made tiny, and what that leaves out
trial.py       the miniature under `verify`, and the search for the option at fault
"""
