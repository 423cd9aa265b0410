"""`verify`: where an unmodified script first differs from its reference.

command.py       from a request to a stored verification
request.py       what the user asked for, checked
runs.py          the text of a run, such as `2: --stop 3 ; 4: --resume`
sides.py         the environments of the reference and of the runs
launches.py      starting the script under the tracer
starting.py      whether ranks are forked, and from what
hashes.py        whether forked ranks would hide a fault
references.py    the reference, and the twins that measure its noise
procedure.py     which launches a training run needs
attempts.py      one pass of a run: launching its legs, and comparing them
stages.py        which layer is which, in a pipeline that draws its own weights
replaying.py     the launches for a run that rightly reads other data
inference.py     which launches a run with no optimizer needs
saving.py        taking the files that a launch saved, and having them compared
evidence.py      the traces, gathered by step and by parameter
tolerance.py     how far a run may be from the reference
comparison.py    going through the steps, and calling each check
checks/          one file for each question that is asked of the evidence
findings.py      what a check may find: a divergence or a doubt
judge.py         the one function that names a verdict
summary.py       an attempt as it is stored

The ranks' side is in `shardcase.tracing`.
"""
