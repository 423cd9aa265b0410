"""From the log of a failed job to its first failure and ranked findings, without torch.

sources.py      a file, standard input, or a folder with a log for each rank
decoding.py     bytes to plain lines and their writers, however the log was pasted
routine.py      passes over the lines of training's progress
job.py          what became of each process, from:
  tracebacks.py   the errors that they raised
  launchers.py    the launchers' reports of ranks and exits
  collectives.py  who waited in which collective
failure.py      which of those came first
wording.py      templates for a library's messages
signs.py        patterns for the error that ended the job
log.py          the bounded set of facts that one pass over a log keeps
mismatches.py   the wordings of "these shapes differ"
roles.py        what a tensor is for, from its name
shapes.py       what changed between the checkpoint and the model
sharding.py     whether a tensor-parallel degree accounts for it
partitions.py   the same question for ZeRO's flat partitions
rules/          one module per kind of finding
corpus.py       the cases that a log matches or relates to
engine.py       runs the rules and ranks their findings
checkpoints/    `inspect`
"""
