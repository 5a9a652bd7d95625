"""The workflow: advance one run until it rests. Its argument is a run id, and nothing else passes through."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "stateloop-advance"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
# A dead worker, a busy run or a bad deploy: try for as long as it takes.
RETRIES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=15))
OUTAGE_RETRIES = 20
LONGEST_OUTAGE_WAIT = 1_800.0


@workflow.defn(name="stateloop-run")
class Advance:
    @workflow.run
    async def run(self, run_id: str, first_outage_wait: float) -> None:
        for outages in range(OUTAGE_RETRIES + 1):
            if outages:
                await workflow.sleep(min(LONGEST_OUTAGE_WAIT, first_outage_wait * 2 ** (outages - 1)))
            met_outage = await workflow.execute_activity(
                ACTIVITY,
                args=[run_id, outages > 0],
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RETRIES,
            )
            if not met_outage:
                return
