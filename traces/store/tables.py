"""The store's format: its version, and the columns of each table as DuckDB types.

Adding a column needs no new version: older files read as NULL there. Raise the version when older code
would misread a new file.
"""

FORMAT_VERSION = 1

MAP = "MAP(VARCHAR, VARCHAR)"

# A batch counts once its file of this table exists, so that file is published last.
COMMIT_TABLE = "trajectories"


def _columns(**columns: str) -> dict[str, str]:
    # `origin` is the write that a row came from. It stays the same through compaction.
    return {**columns, "origin": "VARCHAR"}


_SCORE = {"scorer": "VARCHAR", "version": "VARCHAR", "solved": "BOOLEAN", "score": "DOUBLE"}
_JUDGEMENT = {"trajectory_id": "VARCHAR", "score_index": "BIGINT", "run_id": "VARCHAR", **_SCORE}

TABLES: dict[str, dict[str, str]] = {
    "runs": _columns(
        run_id="VARCHAR",
        study="VARCHAR",
        command="VARCHAR",
        started_at="TIMESTAMPTZ",
        plan_id="VARCHAR",
        config="VARCHAR",
        environment=MAP,
        added_components=MAP,
        levels="VARCHAR",
    ),
    "plans": _columns(
        plan_id="VARCHAR",
        episode_key="VARCHAR",
        arm_id="VARCHAR",
        env="VARCHAR",
        replicate="BIGINT",
        task_id="VARCHAR",
        sample="BIGINT",
        role="VARCHAR",
    ),
    "arms": _columns(
        arm_id="VARCHAR",
        run_id="VARCHAR",
        model="VARCHAR",
        scaffold="VARCHAR",
        backend="VARCHAR",
        strategy="VARCHAR",
        components=MAP,
        tags=MAP,
        fingerprints=MAP,
        play_id="VARCHAR",
        revisions=MAP,
        adjustments=MAP,
        files=MAP,
        neutral=MAP,
    ),
    "modules": _columns(
        arm_id="VARCHAR",
        run_id="VARCHAR",
        module_index="BIGINT",
        module_id="VARCHAR",
        prompt="VARCHAR",
        model="VARCHAR",
        temperature="DOUBLE",
    ),
    "steps": _columns(
        trajectory_id="VARCHAR",
        step="BIGINT",
        segment="BIGINT",
        source="VARCHAR",
        module_id="VARCHAR",
        thought="VARCHAR",
        action="VARCHAR",
        observation="VARCHAR",
        shown_whole="BOOLEAN",
        shown="VARCHAR",
        started_at="TIMESTAMPTZ",
        model_s="DOUBLE",
        tool_s="DOUBLE",
    ),
    "tool_calls": _columns(
        trajectory_id="VARCHAR",
        step="BIGINT",
        call_index="BIGINT",
        name="VARCHAR",
        arguments="VARCHAR",
        result="VARCHAR",
        result_start="BIGINT",
        result_length="BIGINT",
        is_error="BOOLEAN",
        call_id="VARCHAR",
        invented_id="BOOLEAN",
    ),
    "attempts": _columns(
        trajectory_id="VARCHAR",
        step="BIGINT",
        attempt="BIGINT",
        reply="VARCHAR",
        verdict="VARCHAR",
        prompt_tokens="BIGINT",
        completion_tokens="BIGINT",
        reused_tokens="BIGINT",
        shared="BOOLEAN",
        cost_usd="DOUBLE",
        served_by="VARCHAR",
        request_edit="VARCHAR",
        parts="VARCHAR",
        cache_write_tokens="BIGINT",
        reasoning_tokens="BIGINT",
    ),
    "scores": _columns(**_JUDGEMENT, module_id="VARCHAR", feedback="VARCHAR", uses_gold="BOOLEAN"),
    "splits": _columns(search="VARCHAR", env="VARCHAR", task_id="VARCHAR", split="VARCHAR"),
    "candidates": _columns(
        search="VARCHAR",
        candidate_id="VARCHAR",
        parent_id="VARCHAR",
        arm_id="VARCHAR",
        change="VARCHAR",
        diff="VARCHAR",
        prompts=MAP,
        workflow="VARCHAR",
        playbook=MAP,
    ),
    "bullet_tags": _columns(search="VARCHAR", trajectory_id="VARCHAR", bullet_id="VARCHAR", tag="VARCHAR"),
    COMMIT_TABLE: _columns(
        trajectory_id="VARCHAR",
        episode_key="VARCHAR",
        run_id="VARCHAR",
        arm_id="VARCHAR",
        role="VARCHAR",
        env="VARCHAR",
        task_id="VARCHAR",
        split="VARCHAR",
        kind="VARCHAR",
        replicate="BIGINT",
        sample="BIGINT",
        seed="BIGINT",
        task_hash="VARCHAR",
        model="VARCHAR",
        weights="VARCHAR",
        backend="VARCHAR",
        strategy="VARCHAR",
        scaffold="VARCHAR",
        input="VARCHAR",
        gold="VARCHAR",
        end_reason="VARCHAR",
        answer="VARCHAR",
        error="VARCHAR",
        **_SCORE,
        n_steps="BIGINT",
        prompt_tokens="BIGINT",
        completion_tokens="BIGINT",
        cost_usd="DOUBLE",
        duration_s="DOUBLE",
        started_at="TIMESTAMPTZ",
        metadata=MAP,
    ),
}
