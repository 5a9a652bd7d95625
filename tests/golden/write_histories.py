"""Writes format-1/histories.*. Run it once, with the Python of release 0.1.0, from the tests folder:

python -m golden.write_histories [SEEDS] [FOLDER]
"""

import json
import logging
import lzma
import os
import sqlite3
import sys
import tempfile
import traceback
from contextlib import chdir, closing
from pathlib import Path

from histories import History

from stateloop import Runs

from .observe import fingerprint
from .write import FOLDER

if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 60
    folder = Path(sys.argv[2]).resolve() if sys.argv[2:] else FOLDER
    os.environ["LOGNAME"] = "someone"  # The default of `by`.
    logging.disable()
    traceback.format_exception = lambda error: [repr(error)]  # With no paths.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        runs = Runs("runs.db")
        for seed in range(seeds):
            list(History(seed, runs.store).play(20))
        with closing(sqlite3.connect("runs.db")) as db:
            ids = [run_id for (run_id,) in db.execute("SELECT id FROM runs ORDER BY id")]
            db.execute("VACUUM INTO 'whole.db'")
        expected = {run_id: fingerprint(runs, run_id) for run_id in ids}
        with (folder / "histories.db.xz").open("xb") as file:
            file.write(lzma.compress(Path("whole.db").read_bytes()))
        (folder / "histories.json").write_text(json.dumps(expected, indent=0) + "\n", encoding="utf-8")
