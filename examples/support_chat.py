"""`uvicorn support_chat:app`, then open /?user=kim. Add your own log-in, for /approvals and /webhook too."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Body, FastAPI
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

import stateloop
from stateloop import Agent, Discard, MessageDelivered, Run, TextDelta, ToolContext, Wait, fleet, jsonable, tool
from stateloop.tools import ask_user


@tool(approval=True, approval_timeout=86_400, idempotent=True)
def refund(order_id: str, amount: float, ctx: ToolContext) -> Wait:
    """Refund an order, and wait for the bank to confirm it."""
    print("Refund", order_id, amount, ctx.idempotency_key, flush=True)  # The bank pays once for a reference.
    return Wait(key=ctx.idempotency_key, timeout=3 * 86_400)


agent = Agent(name="support", system="You help a shop's customers.", tools=[ask_user, refund])
runs = agent.aruns


@asynccontextmanager
async def lifespan(app):
    worker = asyncio.create_task(fleet.work(agent, local=True, stop=(stop := asyncio.Event())))
    yield
    stop.set()
    await worker


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(stateloop.StateloopError, lambda request, error: JSONResponse({"error": str(error)}, 409))
app.get("/")(lambda: FileResponse(Path(__file__).with_suffix(".html")))


async def view(user):
    """Only what the customer may see, and then the answer as it comes."""
    update = None
    while await runs.list(tags={"user": user}):
        trace = await runs.trace(f"chat:{user}")
        asks = [call.id for call in trace.run.pending if call.question]
        yield {"type": "Chat", "lines": trace.transcript, "asks": asks, "reason": trace.run.reason}
        if isinstance(update, Run):
            return
        async for update in runs.watch(trace.run.id, after=trace.run):
            if isinstance(update, MessageDelivered):
                break
            if isinstance(update, TextDelta | Discard):
                yield {"type": type(update).__name__, "text": getattr(update, "text", "")}


@app.get("/chat")
async def chat(user: str):
    lines = (f"retry: 1000\ndata: {json.dumps(jsonable(event))}\n\n" async for event in view(user))
    return StreamingResponse(lines, media_type="text/event-stream")


@app.post("/say")
async def say(user: str, text: str = Body(), id: str = Body()):
    """`id` comes from the page, so a request that is sent twice counts once."""
    try:
        await agent.asubmit(text, run_id=f"chat:{user}", tags={"user": user, "first-message": id})
    except stateloop.RunExists:
        await runs.send(f"chat:{user}", text, message_id=id, by=user)


@app.post("/answer")
async def answer(user: str, text: str = Body(), id: str = Body()):
    if any(call.id == id and call.question for call in (await runs.get(f"chat:{user}")).pending):
        await runs.answer(f"chat:{user}", id, text, by=user)


@app.post("/stop")
async def stop(user: str):
    if (await runs.info(f"chat:{user}")).state == "awaiting-model":
        await runs.cancel(f"chat:{user}", by=user)


@app.get("/approvals")
async def approvals():
    return {info.id: jsonable((await runs.get(info.id)).pending) for info in await runs.list(reason="approval")}


@app.post("/approvals")
async def approve(run_id: str = Body(), call_id: str = Body()):
    await runs.approve(run_id, call_id, by="manager")


@app.post("/webhook")
async def webhook(reference: str = Body(), status: str = Body()):
    return jsonable(await runs.signal(reference, status))
