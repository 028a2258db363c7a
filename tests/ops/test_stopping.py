"""SIGTERM, sent to a real process."""

import asyncio

from tests.harness.backend import held_until
from tests.harness.client import eventually, problem
from tests.ops.steps import call, errors, open_shop
from tests.simulator import Reply


async def test_a_terminated_replica_records_its_write_and_hands_its_turns_over(start_gateway, sim, backend):
    # With so long a lease, only a handover lets the other replica finish.
    settings = {"TOOLGATE_MODEL": "openai-chat:local", "TOOLGATE_LEASE_SECONDS": 600}
    leaving = await open_shop(await start_gateway(process=True, TOOLGATE_DRAIN_SECONDS=2, **settings), backend)
    heir = await start_gateway(**settings)
    quick_done, write_done = asyncio.Event(), asyncio.Event()
    backend.on("*", held_until(write_done, {"receipt": 7}))
    sim.script(call("charge"), Reply("Quick.", hold=quick_done), Reply("Slow.", hang=True))
    sim.responder = lambda _: "Finished elsewhere."

    async def is_not_ready():
        return (await leaving.http.get("/readyz")).status_code == 503

    async with leaving.open_stream(conversation_id="writing") as writing:
        await backend.wait_for_requests(1)
        async with leaving.open_stream() as quick:
            await sim.wait_for_requests(2)
            async with leaving.open_stream(conversation_id="slow") as slow:
                await sim.wait_for_requests(3)
                leaving.process.terminate()
                await eventually(is_not_ready)
                quick_done.set()
                problem(await leaving.post_chat(), 503, "draining")
                assert (await quick.finish())[-1]["reply"] == "Quick."
                # So the grace period is over, with the write still open.
                assert (await slow.finish())[-1]["error"]["code"] == "draining"
                write_done.set()
                await writing.finish()

    assert await asyncio.wait_for(leaving.process.wait(), 20) == 0
    leaving.is_running = False
    written, resumed = [await heir.settled({"conversation_id": name}) for name in ("writing", "slow")]
    assert written["reply"] == resumed["reply"] == "Finished elsewhere."
    assert (errors(written), written["escalations"], len(backend.writes)) == ([None], [], 1)
