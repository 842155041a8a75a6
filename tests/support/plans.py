"""Runs `tenon plan`."""

import json

from support.command import tenon
from support.paths import ROOT

GIB = 2**30
EXAMPLES = ROOT / "examples"
PARTS = ["weights_bytes", "kv_cache_bytes", "activation_bytes", "encoder_cache_bytes", "reserve_bytes"]


def plan(model, *flags):
    result = tenon("plan", "--model", model, *flags, "--json")
    assert result.returncode in (0, 1), (model, flags, result.stderr)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["fits"] else 1)
    return report


def text_of(model, *flags):
    result = tenon("plan", model, *flags)
    assert result.returncode in (0, 1) and result.stderr == "", result.stderr
    return result.stdout


def advice(report):
    """Each suggestion as a dict from flag to value."""
    return [dict(zip(s["flags"][::2], s["flags"][1::2], strict=True)) for s in report["suggestions"]]


def check_advice(report, model, *flags):
    for suggestion in report["suggestions"]:
        assert suggestion["reason"]
        assert plan(model, *flags, *suggestion["flags"])["fits"], (model, flags, suggestion)
