"""Reading errors that have no code, by their text: the API's, and that of Bedrock, gateways and local servers."""

import re

from .error_codes import Fault


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


# These share words with an overflow, and are about something else.
NOT_ABOUT_CONTENT = _any_of(
    r"rate.?limit|per (minute|day)|throttl|quota|credit|billing|budget",
    r"deadline|time.?out|timed out|cancell?ed",
    r"mcp",
)
TOO_LONG = _any_of(
    r"(context|\b(prompt|input|request|conversation|tokens?)\b).{0,60}(exceed|overflow|too (long|large|many))",
    r"(exceed|too many|larger than|longer than).{0,60}(context|\btokens?\b|input length|model length)",
    r"maximum (context|prompt|input) (length|size)|range of input length|reduce the length",
    r"too many (total )?images|too much media|maximum of \d+ images|too many total text bytes",
    r"tokens \+ .?max_new_tokens.? must be",
    r"'body' failed to satisfy constraint",
)
FAULTS: dict[Fault, re.Pattern[str]] = {
    "thinking": _any_of(r"bound to a different conversation|invalid .?signature|thinking.{0,80}be modified"),
    "notices": _any_of(
        r"role.{0,20}system|system.{0,20}role|messages\W\d+\W+role|system message",
        r"tool_(addition|removal)|mid-conversation|invalid beta|defer_loading",
    ),
    "call-ids": _any_of(r"ids? must be unique|duplicate.{0,20}tool.?(use|call)|multiple .?tool_result"),
    "tool-references": _any_of(r"tool reference .{0,140}not found|of type .?tool_reference"),
    "files": _any_of(r"file not found|file .{0,80}(was not found|has expired)"),
    "urls": _any_of(r"unable to download|only https urls|robots\.txt|url is (disallowed|blocked)"),
    "documents": _any_of(r"pdf pages|the pdf specified|could not process pdf"),
    "media": _any_of(
        r"\.(image|document|pdf)\.source|could not process image|image (exceeds|dimensions)",
        r"image input is not supported|does not support image",
    ),
}
ABOUT_OUTPUT = _any_of(r"max_(new_|completion_|output_)?tokens|in the completion|output tokens")
ABOUT_INPUT = _any_of(r"input|prompt|context|messages")
PATH = re.compile(r"messages\.\d{1,9}\.content\.\d{1,9}(?:\.(?:tool_result|content|\d{1,9}))*")
TOKENS = re.compile(r"(\d{1,9}) (?:tokens > |\+ \d{1,9} > )")
WINDOW = re.compile(r"(?:> |maximum (?:context|prompt) length is |limit of |limit: |allowed \()(\d{3,9})")


def fault_in(text: str) -> Fault | None:
    return next((fault for fault, pattern in FAULTS.items() if pattern.search(text)), None)


def is_only_about_output(text: str) -> bool:
    """Whether it is `max_tokens` itself that is too large."""
    return bool(ABOUT_OUTPUT.search(text)) and not ABOUT_INPUT.search(text)


def number_in(text: str, pattern: re.Pattern[str]) -> int | None:
    found = pattern.search(text)
    return int(found[1]) if found else None
