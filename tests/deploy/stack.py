"""The compose file's services as plain processes. Each has a loopback address of its own, and keeps its ports."""

import asyncio
import re
import secrets
import socket
import struct
from pathlib import Path

from tests.harness.client import eventually

from . import image
from .programs import running


class Dns(asyncio.DatagramProtocol):
    """Stands in for Docker's: a service's name has the addresses of its containers."""

    def __init__(self):
        self.addresses = {}

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        name, end = query[13 : 13 + query[12]].decode(), query.index(0, 12) + 5
        found = self.addresses.get(name, []) if query[end - 4 : end - 2] == b"\0\1" else []
        records = [struct.pack("!HHHIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(address) for address in found]
        header = query[:2] + struct.pack("!HHHHH", 0x8180, 1, len(records), 0, 0)
        self.transport.sendto(header + query[12:end] + b"".join(records), sender)


class Stack:
    def __init__(self, services, image_environment, folder, exits):
        self.services = services
        self._image_environment = image_environment
        self._folder = folder
        self._exits = exits
        self._network = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        self.hosts = {name: f"{self._network}.{number}" for number, name in enumerate(services, 1)}
        self.dns = Dns()
        self._started = 0

    async def start_dns(self):
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self.dns, ("127.0.0.1", 0))
        self._exits.callback(transport.close)
        self._dns_port = transport.get_extra_info("sockname")[1]

    async def start_redis(self):
        command = self.services["redis"]["command"]
        return await self._start("redis", self.hosts["redis"], [*command, "--bind", "0.0.0.0"])

    async def start_proxy(self, haproxy):
        # The image's own command.
        return await self._start(
            "proxy", self.hosts["proxy"], [haproxy, "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]
        )

    async def start_toolgate(self, name):
        """Returns once its health check passes. A gateway gets a new address each time, as a new container may."""
        service = self.services[name]
        self._started += 1
        address = f"{self._network}.{100 + self._started}" if name == "gateway" else self.hosts[name]
        process = await self._start(name, address, image.ENTRYPOINT + (service.get("command") or image.CMD))
        check = service["healthcheck"]["test"][1:] if "healthcheck" in service else image.HEALTHCHECK

        async def is_healthy():
            assert process.returncode is None, f"{name} stopped"
            words = [self._mapped(word, address) for word in check]
            async with running(*words, env=self._image_environment, stderr=asyncio.subprocess.DEVNULL) as probe:
                passed = await probe.wait() == 0
            return passed or await asyncio.sleep(0.2)

        await eventually(is_healthy, timeout=90)
        self.dns.addresses.setdefault(name, []).append(address)
        return process, address

    def _start(self, name, address, command):
        service = self.services[name]
        (home := self._folder / address).mkdir(exist_ok=True)
        mounted = {}
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                copy = mounted[mount["target"]] = home / Path(mount["target"]).name
                copy.write_text(self._mapped(Path(mount["source"]).read_text(), address))

        def mapped(word):
            return str(mounted.get(word) or self.hosts.get(word) or self._mapped(word, address))

        variables = {key: mapped(value) for key, value in service.get("environment", {}).items() if value is not None}
        environment = self._image_environment | variables
        return self._exits.enter_async_context(running(*map(mapped, command), env=environment, cwd=home))

    def _mapped(self, text, own_address):
        text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1\b", own_address, text)
        text = text.replace("127.0.0.11:53", f"127.0.0.1:{self._dns_port}")
        return re.sub(rf"(?<=[/@])({'|'.join(self.hosts)})(?=:\d)", lambda found: self.hosts[found[0]], text)
