import asyncio
import gc
import time

import anyio.to_thread
from payer import payer, report
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from stateloop import Run, RunBusy, TextDelta

# Text is paced, so that a reader can leave in the middle of it.
PACE_SECONDS = 0.02

# The stream of a reader who left is garbage. It is collected where this file says, not where chance has it.
gc.disable()


async def collect(order: str):
    """Under the sync API, this runs the collector on stateloop's own loop."""
    gc.collect()


agent = payer(collect)


def shown(update):
    if isinstance(update, Run):
        return f"\n{report(update)}"
    return update.text if isinstance(update, TextDelta) else ""


def text(order):
    for update in agent.stream(order, run_id=order):
        yield shown(update)
        time.sleep(PACE_SECONDS)


async def atext(order):
    async for update in agent.astream(order, run_id=order):
        yield shown(update)
        await asyncio.sleep(PACE_SECONDS)


async def stream(request):
    # Starlette's own pool is kept so small that the first round fills it.
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    return StreamingResponse(text(request.path_params["order"]))


async def astream(request):
    return StreamingResponse(atext(request.path_params["order"]))


def resume(request):
    gc.collect()
    try:
        return PlainTextResponse(report(agent.resume(request.path_params["order"])))
    except RunBusy:
        return PlainTextResponse("")


app = Starlette(routes=[Route(f"/{view.__name__}/{{order}}", view) for view in (stream, astream, resume)])
gc.freeze()  # Collections need not walk the imported modules.
