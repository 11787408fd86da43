"""Takes one measure in the current folder, and reports in lines of JSON.

It runs in the measuring environment, as the user being measured.
usage: python -m benchmarks.worker MEASURE ROUNDS
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from benchmarks.measures import MEASURES
from benchmarks.rounds import ContenderError, interleave
from benchmarks.scene import Scene

_PATIENCE_SECONDS = 120


def _give_up(*_: object) -> NoReturn:
    raise ContenderError(f"no answer in {_PATIENCE_SECONDS} seconds")


def main(name: str, rounds: int) -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the contenders print goes to the log

    def on_step(share: float) -> None:
        # An alarm, because subprocess's own timeout polls, and would round the times up.
        signal.alarm(_PATIENCE_SECONDS)
        print(json.dumps({"done": share}), file=reports)

    signal.signal(signal.SIGALRM, _give_up)
    with Scene(Path.cwd()) as scene:
        contenders = MEASURES[name].contenders(scene)
        os.sync()  # or the new files would be written back during the rounds
        samples, problems = interleave(contenders, rounds, on_step)
    print(json.dumps({"done": 1, "samples": samples, "problems": problems}), file=reports)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
