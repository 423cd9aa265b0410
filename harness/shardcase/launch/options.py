"""The choices and limits of a launch."""

from typing import Literal, get_args

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
Launcher = Literal["fork", "spawn", "torchrun"]

DEVICES: tuple[Device, ...] = get_args(Device)

# gloo connects every pair of ranks; 128 stays inside the usual limit of 1024 descriptors.
MAX_WORLD_SIZE = 128
