"""Patches of torch that turn its own calls into moments, and tell a listener of each.

modules.py       a module is called, and uses its weights
optimizers.py    an optimizer steps, gradients are clipped, or a state is loaded
randomness.py    dropout, and the draws that initialise a weight
files.py         a file is written
quantisation.py  the format of a model's matrices, and rounding them as it does
names.py         what modules and weights are called, whatever they are wrapped in
"""
