"""The limits of an import: at the edge, one past it, and far past it.

Most are tried on the function that enforces them, since a large document starts a process of its own.
"""

import json
from types import SimpleNamespace

import pytest

from app.catalog.openapi.candidates import Candidate, Selection, Unusable
from app.catalog.openapi.references import References
from app.core.documents import load_document
from app.core.errors import Invalid
from app.tools.mcp.channel import BackendFailed, _list_tools
from tests.harness.client import expect
from tests.imports.team import document, operation


def chain(links):
    nodes = {str(n): {"$ref": f"#/{n + 1}"} for n in range(1, links)} | {str(links): {}}
    return References(nodes).follow({"$ref": "#/1"})


def composition(parts):
    return References({}).fold({"allOf": [{} for _ in range(parts - 1)]})


def aliases(values):
    thousands, ones = divmod(values, 1000)
    uses = ["*many"] * thousands + ["*one"] * ones
    return load_document(f"- &one 0\n- &many {[0] * 999}\n- [{','.join(uses)}]".encode())


def operations(count):
    Selection([], []).mark("shop", [Candidate(stem="orders")] * count)


@pytest.mark.parametrize(
    ("limit", "far", "read", "cause"),
    [
        pytest.param(128, 100_000, lambda n: load_document(b"[" * n + b"]" * n), "nest", id="JSON levels"),
        pytest.param(128, 100_000, lambda n: load_document(b"- " * n + b"a"), "nest", id="YAML levels"),
        pytest.param(10**6, 10**8, aliases, "aliases", id="aliased values"),
        pytest.param(20_000, 10**6, operations, "20,000 operations", id="operations"),
        pytest.param(50, 10_000, chain, "chain of more than 50", id="references"),
        pytest.param(500, 100_000, composition, "more than 500", id="parts"),
    ],
)
def test_a_document_is_read_at_each_limit_and_refused_past_it(limit, far, read, cause):
    read(limit)
    for size in (limit + 1, far):
        with pytest.raises((Invalid, Unusable), match=cause):
            read(size)


def listing(tools, pages):
    async def page(cursor):
        number = int(cursor or 0) + 1
        listed = [{"name": f"t{n}"} for n in range(tools)]
        return {"tools": listed, "nextCursor": str(number) if number < pages else None}

    return _list_tools(SimpleNamespace(page=page))


async def test_an_mcp_servers_list_is_read_at_each_limit_and_refused_past_it():
    assert len(await listing(10_000, 1)) == 10_000
    assert len(await listing(1, 1000)) == 1
    for tools, pages in ((10_001, 1), (100_000, 1), (1, 1001), (1, 10**9)):
        with pytest.raises(BackendFailed, match="is over"):
            await listing(tools, pages)


async def test_an_imports_name_filters_and_descriptions_are_bounded(gateway, backend):
    async def post(name="shop", filters=0, summary="Orders."):
        await gateway.put_backend(backend.url, name)
        written = document({"/orders": {"get": operation("orders", summary=summary)}})
        return await gateway.post(f"/backends/{name}/import?{'include=orders&' * filters}", written)

    assert [(await post(filters=count)).status_code for count in (200, 201, 900)] == [200, 422, 422]
    assert [(await post("b" * size)).status_code for size in (56, 57, 64)] == [200, 422, 422]
    for size in (1000, 1001, 10_000):
        summary = " lists all of the orders.".rjust(size, "x")
        (tool,) = expect(await post(summary=summary), 200)["tools"]
        kept = expect(await gateway.get(f"/tools/{tool['name']}"), 200)["description"]
        assert (len(kept) <= 1000, kept == summary) == (True, size == 1000)


async def test_a_document_of_32_mib_is_imported(capped):
    written = json.dumps(document({"/orders": {"get": operation("orders")}})).encode()
    for size, status in ((32 * 2**20, 200), (32 * 2**20 + 1, 413), (96 * 2**20, 413)):
        expect(await capped.post("/backends/shop/import", written.ljust(size)), status)
