"""Launches a sandbox again and again under ptrace, and makes a chosen system call fail each time.

usage: injector.py SETTINGS, in JSON. It prints one line of JSON for each launch.
"""

import ctypes
import errno
import json
import os
import platform
import re
import signal
import struct
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pysbx.api.box

# Imported once here, not again in each fork.
import pysbx.launch.host.diagnosis
import pysbx.net.gateway
import pysbx.plan.files.scan
from pysbx import _native

TRACEME, POKEUSER, CONT, DETACH, SYSCALL = 0, 6, 7, 17, 24
SETOPTIONS, GETEVENTMSG, GET_SYSCALL_INFO = 0x4200, 0x4201, 0x420E
# Mark syscall stops; follow fork, vfork, clone and exec; leave no tracee behind.
OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x100000
FORK_EVENTS, EXEC_EVENT, SYSCALL_STOP, ENTRY = (1, 2, 3), 4, signal.SIGTRAP | 0x80, 1
THREAD_EVENT = 3
RAX, ORIG_RAX = 10 * 8, 15 * 8
WALL = 0x40000000

CANNOT_FAIL = {"getpid", "getppid", "getuid", "geteuid", "getgid", "set_tid_address", "brk"}
CANNOT_FAIL |= {"umask", "futex", "exit", "exit_group"}
# The same run of this many calls, made a second time, is a loop's next round.
LOOP_WINDOW = 8
PATIENCE_SECONDS = 30

libc = ctypes.CDLL(None)


def ptrace(request, pid, address=0, data=0):
    libc.ptrace(*map(ctypes.c_long, (request, pid, address, data)))


def ask(request, pid, layout):
    answer = ctypes.create_string_buffer(struct.calcsize(layout))
    ptrace(request, pid, len(answer), ctypes.addressof(answer))
    return struct.unpack(layout, answer)


def syscall_names():
    command = ["cc", "-E", "-dM", "-include", "sys/syscall.h", "-xc", os.devnull]
    macros = re.findall(r"__NR_(\w+) (\d+)", subprocess.check_output(command, text=True))
    return {int(number): name for name, number in macros}


NAMES = syscall_names()
# By size, since a warm sandbox runs a copy of stage two.
PROGRAMS = {
    os.path.getsize(_native.BWRAP): "bwrap",
    os.path.getsize(_native.STAGE_TWO): "stage-two",
}


@dataclass
class Tracee:
    program: str = "launcher"
    generation: int = 0  # forks since the program was executed
    injured: bool = False  # a call has failed, here or in an ancestor since that exec
    calls: list = field(default_factory=list)
    has_forked: bool = False
    pending_error: int = 0


class Trace:
    """One launch. `fault(tracee)` gives the errno for the call that the tracee is entering."""

    def __init__(self, program, fault):
        self.program, self.fault = program, fault
        self.failed_calls = []
        self.started_after_failure = False
        self.history = []

    def follow(self, launcher):
        os.waitpid(launcher, 0)
        ptrace(SETOPTIONS, launcher, 0, OPTIONS)
        ptrace(CONT, launcher)
        self.tracees = {launcher: Tracee()}
        self.unborn = set()  # a child's first stop may come before its parent's fork event
        while True:
            try:
                pid, status = os.waitpid(-1, WALL)
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self.tracees.pop(pid, None)
            elif pid in self.tracees:
                self.on_stop(pid, os.WSTOPSIG(status), status >> 16)
            else:
                self.unborn.add(pid)

    def on_stop(self, pid, stop_signal, event):
        tracee = self.tracees[pid]
        if stop_signal == SYSCALL_STOP:
            self.on_syscall(pid, tracee)
        elif event in FORK_EVENTS:
            self.on_fork(ask(GETEVENTMSG, pid, "L")[0], tracee, event == THREAD_EVENT)
        elif event == EXEC_EVENT and tracee.program == "stage-two":
            self.started_after_failure |= tracee.injured
            del self.tracees[pid]
            ptrace(DETACH, pid)
            return
        elif event == EXEC_EVENT:
            program = PROGRAMS.get(os.path.getsize(f"/proc/{pid}/exe"), "a diagnosis")
            if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\0watch-mounts\0"):
                program = "mount-watcher"
            self.tracees[pid] = Tracee(program, injured=tracee.injured)
            self.history.append(self.tracees[pid])
        is_ours = stop_signal in (SYSCALL_STOP, signal.SIGTRAP, signal.SIGSTOP)
        self.resume(pid, 0 if is_ours else stop_signal)

    def on_fork(self, child, parent, is_thread):
        parent.has_forked = not is_thread
        self.tracees[child] = Tracee(parent.program, parent.generation + 1, parent.injured)
        self.tracees[child].has_forked = is_thread  # the listener thread only supervises
        self.history.append(self.tracees[child])
        if child in self.unborn:
            self.unborn.remove(child)
            self.resume(child, 0)

    def on_syscall(self, pid, tracee):
        stage, number = ask(GET_SYSCALL_INFO, pid, "B23xQ")
        if stage != ENTRY and tracee.pending_error:
            ptrace(POKEUSER, pid, RAX, -tracee.pending_error)
            tracee.pending_error = 0
        # What a process does after it has forked is supervision, not set-up.
        if stage != ENTRY or tracee.has_forked or NAMES.get(number) in CANNOT_FAIL:
            return
        tracee.calls.append(NAMES.get(number, str(number)))
        if error := self.fault(tracee):
            ptrace(POKEUSER, pid, ORIG_RAX, -1)
            tracee.pending_error, tracee.injured = error, True
            self.failed_calls.append(tracee.calls[-1])

    def resume(self, pid, pending_signal):
        stepping = self.tracees[pid].program == self.program
        ptrace(SYSCALL if stepping else CONT, pid, 0, pending_signal)


def run_command(settings):
    try:
        box = pysbx.Sandbox("workspace", **settings["policy"])
        with box.start() if settings["warm"] else nullcontext(box) as runner:
            done = runner.run(settings["command"], capture_output=True)
            said = [alert.kind for alert in done.alerts]
            codes = [code for layer in done.layers.values() for code in layer.codes]
            said += [code for code in codes if code == "no-repair"]
            return ", ".join([f"status {done.returncode}", *said])
    except (pysbx.SandboxError, OSError) as error:
        return f"refused: {error}"
    except Exception as error:
        return f"crashed: {error!r}"


def launch(settings, fault):
    """The launcher is a fork, so that it remembers nothing of the last failure."""
    message = os.memfd_create("error")
    if (launcher := os.fork()) == 0:
        ptrace(TRACEME, 0)
        os.kill(os.getpid(), signal.SIGSTOP)
        signal.signal(signal.SIGALRM, lambda *_: os._exit(os.write(message, b"hung")))
        signal.alarm(PATIENCE_SECONDS)
        os.write(message, run_command(settings).encode())
        os._exit(0)
    trace = Trace(settings["program"], fault)
    trace.follow(launcher)
    outcome = {
        "failed_calls": trace.failed_calls,
        "started_after_failure": trace.started_after_failure,
        "ending": os.pread(message, 4096, 0).decode(),
        "evidence": take_file("evidence"),
    }
    os.close(message)
    print(json.dumps(outcome))
    return [tracee for tracee in trace.history if tracee.program == settings["program"]]


def take_file(path):
    try:
        with open(path) as file:
            os.unlink(path)
            return file.read()
    except FileNotFoundError:
        return None


def each_call_once(tracees, since):
    """`since` names a call before which none fails, or is None."""
    seen = set()
    for tracee in tracees:
        if since and since not in tracee.calls:
            continue
        first = tracee.calls.index(since) if since else 0
        for count in range(first + 1, len(tracee.calls) + 1):
            window = (tracee.generation, *tracee.calls[:count][-LOOP_WINDOW:])
            if window not in seen:
                seen.add(window)
                yield fail_once(tracee.generation, count)


def fail_once(generation, count):
    errors = iter([errno.EIO])
    return lambda at: (at.generation, len(at.calls)) == (generation, count) and next(errors, 0)


def each_name_always(tracees, since):
    """As the seccomp filter of a container would."""
    for name in sorted({name for tracee in tracees for name in tracee.calls}):
        yield lambda at, name=name: at.calls[-1] == name and errno.EPERM


def main(settings):
    assert platform.machine() == "x86_64", "the registers above are x86-64's"
    undisturbed = launch(settings, lambda tracee: 0)
    faults = each_name_always if settings["lasting"] else each_call_once
    for fault in faults(undisturbed, settings["since"]):
        launch(settings, fault)


main(json.loads(sys.argv[1]))
