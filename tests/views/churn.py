"""`churn.py SEED COUNT ROOT...` changes files at random below the roots, in every way it can.

Each change is made by a child, so that one which is stopped leaves the others to be tried. At the
end it prints what it sees below each root.
"""

import contextlib
import ctypes
import json
import mmap
import os
import random
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

NAMES = ["a.txt", "big.bin", "new", "sub", "sub/b.txt", "sub/deep", "sub/deep/c.txt", "sub/new"]
NAMES += ["near-link", "far-link", "far-link/a.txt", "far-link/new", "sub/../a.txt", "crowd/7"]


def write_from_c(path, _):
    libc = ctypes.CDLL(None)
    descriptor = libc.open(os.fsencode(path), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    libc.write(descriptor, b"from C", 6)


def write_to_memory(path, _):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:1] = b"m"


def append(path, _):
    with open(path, "a") as file:
        file.write("more")


def remove_tree(path, _):
    # A mirror shows a crowded folder as a link, which `rmtree` would refuse.
    if not path.endswith("crowd"):
        shutil.rmtree(path)


def link_file(path, other):
    if os.path.isfile(path) and not path.endswith("-link"):
        os.link(path, other)
        os.unlink(path)


CHANGES = [
    lambda path, _: Path(path).write_text("overwritten"),
    append,
    write_to_memory,
    lambda path, _: os.truncate(path, 2),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.unlink(path),
    lambda path, _: os.rmdir(path),
    remove_tree,
    os.replace,
    os.rename,
    link_file,
    lambda path, other: os.symlink(os.path.abspath(path), other),
    lambda path, _: os.chmod(path, 0o750),
    lambda path, _: os.utime(path, (1, 1)),
    lambda path, _: subprocess.run(
        [sys.executable, "-c", "import sys; open(sys.argv[1], 'a').write('child')", path]
    ),
    lambda path, _: subprocess.run(["sh", "-c", 'echo shell >> "$0"', path]),
    lambda path, other: subprocess.run(["cp", path, other]),
    write_from_c,
]


def seen(root):
    files = {}
    for name in NAMES:
        path = Path(root, name)
        with contextlib.suppress(OSError):
            files[name] = (
                sorted(os.listdir(path)) if path.is_dir() else zlib.crc32(path.read_bytes())
            )
    return files


def main(seed, count, *roots):
    chance = random.Random(int(seed))
    changes = CHANGES[: int(os.environ.get("CHANGES", len(CHANGES)))]
    roots = [os.path.expanduser(root.removeprefix("fixed:")) for root in roots]
    for _ in range(int(count)):
        change, root = chance.choice(changes), chance.choice(roots)
        other_root = chance.choice([root, root, root, *roots])
        paths = [os.path.join(each, chance.choice(NAMES)) for each in (root, other_root)]
        if not (child := os.fork()):
            os.close(2)
            try:
                change(*paths)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    print("SEEN", json.dumps([seen(root) for root in roots]))


main(*sys.argv[1:])
