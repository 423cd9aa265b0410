"""The questions that are asked of the evidence. A check starts no rank, and names no verdict.

These take one step and the tolerance, and yield divergences and doubts:

weights.py      whether the run has the reference's weights
tensors.py      the same for any probe that has no check of its own, such as buffers
settings.py     the optimizer's settings, training mode and dropout rates
gradients.py    whether its gradients are the reference's
updates.py      whether its optimizer made the same of them

These are asked once, where the procedure needs them:

initial.py      whether other initial weights are only another random draw
randomness.py   whether a difference comes from dropout or from other random numbers
data.py         whether a run that reads other data does so rightly
forward.py      where in the data or the forward pass a difference begins
evaluation.py   whether the model that the script evaluates in the end returns the same
files.py        whether the saved files hold the reference's model
"""
