"""The study of _library.py for Inspect AI. Arguments: PAGES LOGS TASKS TEMPERATURE..."""

import json
import sys
import zlib
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, GenerateConfig, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate, system_message, use_tools
from inspect_ai.tool import Tool, tool

READS = 3

pages_path, logs, tasks, *temperatures = sys.argv[1:]
pages = json.loads(Path(pages_path).read_text())


@tool
def read() -> Tool:
    async def execute(page: int) -> str:
        """Read a page.

        Args:
            page: The page's number.
        """
        return pages[page % len(pages)]

    return execute


@scorer(metrics=[accuracy()])
def same_word() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=CORRECT if state.output.completion == target.text else INCORRECT)

    return score


def reply(
    messages: list[ChatMessage], _tools: object, _choice: object, config: GenerateConfig
) -> ModelOutput:
    texts = ["" if message.role == "assistant" else message.text for message in messages]
    start = texts[1].split()[5]
    if (done := len(texts) // 2 - 1) < READS:
        output = ModelOutput.for_tool_call("mockllm", "read", {"page": int(start) + done}, content="")
    else:
        errs = zlib.crc32(start.encode()) % 100 < 100 * config.temperature
        output = ModelOutput.from_content(
            "mockllm", "I lost my place." if errs else texts[-1].partition(" ")[0]
        )
    prompt = sum(map(len, texts)) // 4  # Without a usage, the mock would count tokens with tiktoken.
    output.usage = ModelUsage(input_tokens=prompt, output_tokens=8, total_tokens=prompt + 8)
    return output


def sample(number: int) -> Sample:
    start = number * READS
    question = f"Read {READS} pages from page {start} and give the word that begins the last."
    return Sample(question, id=str(number), target=pages[(start + READS - 1) % len(pages)].partition(" ")[0])


def arm(temperature: str) -> Task:
    return Task(
        [sample(number) for number in range(int(tasks))],
        solver=[system_message("Answer from the library."), use_tools(read()), generate()],
        scorer=same_word(),
        config=GenerateConfig(temperature=float(temperature)),
        name=f"temperature={temperature}",
    )


eval(
    [arm(temperature) for temperature in temperatures],
    model=get_model("mockllm/model", custom_outputs=reply),
    log_dir=logs,
    max_connections=100,
    display="none",
    log_realtime=False,
    log_buffer=100,  # As Inspect itself would choose for one task of 2,000 samples.
    score_display=False,
    ctl_server=False,
)
