"""What a release makes of a saved run, through documented fields only. The writer and the tests share it."""

import json
from hashlib import sha256

from stateloop import Limits
from stateloop.testing import call, reply

from .scenarios import agents

# Fields are named, so that a later release may add others.
RUN = "agent parent state reason detail stop_details text steps cost cache_savings seconds messages effects_after_fork"
USAGE = "input_tokens output_tokens cache_creation_input_tokens cache_read_input_tokens"
LIMITS = "max_steps max_tokens max_total_tokens max_cost max_seconds max_repeats max_result_chars max_reply_chars"
PENDING = "id name input reason"
CALL = "step id name input ran content is_error child"
INDEX = "agent parent title state reason steps tokens cost events live queued submitted interrupted"

ROOMY = Limits(max_steps=99, max_tokens=16_000, max_total_tokens=None, max_cost=None, max_seconds=None, max_repeats=9)


def pick(source, names):
    return {name: getattr(source, name) for name in names.split()}


def fields(run):
    return pick(run, RUN) | {
        "usage": pick(run.usage, USAGE),
        "limits": pick(run.limits, LIMITS),
        "pending": [pick(waiting, PENDING) for waiting in run.pending],
    }


def read(runs, run_id):
    trace = runs.trace(run_id)
    return fields(runs.get(run_id)) | {
        "states": trace.states,
        "calls": [pick(made, CALL) for made in trace.calls],
        "index": pick(runs.info(run_id), INDEX),
    }


def fingerprint(runs, run_id):
    """Of the run as it stands and as it stood after each step, with the keys that its open calls would get."""
    seen = [read(runs, run_id)]
    for step in (*range(runs.info(run_id).steps), None):
        run = runs.get(run_id, step=step)
        seen += [fields(run), [made.idempotency_key for made in run.calls]]
    return sha256(json.dumps(seen).encode()).hexdigest()[:12]


def times(runs, run_id):
    """Apart from `read`, since loading an export changes them."""
    return pick(runs.info(run_id), "created_at updated_at")


def answer(request):
    """Make one new call, then answer. Its id and the usage are fixed here, so that no release has a say in them."""
    usage = {"input_tokens": 100, "output_tokens": 10}
    if "tool_choice" in request or "toolu_new" in str(request["messages"]):
        return reply('{"total": 1}', usage=usage)
    return reply(call("look", order=9) | {"id": "toolu_new"}, usage=usage)


def carry_on(store, run_id, api, client):
    """Take a run to its end by one fixed recipe, and note the bytes that reach the API and the keys that tools get."""
    api.always(answer)
    api.raw.clear()
    keys = []
    family = agents(store, client)
    runs = family["clerk"].runs
    run = runs.get(run_id)

    def watch(ctx):
        keys.append(f"{ctx.run_id} {ctx.call_id} {ctx.idempotency_key}")

    def resume(**options):
        return family[run.agent].resume(run_id, deps=watch, **options)

    # A killed call is not in doubt until the first resume, and one in doubt may then need approval.
    for _ in range(3):
        for waiting in run.pending:
            if waiting.reason == "approval":
                runs.approve(run_id, waiting.id)
            else:
                runs.resolve(run_id, waiting.id, retry=True)
        run = resume(limits=ROOMY if run.state == "capped" else None)
    if not api.raw:
        run = resume(message="Go on.")
    return {
        "requests": [sha256(body).hexdigest()[:16] for body in api.raw],
        "keys": sorted(keys),  # The calls of one reply run at once.
        "ending": [run.state, run.reason],
    }
