"""Asks the caller's `on_connect` about a host that no rule covers."""

from collections.abc import Callable, Coroutine

from pysbx.net.rules import RefusedError
from pysbx.net.stream import connection_limit
from pysbx.net.threads import Threads
from pysbx.net.waiter import Waiter

MAX_QUESTIONS = 16


class Approver:
    def __init__(self, waiter: Waiter, on_connect: Callable[[str, int], object]) -> None:
        self._on_connect = on_connect
        self._threads = Threads(waiter, "pysbx-approver", MAX_QUESTIONS)
        # The other half stays free for the hosts that need no question.
        self._room = connection_limit() // 2

    async def ask(self, host: str, port: int) -> None:
        """Wait for the answer, and raise RefusedError unless it is yes."""
        if not self._room:
            why = "was not put to on_connect, for which too many connections are waiting"
            raise RefusedError(host, port, why, host)
        objections: list[str | None] = []
        self._room -= 1
        try:
            await self._threads.run(lambda: objections.append(self._objection(host, port)))
        except OSError:
            raise RefusedError(host, port, "got no answer from on_connect", host) from None
        finally:
            self._room += 1
        if objection := objections[0]:
            raise RefusedError(host, port, objection, host)

    def _objection(self, host: str, port: int) -> str | None:
        try:
            answer = self._on_connect(host, port)
            if isinstance(answer, Coroutine):
                answer.close()
            if answer is False or answer is None:
                return "was declined by on_connect"
            # "no" is true, and so is a future, whatever it will say.
            if answer is not True:
                return f"got no answer from on_connect, which returned a {type(answer).__name__}"
            return None
        except BaseException as error:
            # The command reads this, so it gets none of the error's own text.
            return f"was refused because on_connect raised {type(error).__name__}"
