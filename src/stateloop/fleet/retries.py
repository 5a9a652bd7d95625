"""When a worker tries a run again. Workflows read this too, so it must give the same answers in every release."""

# After a dead worker, a busy run or a bad deploy, for as long as it takes.
FIRST_WAIT = 1.0
LONGEST_WAIT = 15.0
# After an outage of the API.
OUTAGE_RETRIES = 20
FIRST_OUTAGE_WAIT = 30.0
LONGEST_OUTAGE_WAIT = 1_800.0


def outage_wait(first: float, outages: int) -> float:
    return min(LONGEST_OUTAGE_WAIT, first * 2.0 ** (outages - 1))
