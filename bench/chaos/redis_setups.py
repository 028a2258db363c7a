"""The three ways to run Redis. All of these methods block."""

import random
import time

import redis

from tests.harness.redis_server import RedisCluster, RedisSentinel, RedisServer, wait_until

DOWN_SECONDS = 2
"""From a promotion until the dead primary is started again."""


class Sentinel(RedisSentinel):
    @property
    def primaries(self) -> list[RedisServer]:
        return [self.primary]

    def lose_a_primary(self, _: random.Random) -> None:
        dead = self.primary
        dead.kill()
        wait_until(self._has_failed_over)
        time.sleep(DOWN_SECONDS)
        dead.start()
        dead.follow(self.primary)

    def _has_failed_over(self) -> bool:
        try:
            self.fail_over()
        except redis.ResponseError:  # Sentinel has not yet seen that the last one to die is back.
            return False
        return True


class Cluster(RedisCluster):
    """Three primaries, each with a replica."""

    def _set_up(self) -> None:
        super()._set_up()
        self.primaries = list(self.nodes)
        self._heirs = [self.add_replica(primary) for primary in self.primaries]

    def lose_a_primary(self, chance: random.Random) -> None:
        shard = chance.randrange(len(self.primaries))
        dead, heir = self.primaries[shard], self._heirs[shard]
        dead.kill()
        heir.command("CLUSTER", "FAILOVER", "TAKEOVER")
        self.primaries[shard], self._heirs[shard] = heir, dead
        time.sleep(DOWN_SECONDS)
        dead.start()
        dead.wait_for_sync(heir)


SETUPS = {"plain": RedisServer, "sentinel": Sentinel, "cluster": Cluster}
