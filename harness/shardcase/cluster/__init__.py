"""Slurm: each job of an `array` is one shardcase command, whose folder is merged when it ends."""
