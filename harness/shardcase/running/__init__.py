"""One way to run anything, and one judge.

runner.py     a subject, run on ranks in its environment
imports.py    what a scenario imported last time, for the server to import first
judge.py      the verdict on what came of it
variants.py   a case's variant as a subject, and `run`
check.py      `check`: the triggers and controls on another stack
schedule.py   many tasks, side by side; slurm.py has them run as a job array
health.py     `doctor`
"""
