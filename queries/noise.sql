-- How much outcomes change when nothing else does.

-- An arm on an environment that `--aa` played twice. Nothing was changed, so all that differs is noise.
create view noise_floor as
with
    by_task as (
        select env, arm_id,
            avg(_metric('solved', again) - _metric('solved', first)) as contrast,
            avg(abs(_metric('solved', again) - _metric('solved', first))) as flipped
        from repeats as again join trajectories as first using (env, arm_id, replicate, task_id, sample)
        where coalesce(again.task_hash = first.task_hash, true)
        group by env, arm_id, replicate, task_id, first.task_hash
    ),
    sums as (
        select env, arm_id, count(contrast) as n, avg(flipped) as flip_rate,
            fsum(contrast) as total, fsum(contrast * contrast) as squares
        from by_task
        group by all
    )
select
    env,  -- The environment.
    model,
    strategy,
    scaffold,
    components,
    n as n_tasks,  -- Tasks scored both times.
    flip_rate,  -- The share of episodes whose outcome changed. NULL with no task, as are the next three.
    total / n as effect,  -- The repeat's solve rate minus the first one's. Its true value is 0.
    _interval(n, total, squares, -1) as ci_low,  -- Its 95% interval: an effect of that size can be noise.
    _interval(n, total, squares, 1) as ci_high,  -- Its upper end.
    tags,
    arm_id
from sums left join _arm_labels using (arm_id)
order by env, model, strategy, scaffold, arm_id;
