"""Let Harbor's Terminus hand its history to its sub-agents, and print what the model said, in order."""

import asyncio
import json
import sys
from pathlib import Path

from harbor.agents.terminus_2.terminus_2 import Terminus2
from harbor.llms.base import BaseLLM, LLMResponse
from harbor.models.agent.context import AgentContext
from harbor.models.metric import UsageInfo
from harbor.models.trial.paths import TrialPaths
from harbor.models.trial.result import TrialResult

said = []


class Model(BaseLLM):
    """Its context is full after its first reply."""

    async def call(self, prompt, **_):
        said.append(f"reply number {len(said)}.")
        turn = {"analysis": said[-1], "plan": "Go on.", "commands": [{"keystrokes": "ls\n", "duration": 0}]}
        is_sub_agent = len(said) in (2, 3, 4)
        content = said[-1] if is_sub_agent else json.dumps(turn | {"task_complete": len(said) > 1})
        usage = UsageInfo(prompt_tokens=10, completion_tokens=5, cache_tokens=0, cost_usd=0)
        return LLMResponse(content=content, usage=usage)

    def get_model_context_limit(self):
        return 1 if len(said) == 1 else 1_000_000

    def get_model_output_limit(self):
        return None


class Terminal:
    async def is_session_alive(self):
        return True

    async def send_keys(self, *_, **__):
        pass

    async def get_incremental_output(self, **_):
        return "\x1b[01;34mnotes\x1b[0m"

    capture_pane = get_incremental_output


paths = TrialPaths(Path(sys.argv[1], "notes__1"))
paths.mkdir()
agent = Terminus2(logs_dir=paths.agent_dir, model_name="openai/m")
agent._llm, agent._session, context = Model(), Terminal(), AgentContext()
asyncio.run(agent.run("List the notes.", None, context))
result = TrialResult(
    task_name="notes",
    trial_name=paths.trial_dir.name,
    trial_uri=paths.trial_dir.as_uri(),
    task_id={"path": "notes"},
    task_checksum="notes",
    config={"task": {"path": "notes"}, "agent": {"name": agent.name()}},
    agent_info=agent.to_agent_info(),
    agent_result=context,
    verifier_result={"rewards": {"reward": 1}},
)
paths.result_path.write_text(result.model_dump_json())
print(json.dumps(said))
