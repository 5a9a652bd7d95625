"""The command line in a fork of a process that has imported the SDK already, which saves seconds each time."""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED = ["anthropic", "anthropic.resources.messages", "genai_prices.data", "jsonschema", "transitions", "typer"]


def _main(arguments, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), number)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("stateloop", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A child of multiprocessing would leave without them.


def cli(arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_main, args=(arguments, dict(os.environ), folder))
        process.start()
        process.join()
        out, err = (Path(folder, name).read_text(encoding="utf-8") for name in ("out", "err"))
    return subprocess.CompletedProcess(arguments, process.exitcode, out, err)
