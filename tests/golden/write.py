"""Writes format-1/. Run it once, with the Python of release 0.1.0 (commit a75aa06), from the tests folder:

    python -m golden.write sqlite
    python -m golden.write postgres

A failing golden test means that users' stores have broken. Mend the library, and do not write these again.
"""

import json
import logging
import multiprocessing
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import chdir, closing
from pathlib import Path
from typing import get_args

from fake_api import FakeApi
from servers import Postgres, postgres_programs

import stateloop
from stateloop import Runs, State
from stateloop.states.events import AnyEvent
from stateloop.states.table import Reason

from .observe import carry_on, fields, read, times
from .scenarios import HISTORIES, KILLS, SECRET, Stage, agents

FOLDER = Path(__file__).resolve().parent / "format-1"
EXPORTS = {"finished": False, "compacted": False, "two-deep": False, "killed-in-charge": False, "secret": [SECRET]}
CANNOT_GO_ON = ("context", "loaded-redacted", "secret.jsonl")


def play(store, histories):
    os.environ["LOGNAME"] = "someone"  # The default of `by`.
    logging.disable()
    whole = traceback.format_exception
    traceback.format_exception = lambda error: [re.sub(r'File ".*/', 'File "', part) for part in whole(error)]
    for history in histories:
        history(Stage(store))


def fill(store):
    """In other processes, so that some can be killed and none still has the store open."""
    for histories, code in [(HISTORIES, 0), *[([kill], -signal.SIGKILL) for kill in KILLS]]:
        process = multiprocessing.get_context("spawn").Process(target=play, args=(store, histories))
        process.start()
        process.join()
        assert process.exitcode == code, histories


def dump(url):
    program = (postgres_programs() / "pg_ctl").resolve().with_name("pg_dump")  # pg_ctl may be a link.
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=10000"]
    text = subprocess.check_output([program, *options, url], encoding="utf-8")
    # Leave out what only psql, or only this version of the server, would take.
    noise = ("--", "\\", "SET ", "SELECT pg_catalog")
    return "".join(f"{line}\n" for line in text.split("\n") if line and not line.startswith(noise))


def check_coverage(runs, ids):
    types = {event.type for run_id in ids for event in runs.events(run_id)}
    missing = {kind.model_fields["type"].default for kind in get_args(AnyEvent)} - types
    missing |= {reason for kind in get_args(Reason) for reason in get_args(kind)} - {runs.get(i).reason for i in ids}
    missing |= set(State) - {runs.get(run_id).state for run_id in ids}
    assert not missing, missing


def observe_store(store, api, client):
    runs = Runs(store)
    roots = [row.id for row in reversed(runs.list(limit=1000))]
    ids = list(roots)
    for run_id in ids:
        ids += [made.child for made in runs.trace(run_id).calls if made.child]
    check_coverage(runs, ids)
    seen = {run_id: {"read": read(runs, run_id), "times": times(runs, run_id)} for run_id in ids}
    for run_id in roots:
        if run_id not in CANNOT_GO_ON:
            seen[run_id]["carried_on"] = carry_on(store, run_id, api, client)
            assert seen[run_id]["carried_on"]["ending"] == ["finished", None], run_id
    return seen


def observe_export(path, api, client):
    store = f"{path.stem}.db"
    run = Runs(store).load(path)
    seen = {"replayed": fields(agents(store)[run.agent].replay(path)), "loaded": read(Runs(store), run.id)}
    if path.name not in CANNOT_GO_ON:
        seen["requests"] = carry_on(store, run.id, api, client)["requests"]  # Each load draws new keys.
    return seen


def changes(old, new):
    """Only what differs, since the two stores share all but their clocks and keys."""
    if not isinstance(new, dict):
        return new
    return {key: changes(old[key], value) for key, value in new.items() if value != old[key]}


def to_json(value, depth):
    """One line for each value at `depth`."""
    if not depth:
        return json.dumps(value, separators=(",", ":"))
    return "{\n" + ",\n".join(f'"{key}":{to_json(item, depth - 1)}' for key, item in value.items()) + "\n}"


def write_sqlite(api, client):
    FOLDER.mkdir()  # It fails rather than replace what is there.
    fill("runs.db")
    with closing(sqlite3.connect("runs.db")) as db:
        db.execute("VACUUM")  # Closing also takes in the log that the killed processes left.
    shutil.copyfile("runs.db", FOLDER / "runs.db")
    for run_id, redact in EXPORTS.items():
        Runs("runs.db").export(run_id, FOLDER / f"{run_id}.jsonl", redact=redact)
    return {
        "runs": observe_store("runs.db", api, client),
        "exports": {path.name: observe_export(path, api, client) for path in sorted(FOLDER.glob("*.jsonl"))},
    }


def write_postgres(api, client):
    expected = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
    assert "on_postgres" not in expected, "it is written already"
    with Postgres() as server:
        url = server.new_database()
        fill(url)
        (FOLDER / "postgres.sql").write_text(dump(url), encoding="utf-8")
        return expected | {"on_postgres": changes(expected["runs"], observe_store(url, api, client))}


def check_files():
    data = b"".join(path.read_bytes() for path in FOLDER.iterdir())
    assert len(data) < 600_000, len(data)
    assert set(re.findall(rb'"by":"(\w+)"', data)) == {b"someone"}
    for local in (FOLDER.parent, Path(stateloop.__file__).parent, tempfile.gettempdir(), socket.gethostname()):
        assert not re.search(rf"(?<!\w){re.escape(str(local))}(?!\w)".encode(), data), local


if __name__ == "__main__":
    write = {"sqlite": write_sqlite, "postgres": write_postgres}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        api = FakeApi()
        expected = write(api, api.client())
    (FOLDER / "expected.json").write_text(to_json(expected, depth=3) + "\n", encoding="utf-8")
    check_files()
