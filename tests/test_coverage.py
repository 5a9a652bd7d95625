"""`pytest --stateloop-coverage`."""

import pytest
from helpers import ROOT, python, write

SUITE = """
    from desk import REFUND, VERIFY, Desk, move
    from stateloop import Limits, Phase

    never_run = Desk().agent(name="idle", tools=[], phases=[Phase("only")])

    def test_one():
        Desk().agent(move("close"), "Done", name="desk").run("Go")

    def test_two():
        agent = Desk().agent(REFUND, VERIFY, name="desk")
        agent.run("Go", limits=Limits(max_steps=2))
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
@pytest.mark.slow(but="alone")
def test_the_report_names_what_no_test_reached(options):
    write("test_mine.py", SUITE)
    printed = python("-m", "pytest", "--stateloop-coverage", "-o", f"pythonpath={ROOT / 'tests'}", *options).stdout
    assert "2 passed" in printed
    assert printed.strip().splitlines()[-6:-1] == [
        "desk: reached 3 of 3 phases, 2 of 3 exits, 1 of 3 tools",
        "  exits never reached: resolve -> close after refund",
        "  tools never reached: lookup, refund",
        "idle: reached 0 of 1 phases",
        "  phases never reached: only",
    ]
