"""The scrape config, the rules and their runbook."""

import re
from pathlib import Path

import yaml

from app.telemetry.metrics import Metrics

from .programs import CHECKOUT, DEPLOY, find_program, run

CASES = Path(__file__).with_name("alert_cases.yml")
RULES = (DEPLOY / "prometheus/rules.yml").read_text()
ALERTS = {rule["alert"] for rule in yaml.safe_load(RULES)["groups"][0]["rules"] if "alert" in rule}


def test_promtool_accepts_the_config_and_its_rules():
    assert "rules found" in run(find_program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_each_alert_fires_when_it_should_and_not_before():
    run(find_program("promtool"), "test", "rules", CASES)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case.get("alert_rule_test", [])]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == ALERTS
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == ALERTS


def test_the_cases_use_only_metrics_that_the_gateway_has():
    families = {family.name for family in Metrics().registry.collect()}
    used = {re.sub("_(total|bucket)$", "", name) for name in re.findall(r"series: (toolgate_\w+)", CASES.read_text())}
    assert used
    assert used - families == set()


def test_the_runbook_has_a_section_for_each_alert():
    assert set(re.findall(r"^## (Toolgate\w+)$", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE)) == ALERTS
