"""The alert rules on made-up series. test_dashboards.py runs them on a real mirror's."""

import re
import subprocess

import pytest
import yaml

from harness import ROOT, causes

RULE_FILE = ROOT / "deploy/prometheus/alerts.yaml"
CASE_FILE = ROOT / "deploy/prometheus/alerts.test.yaml"
GROUPS = yaml.safe_load(RULE_FILE.read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"] if "alert" in rule]
RUNBOOK = ROOT / "docs/runbook.md"


@pytest.mark.parametrize(
    "arguments",
    [["check", "rules", "--lint-fatal", RULE_FILE], ["test", "rules", CASE_FILE]],
    ids=["check", "test"],
)
def test_promtool_accepts_the_rules(arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_that_fires_and_one_that_stays_quiet():
    cases = yaml.safe_load(CASE_FILE.read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", [])]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_every_alert_points_to_its_runbook_entry():
    entries = re.findall(r"^## (Metamirror\w+)$", RUNBOOK.read_text(), re.M)
    assert sorted(entries) == sorted(rule["alert"] for rule in RULES)
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
        assert rule["labels"]["severity"] in ("warning", "critical")


def test_the_runbook_has_a_remedy_for_every_cause_and_reason():
    reasons = re.findall(r'Self::\w+ => "(\w+)"', (ROOT / "src/record/dead_letter.rs").read_text())
    assert reasons
    words = reasons + causes("PauseCause") + causes("HaltCause")
    assert [word for word in words if f"| `{word}` |" not in RUNBOOK.read_text()] == []
