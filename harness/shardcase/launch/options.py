"""The choices and limits of a launch."""

from typing import Literal, get_args

Device = Literal["cpu", "cuda", "emulated"]
Backend = Literal["gloo", "nccl"]
DeviceChoice = Literal["auto", "cpu", "cuda", "emulated"]
Launcher = Literal["fork", "spawn", "torchrun"]

DEVICES: tuple[Device, ...] = get_args(Device)
BACKENDS: tuple[Backend, ...] = get_args(Backend)

# gloo connects every pair of ranks; 128 stays inside the usual limit of 1024 descriptors.
MAX_WORLD_SIZE = 128
