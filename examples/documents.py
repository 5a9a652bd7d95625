"""A long task: `python documents.py FOLDER` writes a note on each document into ./notes.

Stop it whenever you like. Running the same command again carries on where it was.
"""

import hashlib
import sys
from pathlib import Path
from urllib.parse import quote

from stateloop import Agent, Limits, read_result, tool
from stateloop.tools import file_tools

folder, notes = Path(sys.argv[1]).resolve(), Path("notes")


@tool(idempotent=True)
def save_note(document: str, note: str) -> str:
    """Save the note on one document, replacing any earlier one.

    Args:
        document: Its path, as list_files gives it.
        note: What it says, in a paragraph.
    """
    notes.mkdir(exist_ok=True)
    (notes / f"{quote(document, safe='')}.md").write_text(note, encoding="utf-8")
    return "Saved."


agent = Agent(
    tools=[*file_tools(folder), save_note, read_result],
    name="documents",
    limits=Limits(max_steps=None, max_cost=5.00),
)
run = agent.run(
    "Read every document in the folder, and save a note on each. Then say what they have in common.",
    run_id=f"documents-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}",
)
print(run.output if run.state == "finished" else run.explain())
