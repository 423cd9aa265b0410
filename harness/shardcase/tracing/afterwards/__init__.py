"""Comparisons that are made once the launches are over. They take torch, so a rank makes them.

answers.py       what they return, which the controller reads without torch
__main__.py      the command that the controller launches
calls.py         the modules' calls in one step of a trace
rows.py          finding one side's rows among the other's
data.py          whether the two sides read the same data
outputs.py       which modules return other values
predictions.py   whether a model that is not trained returns the same, pass by pass
collecting.py    copying what a launch saved out of its view of the files
checkpoints.py   reading the tensors of a saved file, and running none of its code
saved_files.py   whether a run's files hold the model that the reference's hold
"""
