"""Print the public surface of the installed pysbx as JSON, from an empty folder.

A release's output is kept beside this file, and every later version must offer all of it.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import typing

import pysbx

PYSBX = [sys.executable, "-Im", "pysbx"]
LAUNCHER = [os.path.join(os.path.dirname(sys.executable), "pysbx-linux-sandbox")]


def parameters(function):
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind == parameter.VAR_KEYWORD:
            (keywords,) = typing.get_args(parameter.annotation)
            yield from (f"{name}=" for name in keywords.__annotations__)
            continue
        position = "" if parameter.kind == parameter.KEYWORD_ONLY else f"{index}: "
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{position}{parameter.name}{default}"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}({each})" for each in parameters(value))
        yield f"{name} is {'async' if inspect.iscoroutinefunction(value) else 'blocking'}"
    elif inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:]]
        known = {"Exception", "SandboxError", "CompletedProcess", "tuple"}
        yield from (f"{name} is a {base}" for base in bases if base in known)
        if issubclass(value, tuple):
            yield f"{name} unpacks as {value._fields}"
        special = ["__enter__", "__exit__", *["__init__"] * (name == "Sandbox")]
        for member in dir(value):
            is_inherited = hasattr(tuple, member) or hasattr(BaseException, member)
            if member in special or not (member.startswith("_") or is_inherited):
                found = getattr(value, member)
                yield from members(f"{name}.{member}", None if member == "__exit__" else found)


def attributes(name, instance):
    return [f"{name}.{each}" for each in vars(instance) if not each.startswith("_")]


def fields(name, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{name}.{key}: {type(member).__name__}"
            if key != "plan":  # which says that it is unstable
                yield from fields(f"{name}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{name}[]", item)


def output(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout


def surface():
    for name in pysbx.__all__:
        yield from members(name, getattr(pysbx, name))
    yield from attributes("Result", pysbx.run("true"))
    with pysbx.Sandbox().popen("true") as process:
        yield from attributes("Process", process)

    programs = {name: [*PYSBX, name] for name in ("run", "explain", "doctor")}
    for name, words in {**programs, "pysbx": PYSBX, "launcher": LAUNCHER}.items():
        flags = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", output(*words, "--help"))
        yield from (f"{name} takes {flag}" for flag in flags)

    for words in (
        *(["true"], ["false"], ["sh", "-c", "kill -9 $$"], ["no-such-program"], ["/etc/passwd"]),
        *(["--timeout", "0.01", "sleep", "9"], ["--no-such-flag"], ["-p", "no-such", "true"]),
    ):
        status = subprocess.run([*PYSBX, "run", *words], capture_output=True).returncode
        yield f"run {' '.join(words)} exits {status}"

    for kind, command in (("ran", ["touch", "../out/new"]), ("failed", ["no-such-program"])):
        output(*PYSBX, "run", "--report", "report.json", *command)
        with open("report.json") as report:
            yield from fields(f"report of one that {kind}", json.load(report))
    yield from fields("explain", json.loads(output(*PYSBX, "explain", "--json", "-w", "gone", ".")))
    doctor = json.loads(output(*PYSBX, "doctor", "--json"))
    yield from (each.partition(":")[0] for each in fields("doctor", doctor))


print(json.dumps(sorted(set(surface())), indent=0))
