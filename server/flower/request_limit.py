"""Flower gets a few requests at a time, and the rest wait at the gate.

Otherwise a fleet that joins all at once fills the event loop. Heartbeats then come too late, the devices count as gone
and are greeted again, and the server never catches up.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

AT_ONCE = 4


class Turns:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._free = app, asyncio.Semaphore(AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A turn ends when the answer begins, so a slow link holds up no one else."""
        await self._free.acquire()
        has_turn = True

        def end_turn() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._free.release()

        async def answer(message: Message) -> None:
            end_turn()
            await send(message)

        try:
            await self._app(scope, receive, answer)
        finally:
            end_turn()
