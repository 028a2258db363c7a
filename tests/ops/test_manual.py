"""The operations page keeps up with the product."""

from pathlib import Path

from app.settings.environment import PREFIX, Settings
from app.telemetry.metrics import Metrics

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()


def test_every_setting_is_in_the_manual():
    names = [field.validation_alias or PREFIX + name.upper() for name, field in Settings.model_fields.items()]
    assert [name for name in names if f"`{name}`" not in MANUAL and not name.startswith("OTEL_")] == []


def test_every_metric_is_in_the_manual():
    names = [family.name for family in Metrics().registry.collect() if family.name.startswith("toolgate_")]
    assert [name for name in names if f"`{name.removeprefix('toolgate_')}" not in MANUAL] == []
