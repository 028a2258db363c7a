"""A real Prometheus with the project's config and rules, and the dashboard's queries as Grafana would send them."""

import json
import shutil
from contextlib import asynccontextmanager, suppress

import httpx2
import yaml

from tests.harness.client import eventually

from .programs import DEPLOY, free_ports, running

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/toolgate.json").read_text())
VARIABLES = {"$installation": "compose", "$__rate_interval": "2m", "$__interval": "2m", "$__range": "1h"}


def queries():
    """By panel title."""
    return {
        panel["title"]: [filled(target["expr"]) for target in panel["targets"]]
        for panel in DASHBOARD["panels"]
        if panel["type"] != "row"
    }


def filled(query, variables=VARIABLES):
    for name, value in variables.items():
        query = query.replace(name, value)
    return query


class Prometheus:
    def __init__(self, http):
        self.http = http

    async def values(self, query):
        reply = await self.http.post("/api/v1/query", data={"query": query})
        assert reply.status_code == 200, reply.text
        return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    async def shows(self, title, *values):
        """Waits until the panel has these values."""
        [query], shown = queries()[title], None

        async def matches():
            nonlocal shown
            return (shown := await self.values(query)) == list(values)

        with suppress(TimeoutError):
            await eventually(matches, timeout=40)
        assert shown == list(values), title

    async def rules(self):
        [group] = (await self.http.get("/api/v1/rules")).json()["data"]["groups"]
        return group["rules"]

    async def is_ready(self):
        with suppress(httpx2.TransportError):
            return (await self.http.get("/-/ready")).status_code == 200
        return False


@asynccontextmanager
async def scraping(program, folder, ports):
    """It scrapes twice a second, and is given the replicas in place of asking Docker's DNS for them."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "prometheus/rules.yml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}"]
    async with (
        running(program, *arguments, cwd=folder),
        httpx2.AsyncClient(base_url=f"http://{address}", timeout=30, trust_env=False, verify=False) as http,
    ):
        await eventually((prometheus := Prometheus(http)).is_ready)
        yield prometheus
