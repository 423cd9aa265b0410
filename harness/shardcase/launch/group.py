"""A set of live ranks in one process group, and the supervision of each job they run."""

import contextlib
import copy
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from shardcase._support import ownership
from shardcase.errors import CouldNotRun
from shardcase.launch import blame
from shardcase.launch.blame import RankState
from shardcase.launch.options import Launcher
from shardcase.launch.outcome import Failure, Outcome
from shardcase.launch.placement import Placement
from shardcase.launch.session import Session
from shardcase.worker.channel import Channel, Message
from shardcase.worker.places import BOOT
from shardcase.worker.plan import LaunchPlan
from shardcase.worker.rank import STACK_SIGNAL
from shardcase.worker.text import clipped, read_clipped

Echo = Callable[[str], object]
LOG_LIMIT = 200_000
_START_SECONDS = 600
"""For imports, which a cold bytecode cache or a network disk makes slow. A job's is extra."""
_COMPILE_SECONDS = 1800
"""For building one extension, during which the job's own deadline stands still."""
_ANSWER_SECONDS = 1
_WATCH_SECONDS = 1
_IDLE_SHARE = 0.08
"""Of a core. A rank that waits, or polls with sleeps, uses less."""
_CAUSE_SECONDS = 5
_EXIT_SECONDS = 30


def rank_seeds(seed: int, world_size: int) -> list[int]:
    """Distinct 32-bit seeds, unrelated to those of the next `seed`."""
    first = int.from_bytes(hashlib.blake2s(str(seed).encode(), digest_size=4).digest(), "big")
    return [(first + rank) % 2**32 for rank in range(world_size)]


class Group:
    def __init__(
        self,
        session: Session,
        placement: Placement,
        *,
        launcher: Launcher | None = None,
        check_collectives: bool = False,
        connect: bool = False,
        plan: LaunchPlan | None = None,
    ) -> None:
        """With `connect`, the ranks make their first collective before they get a job.

        With a `plan`, they make no group: their job is a user's program, which makes its own.
        """
        self._placement = placement
        self._notes: list[Message] = []
        self._session, self._number = session, next(session.numbers)
        self._states = [RankState(rank) for rank in range(len(placement.slots))]
        self._channels: dict[int, Channel] = {}
        self._dead: list[RankState] = []
        self._jobs: list[Message] = []
        self._launcher: Launcher = launcher or session.launcher
        self._why_not_fork: str | None = None
        self._trouble: str | None = None
        self._gone = self._stopped = False
        self._began = self._seconds_left = 0.0
        self._forward: Callable[[], object] = lambda: None
        self._folder = f"{session.folder}/{self._number}"
        os.mkdir(self._folder)
        session.groups[self._number] = self
        configs = [
            {
                "address": session.address,
                "group": self._number,
                "rank": rank,
                "world_size": len(placement.slots),
                "backend": placement.backend,
                "device": slot.device,
                "variables": slot.variables,
                "preload": session.preload,
                "check_collectives": check_collectives,
                "connect": connect,
                "plan": asdict(plan) if plan else None,
                "files": f"{self._folder}/{rank}",
            }
            for rank, slot in enumerate(placement.slots)
        ]
        session.start(self._number, configs, self._launcher)

    @property
    def usable(self) -> bool:
        """Whether every rank is still there, and in the process group, for another job."""
        while self._session.alive and self._session.pump(0):
            pass
        left = any(state.report and state.report.get("left_group") for state in self._states)
        return self._session.alive and not (self._stopped or self._dead or self._trouble or left)

    def run(self, job: Message, *, timeout: float, seed: int, echo: Echo | None = None) -> Outcome:
        """Run a job on every rank. After a failure the group is stopped.

        `echo` gets rank 0's output as it comes.
        """
        self._began, self._notes = time.monotonic(), []
        seeds = rank_seeds(seed, len(self._states))
        self._jobs = [{**job, "op": "job", "seed": rank_seed} for rank_seed in seeds]
        try:
            for state in self._states:
                state.report = state.answer = None
            self._hand_out_jobs()
            with self._following(echo):
                failure = self._supervise(timeout)
            logs = [self._take_log(state.rank) for state in self._states]
        except BaseException:
            self.stop(wait=False)
            raise
        reports = [state.report for state in self._states if state.report]
        self._session.learn(name for report in reports for name in report.get("imported", ()))
        if failure:
            self.stop()
        seconds = time.monotonic() - self._began
        return Outcome(
            failure,
            [] if failure else reports,
            logs,
            seeds,
            self._launcher,
            self._why_not_fork,
            seconds,
            self._placement,
            self._notes,
        )

    def stop(self, *, wait: bool = True) -> None:
        if not self._session.alive:
            return
        if not self._stopped:
            self._stopped = True
            self._session.tell(op="stop", group=self._number)
        if wait:
            self._session.wait(lambda: self._gone, _EXIT_SECONDS)

    def hear(self, message: Message, channel: Channel) -> None:
        event = message["event"]
        if event == "starting":
            self._launcher, self._why_not_fork = message["via"], message["unsafe"]
            self._began = time.monotonic()  # the server's own imports are no part of a launch
        elif event == "unable":
            self._trouble = clipped(message["why"], 4000)
        elif event == "gone":
            self._gone = True
            del self._session.groups[self._number]
            ownership.remove(Path(self._folder))
        elif message["rank"] is None:
            log = read_clipped(f"{self._folder}/0.log", 4000)
            self._trouble = f"{self._launcher} exited with status {message['code']}.\n{log}"
        else:
            self._hear_rank(self._states[message["rank"]], message, channel)

    def _hear_rank(self, state: RankState, message: Message, channel: Channel) -> None:
        match message["event"]:
            case "hello":
                state.pid, self._channels[state.rank] = message["pid"], channel
            case "up":
                state.up = True
                self._hand_out_jobs()
            case "alive":
                state.answer = message
            case "compiling":
                state.compiling = message["busy"]
            case "note":
                self._notes.append(message)
            case "exit":
                state.exit_code = message["code"]
                if message["code"] == 0 and self._jobs and self._jobs[0]["kind"] == "script":
                    state.report = {"event": "returned"}
                else:
                    self._dead.append(state)
            case _:
                state.report = message

    def _hand_out_jobs(self) -> None:
        """Only once every rank is up.

        gloo lets a rank go on while a peer is still connecting. If its job then left the group or
        died, that peer would fail to start, with "Connection closed by peer".
        """
        if all(state.up for state in self._states):
            for rank, job in enumerate(self._jobs):
                self._send(rank, job)

    def _send(self, rank: int, message: Message) -> None:
        with contextlib.suppress(OSError):  # its exit is reported, or the deadline passes
            self._channels[rank].send(**message)

    @contextlib.contextmanager
    def _following(self, echo: Echo | None) -> Iterator[None]:
        if echo:
            with open(f"{self._folder}/0.log", "a+", encoding="utf-8", errors="replace") as log:
                log.seek(0)
                # Bounded, or a script that floods its output would outrun the deadline.
                self._forward = lambda: echo(log.read(2**26))
                yield
                self._forward()
        else:
            yield

    def _failed(self) -> bool:
        return self._trouble is not None or any(s.raised or s.died for s in self._states)

    def _supervise(self, timeout: float) -> Failure | None:
        states, self._seconds_left = self._states, timeout
        if not self._session.wait(
            lambda: self._failed() or all(s.up for s in states), _START_SECONDS
        ):
            timeout = _START_SECONDS
        elif self._all_return() and (self._jobs[0]["kind"] != "script" or self._all_exit()):
            return None
        if self._trouble:
            raise CouldNotRun(f"The ranks could not be started: {self._trouble}".strip())
        if not self._failed():
            self._ask((s for s in states if s.pid), collective=True)
        if self._failed():
            return self._find_cause()
        stuck = self._stacks()
        self._watch([state for state in stuck if not state.report])
        return blame.hang(stuck, timeout)

    def _watch(self, stuck: list[RankState]) -> None:
        """Tell ranks that are slow from ranks that wait. `stuck` are copies from the deadline."""
        now = [self._states[state.rank] for state in stuck]
        self._session.wait(lambda: any(state.report for state in now), _WATCH_SECONDS)
        self._ask((state for state in now if state.answer), collective=True)
        for then, state in zip(stuck, now, strict=True):
            then.working = bool(state.report)
            if then.answer and state.answer:
                # A rank that waits for a real GPU spins.
                on_cpu = self._placement.device != "cuda"
                used = state.answer["cpu"] - then.answer["cpu"]
                then.working |= on_cpu and used > _IDLE_SHARE * _WATCH_SECONDS
                then.working |= state.answer["collective"] != then.answer["collective"]

    def _all_return(self) -> bool:
        """The deadline stands still while a rank compiles."""

        def ended() -> bool:
            self._forward()
            return self._failed() or all(state.report for state in self._states)

        def compiling() -> bool:
            return any(state.compiling for state in self._states)

        while True:
            began = time.monotonic()
            in_time = self._session.wait(lambda: ended() or compiling(), self._seconds_left)
            self._seconds_left -= time.monotonic() - began
            if not in_time or ended():
                return in_time and not self._failed()
            if not self._session.wait(lambda: ended() or not compiling(), _COMPILE_SECONDS):
                raise CouldNotRun(f"An extension was still compiling after {_COMPILE_SECONDS} s.")

    def _all_exit(self) -> bool:
        """A script is over when its process is: its threads and exit handlers can still fail."""
        for state in (each for each in self._states if each.exit_code != 0):
            state.report = None
            self._send(state.rank, {"op": "job", "kind": "exit"})
        return self._all_return()

    def _find_cause(self) -> Failure:
        states = self._states
        # A death can be reported after the errors it causes. A dead rank never answers.
        if not any(s.died for s in states):
            self._ask(s for s in states if not s.report and s.pid)

        def found() -> bool:
            causes = (s.died or (s.raised and not s.lost_a_peer) for s in states)
            return any(causes) or all(s.report for s in states)

        self._session.wait(found, _CAUSE_SECONDS)
        self._session.pump(0)
        self._read_dumps(self._dead)
        return blame.first_cause([*self._dead, *states])

    def _stacks(self) -> list[RankState]:
        # Copies, because the signal can wake a rank and change what it says.
        states = [copy.copy(state) for state in self._states]
        stuck = [s for s in states if not s.report and s.pid and s.exit_code is None]
        for pid in filter(None, (state.pid for state in stuck)):
            with contextlib.suppress(OSError):
                os.kill(pid, STACK_SIGNAL)
        deadline = time.monotonic() + _CAUSE_SECONDS
        while time.monotonic() < deadline and not all(BOOT.name in s.dump for s in stuck):
            time.sleep(0.005)
            self._read_dumps(stuck)
        return states

    def _ask(self, states: Iterable[RankState], *, collective: bool = False) -> None:
        asked = list(states)
        for state in asked:
            state.answer = None
            self._send(state.rank, {"op": "ask", "collective": collective})
        self._session.wait(
            lambda: all(s.answer or s.exit_code is not None for s in asked), _ANSWER_SECONDS
        )

    def _read_dumps(self, states: Iterable[RankState]) -> None:
        for state in states:
            state.dump = read_clipped(f"{self._folder}/{state.rank}.stack", LOG_LIMIT)

    def _take_log(self, rank: int) -> str:
        path = f"{self._folder}/{rank}.log"
        log = read_clipped(path, LOG_LIMIT)
        if log:
            os.truncate(path, 0)
        return log
