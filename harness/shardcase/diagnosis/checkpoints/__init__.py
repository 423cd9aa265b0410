"""Checkpoints described from their metadata alone, without torch.

folders.py           from the path that a user gives to a description
steps.py             which of a folder's steps a resumed run would load
nodes.py             one node's copy of a checkpoint
description.py       what is reported
formats/             one module per format
hub_folder.py        the layout that safetensors and .bin models share
lone_files.py        weights in a file that belongs to no layout
model_config.py      config.json against the weights
model_shards.py      what the `mp_rank_*` shards of SAT, DeepSpeed and Megatron share
deepspeed_layers.py  the files of a pipeline's layers, and of experts
training_state.py    what Trainer and accelerate keep beside the weights
tensors.py           names, shapes and dtypes, and what they say about a model
torch_file.py        one file written by torch.save
safetensors_file.py  one safetensors file
pickles.py           a pickle as inert data
metadata.py          the limits on what is read, and small JSON files
"""
