import re
from pathlib import Path

from notify.queue.state_machine import TRANSITION_TABLE

PER_ROW_TARGETS = {
    "RECORD_RESULT": ["sent", "pending", "failed", "skipped"],
    "REPLAN": ["pending", "skipped"],
}


def test_diagram_in_the_architecture_page_matches_the_transition_table():
    page = (Path(__file__).parents[2] / "docs/development/architecture.md").read_text()
    edges = {
        (name, source, target)
        for source, target, names in re.findall(r"^ +(\w+) --> (\w+): (.+)$", page, re.MULTILINE)
        for name in names.split(", ")
    }
    assert edges == {
        (transition.name, state.status, target)
        for transition, rule in TRANSITION_TABLE.items()
        for state in rule.sources
        for target in ([rule.target] if rule.target else PER_ROW_TARGETS[transition.name])
    }
