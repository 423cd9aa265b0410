import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from shardcase._support import paths

from . import host

HERE = Path(__file__).parent


class Machine:
    """A user's folders on one kind of host, and the command line as they would run it there."""

    def __init__(self, top, cache, kind="overlay", user="same"):
        self.top, self.kind, self.user = top, kind, user
        self.protection = kind.split()[0]
        self.project, self.home, self.elsewhere = (
            top / "user" / name for name in ["project", "home", "elsewhere"]
        )
        self.scratch = top / "tmp"
        self.scratch.mkdir(parents=True)
        for folder in (self.project, self.home, self.elsewhere):
            self._fill(folder)
        self.variables = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        self.variables |= {"HOME": str(self.home), "TMPDIR": str(self.scratch)}
        self.variables |= {"SHARDCASE_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
        self.variables.pop("PWD", None)

    def _fill(self, folder):
        (folder / "sub" / "deep").mkdir(parents=True)
        (folder / "crowd").mkdir()
        for name in ["a.txt", "sub/b.txt", "sub/deep/c.txt", *(f"crowd/{n}" for n in range(510))]:
            (folder / name).write_text(f"the only copy of {name}")
        (folder / "big.bin").write_bytes(bytes(2 << 20))
        (folder / "near-link").symlink_to("sub/b.txt")
        (folder / "far-link").symlink_to(self.elsewhere)

    def write(self, code, name="script.py"):
        (self.project / name).write_text(textwrap.dedent(code))
        return name

    def hand_over(self):
        """Call it after the last file is made, and before the first hash."""
        if self.user == "nobody":
            subprocess.run(["chown", "-hR", f"{host.NOBODY}:{host.NOBODY}", self.top], check=True)

    def hash(self):
        """Of every name, owner, mode, time, link and content."""
        facts = []
        for folder, folders, files in os.walk(self.top / "user"):
            for path in sorted(Path(folder, name) for name in folders + files):
                stat = path.lstat()
                content = path.read_bytes() if path.is_file() else b""
                facts.append(
                    (
                        str(path),
                        stat.st_mode,
                        stat.st_uid,
                        stat.st_mtime_ns,
                        stat.st_nlink,
                        hashlib.sha256(content).hexdigest(),
                    )
                )
        return hashlib.sha256(repr(sorted(facts)).encode()).hexdigest()

    def start(self, *arguments, python=(), **variables):
        command = [sys.executable, HERE / "host.py", self.kind, self.user, sys.executable]
        command += python or ["-m", "shardcase"]
        return subprocess.Popen(
            [*command, *map(str, arguments)],
            cwd=self.project,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **options):
        """Whatever it does, the user's files must be as they were, and our scratch space gone."""
        self.hand_over()
        before = self.hash()
        with self.start(*arguments, **options) as process:
            out, err = process.communicate()
        assert self.hash() == before, out + err
        assert not list(self.scratch.glob("shardcase-*"))
        done = subprocess.CompletedProcess(arguments, process.returncode, out, err)
        done.json = json.loads(out) if "--json" in arguments and out else None
        return done

    def launch(self, *launches, **variables):
        """Each is a script with its arguments, or NEW for a new view. Returns what each came to."""
        done = self.run(json.dumps(launches), python=[HERE / "driver.py"], **variables)
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout)
        if answer["protection"] != self.protection:
            pytest.skip(f"this host allows no {self.kind}: {answer['why_not_stronger']}")
        return answer["launches"]


@pytest.fixture(scope="session")
def cache():
    """Not under pytest's own folder, which another user cannot enter."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def machine(cache):
    if sys.platform != "linux":
        pytest.skip("the kinds of host are made with Linux's seccomp")
    top = Path(tempfile.mkdtemp()).resolve()
    top.chmod(0o755)

    def make(kind="overlay", user="same"):
        if user == "nobody" and os.geteuid() != 0:
            pytest.skip("the other tests are already run by a user who is not root")
        own_cache = cache if user == "nobody" else paths.cache()  # whose bytecode is warm
        return Machine(Path(tempfile.mkdtemp(dir=top)), own_cache, kind, user)

    yield make
    subprocess.run(["chmod", "-R", "u+rwX", top], check=True)
    shutil.rmtree(top)
