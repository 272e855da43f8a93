-- A study, case by case.

-- An episode of one plan, with its calls. `runners run --format markdown` prints it.
-- Example: from cases((select plan_id from runs order by started_at desc limit 1))
create macro cases(plan) as table
with calls as (
    select trajectory_id, string_agg(name, ', ' order by step, call_index) as names from tool_calls group by all
)
select
    task_id,  -- The case.
    input,  -- As it was put. NULL if unknown.
    model,  -- The model's label.
    strategy,  -- The arm's strategy.
    scaffold,  -- The arm's label.
    solved,  -- False after a crash. NULL if it was skipped, or ended in an error.
    end_reason,  -- Why it ended.
    names as calls,  -- The tools that it called, in order. NULL if it called none.
    answer,  -- NULL if the agent gave none.
    trajectory_id  -- For `traces show`.
from trajectories left join calls using (trajectory_id)
where episode_key in (select episode_key from plans where plan_id = plan)
order by replicate, task_id, model, strategy, scaffold, sample;
