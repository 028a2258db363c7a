"""The short form of `python -m bench.chaos`. It leaves out the time to resume, which a busy machine stretches."""

import pytest

from bench.chaos.trial import Options, run_trial


# It lasts until every kind of fault has struck, and a busy machine takes long to start each replica that was killed.
@pytest.mark.timeout(600)
async def test_no_write_is_repeated_or_forgotten_under_every_kind_of_fault():
    report = await run_trial(Options(turns=100, replicas=2, customers=12))

    assert set(report.violations.values()) == {0}, str(report)
    assert len(report.tallies["Faults injected"]) == 9
    assert report.figures["writes that arrived"] > 0
    assert report.figures["takeovers"] > 0
