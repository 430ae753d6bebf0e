"""The replies to a round of Flower, pulled from its grid one at a time."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from flwr.app import Message
from flwr.serverapp import Grid

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0


class Replies(Sequence[Message]):
    """Only `one_at_a_time` keeps none. To a subclass that looks at them, they are a list."""

    def __init__(self, grid: Grid, messages: Iterable[Message], timeout: float | None) -> None:
        self._grid = grid
        # In the order of the nodes, so that the order in which they reply changes no bit.
        ordered = sorted(messages, key=lambda message: message.metadata.dst_node_id)
        self._ids = [it for it in grid.push_messages(ordered) if it is not None]
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._pulled: list[Message] | None = None

    def _pull(self, message_id: str) -> list[Message]:
        """Waits for one reply. Past the deadline it asks once, since this one may have waited."""
        pause = _SHORTEST_PAUSE
        while not (replies := list(self._grid.pull_messages([message_id]))):
            left = _LONGEST_PAUSE if self._deadline is None else self._deadline - time.monotonic()
            if left <= 0:
                break
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return replies

    def one_at_a_time(self) -> Iterator[Message]:
        yield from self._pulled or []
        while self._ids:
            yield from self._pull(self._ids.pop(0))

    def _all(self) -> list[Message]:
        self._pulled = list(self.one_at_a_time())
        return self._pulled

    def __len__(self) -> int:
        return len(self._all())

    @overload
    def __getitem__(self, index: int) -> Message: ...

    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...

    def __getitem__(self, index: Any) -> Any:
        return self._all()[index]
