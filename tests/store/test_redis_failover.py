"""Replicas, Sentinel and Cluster, while servers lag, die and change places."""

import asyncio

import pytest

from app.core.errors import StoreUnavailable
from app.core.store import Receipt
from app.store.redis import client, keys, topology
from tests.harness.proxy import Proxy
from tests.harness.redis_server import HOST, RedisCluster, RedisSentinel, RedisServer, wait_until
from tests.store.steps import eventually, hear, held, listening, step


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr(client, "REPLICA_WAIT_MILLISECONDS", 100)


def cut_off(replica, primary):
    replica.pause()
    primary.command("CLIENT", "KILL", "TYPE", "replica")


def journal_on(node):
    def holds(name):
        slot = node.command("CLUSTER", "KEYSLOT", keys.journal(name)[0])
        ranges = node.command("CLUSTER", "SLOTS")
        return any(first <= slot <= last and owner[1] == node.port for first, last, owner, *_ in ranges)

    return next(filter(holds, map(str, range(1000))))


async def test_a_lagging_replica_fails_the_append_and_its_resend(opened, short_wait):
    with RedisServer() as primary, RedisServer() as replica:
        replica.follow(primary)
        replica.pause()
        for append in (held("", "a", replicate=True), step("a", "b", token="mine", replicate=True)):
            for _ in ("first", "resent on a connection that has written nothing"):
                async with opened(primary.url) as store:
                    with pytest.raises(StoreUnavailable):
                        await store.append("j", append)
        replica.resume()
        async with opened(primary.url) as store:
            assert await eventually(lambda: store.append("j", append)) == Receipt()
        assert replica.command("HGET", keys.journal("j")[0], "length") == "2"


async def test_waiting_for_a_replica_holds_up_no_other_turn(opened, monkeypatch):
    monkeypatch.setattr(client, "REPLICA_WAIT_MILLISECONDS", 60_000)
    with RedisServer() as primary, RedisServer() as replica:
        replica.follow(primary)
        replica.pause()
        async with opened(primary.url) as store:
            waiting = asyncio.create_task(store.append("j", held("", "a", replicate=True)))
            await eventually(lambda: asyncio.sleep(0, "blocked_clients:1" in primary.command("INFO", "clients")))
            assert await store.append("other", step("", "a")) == await store.renew("j", "mine", 60) == Receipt()
            assert not waiting.done()
            replica.resume()
            assert await waiting == Receipt()


async def test_sentinel_failover_keeps_what_was_confirmed_and_confirms_nothing_that_it_could_lose(opened, short_wait):
    with RedisSentinel() as servers:
        async with Proxy(servers.sentinel.port) as dead:
            dead.refuse()
            url = servers.url.replace("//", f"//{HOST}:{dead.port},")
            async with opened(url) as store, listening(store) as signals:
                await eventually(lambda: store.append("j", step("", "confirmed", replicate=True)))
                cut_off(servers.replica, servers.primary)
                # Not even a process that never saw the replica takes the primary for a lone server.
                async with opened(url) as newcomer:
                    with pytest.raises(StoreUnavailable):
                        await newcomer.append("j", step("confirmed", "lost", replicate=True))
                servers.primary.kill()
                servers.replica.resume()
                servers.fail_over()
                assert (await eventually(lambda: store.read("j"))).entries == [b"confirmed"]
                assert await eventually(lambda: store.append("j", step("confirmed", "b", replicate=True))) == Receipt()
                assert await hear(signals, store, "again") == "again"


async def test_a_replaced_primary_that_still_accepts_writes_is_left(opened, monkeypatch):
    monkeypatch.setattr(topology, "POLL_SECONDS", 0.02)
    with (
        RedisServer() as first,
        RedisServer() as second,
        RedisServer("--sentinel", config=f"sentinel monitor s {HOST} {first.port} 1", password="own") as sentinel,
    ):
        async with opened(f"redis+sentinel://{HOST}:{sentinel.port}/s/2?sentinel_password=own") as store:
            async with opened(f"{second.url}/2") as direct:
                await direct.put("d", b"on the second")
            assert await store.get("d") is None
            sentinel.command("SENTINEL", "REMOVE", "s")
            sentinel.command("SENTINEL", "MONITOR", "s", HOST, second.port, 1)
            assert (await eventually(lambda: store.get("d"))).value == b"on the second"


async def test_an_unknown_service_is_unavailable(opened, shared_sentinel):
    async with opened(shared_sentinel.url + "-misspelt") as store:
        with pytest.raises(StoreUnavailable):
            await store.ping()


async def test_journals_spread_evenly_over_a_cluster(opened, shared_cluster):
    shared_cluster.flush()
    async with opened(shared_cluster.url) as store:
        await asyncio.gather(*(store.append(f"j{n}", step("", "a")) for n in range(900)))
    assert all(250 < node.command("DBSIZE") < 350 for node in shared_cluster.nodes)


async def test_a_cluster_is_followed_through_a_slot_migration_and_a_failover(opened, short_wait):
    with RedisCluster() as cluster:
        seed, source, _ = cluster.nodes
        async with opened(cluster.url) as store:
            name = journal_on(source)
            await store.append(name, held("", "a"))
            slot = seed.command("CLUSTER", "KEYSLOT", keys.journal(name)[0])
            seed_id, source_id = seed.command("CLUSTER", "MYID"), source.command("CLUSTER", "MYID")
            seed.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
            source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", seed_id)
            source.command("MIGRATE", HOST, seed.port, "", 0, 5000, "KEYS", *keys.journal(name))
            assert await store.append(name, held("a", "b")) == Receipt()
            for node in cluster.nodes:
                node.command("CLUSTER", "SETSLOT", slot, "NODE", seed_id)
            assert await store.append(name, held("b", "c")) == Receipt()

            replica = cluster.add_replica(seed)
            await eventually(lambda: store.append(name, held("c", "confirmed", replicate=True)))
            cut_off(replica, seed)
            async with opened(cluster.url) as newcomer:
                with pytest.raises(StoreUnavailable):
                    await newcomer.append(name, held("confirmed", "lost", replicate=True))
            seed.kill()
            replica.resume()
            replica.command("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: "cluster_state:ok" in replica.command("CLUSTER", "INFO"))
            assert (await eventually(lambda: store.read(name))).entries == [b"a", b"b", b"c", b"confirmed"]
            assert await eventually(lambda: store.append(name, held("confirmed", "d", replicate=True))) == Receipt()
