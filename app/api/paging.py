"""The query parameters of every list."""

from typing import Annotated

from fastapi import Query

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(max_length=2000, description="The `next` of the page before.")]

DEFAULT_LIMIT = 100
