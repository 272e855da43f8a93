-- From an effect to its evidence: the tasks that a factor flipped, and where their episodes part.

-- For a table of (baseline_id, level_id), each field of each step in which the two episodes differ.
-- `source` differs where one of them has ended.
create macro _step_differences(episode_pairs) as table
with
    ids as (select distinct baseline_id, level_id from query_table(episode_pairs)),
    a as (select baseline_id, level_id, _steps.* from ids join _steps on trajectory_id = baseline_id),
    b as (select baseline_id, level_id, _steps.* from ids join _steps on trajectory_id = level_id),
    fields as (
        select
            baseline_id, level_id, step,
            unnest(range(5)) as place,
            unnest(['source', 'thought', 'action', 'observation', 'shown']) as field,
            unnest([a.source, a.thought, a.action, a.observation, a.shown]) as first,
            unnest([b.source, b.thought, b.action, b.observation, b.shown]) as second
        from a full join b using (baseline_id, level_id, step)
    )
from fields where first is distinct from second;

create macro _flips(factor_names, given_baselines) as table
with
    all_settings as materialized (from _settings),
    all_levels as materialized (from _levels('all_settings', factor_names, given_baselines)),
    all_pairs as materialized (from _arm_pairs('all_levels', 'all_settings')),
    all_legs as materialized (from _pair_legs('all_pairs')),
    all_measured as materialized (from _measured('_unsplit', 'solved')),
    examples as materialized (
        select distinct on (effect_id, flip.task)
            env, model, factor, level, baseline, contrast, a.trajectory_id as baseline_id, b.trajectory_id as level_id
        from _task_contrasts('all_legs', 'all_measured') as flip
        join all_pairs using (effect_id)
        join all_measured as a on a.arm = hash(env, base_arm) and a.task = flip.task
        join all_measured as b on b.arm = hash(env, level_arm) and b.task = flip.task
        where contrast != 0 and b.value - a.value = sign(contrast)
        order by effect_id, flip.task, a.sample != b.sample, a.sample, baseline_id, level_id
    ),
    divergences as (
        select baseline_id, level_id, min(step) as diverges_at, arg_min(field, (step, place)) as differs_in
        from _step_differences('examples')
        group by baseline_id, level_id
    )
select
    env,  -- The environment.
    model,  -- As in `attribution`.
    factor,  -- The factor.
    level,  -- The value that flipped the task.
    baseline,  -- The value that it is compared with.
    replicate,  -- The task's replicate.
    task_id,  -- The task.
    contrast,  -- Its solve rate at the level minus that at the baseline. Above 0 is a win.
    baseline_id,  -- An episode of it at the baseline.
    level_id,  -- One at the level, with the other outcome. `traces diff` takes the two.
    diverges_at,  -- The first step at which they differ. NULL if none does, or they have no steps.
    differs_in  -- `thought`, `action`, `observation`, `shown`, or `source` where one had ended. NULL as above.
from examples
join (select trajectory_id as level_id, replicate, task_id from _file_trajectories) using (level_id)
left join divergences using (baseline_id, level_id)
order by env, model, factor, level, contrast, replicate, try_cast(task_id as bigint), task_id;

-- A task that counts among the `wins` or `losses` of a contrast, with a pair of episodes that shows it.
-- Example: from flips('scaffold', 'react')
create macro flips(factor, baseline := null) as table
from _flips(_as_list(factor), _as_list(baseline))
where (from _check_factors(_as_list(factor), _as_list(baseline)));
