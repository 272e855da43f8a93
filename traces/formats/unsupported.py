"""Sound files that no format here reads, each with the nearest way in."""

from .source import NotTraces, TraceFile, dig

_BY_START = {
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"SQLite format 3": "a database",
    b"%PDF": "a PDF",
}
_SPREADSHEETS = (".xls", ".ods", ".numbers", ".xlsb")


def refusal(source: TraceFile) -> NotTraces | None:
    if source.path.suffix.lower() in _SPREADSHEETS:
        return NotTraces(f"whyloop does not read {source.path.suffix} files. Save the sheet as .xlsx or CSV.")
    for start, kind in _BY_START.items():
        if source.start.startswith(start):
            return NotTraces(
                f"it is {kind}, which whyloop does not read. Give it the JSON or CSV text that is in it."
            )
    head = source.head
    if "projectHash" in head or ("sessionId" in head and dig(head, "messages", 0, "type")):
        return source.unsupported("a chat of Gemini CLI")
    if dig(head, "conversations", 0, "from"):
        return source.unsupported("in the ShareGPT format")
    if {"run_type", "inputs"} <= head.keys():
        return source.unsupported("a LangSmith export")
    if head.get("type") == "thread.started":
        return NotTraces(
            "it is what `codex exec --json` prints, which lacks the turns. Import its rollout, "
            "from ~/.codex/sessions."
        )
    if {"results", "configs", "n-shot"} <= head.keys():
        return NotTraces(
            "it has only lm-evaluation-harness's totals. Import the samples that --log_samples "
            "writes beside it."
        )
    if (
        {"id", "timestamp", "tags"} <= head.keys()
        and head.keys() & {"projectId", "project_id", "htmlPath"}
        and not dig(head, "observations", 0, "id")
    ):
        return NotTraces("it has Langfuse's traces without their calls. Export the table of observations.")
    return None
