"""Each line of input holds orders, which three threads carry to their end. Their tools meddle with the store."""

import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from zipfile import ZipFile

from payer import each_store_file, payer, report

from stateloop import tool


@tool(idempotent=True)
def copy_store(order: str):
    with TemporaryDirectory(dir=".") as folder:
        each_store_file(lambda path: shutil.copy(path, folder))


@tool(idempotent=True)
def archive_store(order: str):
    with TemporaryFile(dir=".") as file, ZipFile(file, "w") as archive:
        each_store_file(archive.write)


@tool(idempotent=True)
def fork(order: str):
    child = os.fork()
    if child == 0:
        time.sleep(0.3)  # It outlives the call, and at times its parent.
        os._exit(0)
    threading.Thread(target=os.waitpid, args=(child, 0)).start()


agent = payer(copy_store, archive_store, fork)


def finish(order):
    run = agent.run(order, run_id=order)
    if run.pending:
        ledger = Path("ledger").read_text().split()
        (doubt,) = [call for call in run.pending if call.name == "pay"]
        outcome = {"result": "paid"} if order in ledger else {"retry": True}
        agent.runs.resolve(order, doubt.id, **outcome)
        run = agent.resume(order)
    report(run)


Path("ledger").touch()
for line in sys.stdin:
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(finish, line.split()))
