"""What a finished command leaves."""

import subprocess
from typing import Any

from pysbx._records import Denial, Layer


class Result(subprocess.CompletedProcess[Any]):
    """A `CompletedProcess` that also says what was enforced, and what was blocked."""

    truncated: bool
    layers: dict[str, Layer]
    denials: list[Denial]

    def check_returncode(self) -> None:
        """Raise `CalledProcessError` for a failure. Its `result` is this object."""
        if self.returncode:
            error = subprocess.CalledProcessError(
                self.returncode, self.args, self.stdout, self.stderr
            )
            raise with_result(error, self)


def with_result(error: BaseException, result: Result) -> BaseException:
    error.result = result  # type: ignore[attr-defined]
    return error
