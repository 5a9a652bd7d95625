"""The workflows: advance one run until it rests, and time one out. Only a run id and times pass through."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from .retries import FIRST_WAIT, LONGEST_WAIT, OUTAGE_RETRIES, outage_wait

ACTIVITY = "stateloop-advance"
TIME_OUT_ACTIVITY = "stateloop-time-out"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
RETRIES = RetryPolicy(initial_interval=timedelta(seconds=FIRST_WAIT), maximum_interval=timedelta(seconds=LONGEST_WAIT))


@workflow.defn(name="stateloop-run")
class Advance:
    @workflow.run
    async def run(self, run_id: str, first_outage_wait: float) -> None:
        for outages in range(OUTAGE_RETRIES + 1):
            if outages:
                await workflow.sleep(outage_wait(first_outage_wait, outages))
            met_outage = await workflow.execute_activity(
                ACTIVITY,
                args=[run_id, outages > 0],
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RETRIES,
            )
            if not met_outage:
                return


@workflow.defn(name="stateloop-timer")
class Timer:
    """It is started with a delay. Timing a call out makes its run due, like any other ending of a wait."""

    @workflow.run
    async def run(self, run_id: str, deadline: float) -> None:
        await workflow.execute_activity(
            TIME_OUT_ACTIVITY, args=[run_id, deadline], start_to_close_timeout=HEARTBEAT_TIMEOUT, retry_policy=RETRIES
        )
