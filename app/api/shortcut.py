"""Takes the requests that start turns straight to their handlers. FastAPI's routing would be a tenth of their cost."""

from collections.abc import Awaitable, Callable, Mapping

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.problems import problem_of
from app.core.errors import GatewayError

Handler = Callable[[Request], Awaitable[Response]]


class Shortcut:
    def __init__(self, app: ASGIApp, posts: Mapping[str, Handler]) -> None:
        self._app = app
        self._posts = posts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Query parameters need FastAPI, which validates them and passes them on.
        if (
            scope.get("method") != "POST"
            or scope["query_string"]
            or (handler := self._posts.get(scope["path"])) is None
        ):
            await self._app(scope, receive, send)
            return
        try:
            response = await handler(Request(scope, receive))
        except GatewayError as error:
            response = problem_of(error)
        await response(scope, receive, send)
