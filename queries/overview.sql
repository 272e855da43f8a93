-- The figures that only the report and the viewer show.

-- One row: how much the store holds.
create view _totals as
select
    count(*) as n_episodes,
    count(distinct hash(env, replicate, task_id)) as n_tasks,
    count(distinct arm_id) as n_arms,
    count(distinct model) as n_models,
    count(distinct env) as n_envs,
    count(*) filter (end_reason in ('error', 'aborted')) as n_errors,
    count(*) filter (end_reason = 'crashed') as n_crashes,
    (select count(distinct episode_key) from _unplayed where not _is_filtered()) as n_missing
from trajectories;

-- How many arms each environment has.
create view _arm_counts as select env, count(distinct arm_id) as n_arms from trajectories group by env order by env;

-- For a table of `_attribution`, the way from each grid's baseline to all its factors on, a share at a time.
-- A factor with several levels counts as their mean, as it does in the gap.
create macro _waterfall(effects, metric_name) as table
with
    shares as (
        select env, model, split_by, factor, avg(effect) as share, count(*) as n_levels, min(level) as level
        from query_table(effects)
        where estimand = 'shapley' and effect is not null
        group by env, model, split_by, factor
    ),
    gaps as (select env, model, split_by, baseline_mean from query_table(effects) where estimand = 'gap')
select
    shares.*,
    (share >= 0) != _is_cost(metric_name) as is_gain,
    baseline_mean + sum(share) over so_far - share as before,
    baseline_mean + sum(share) over so_far as after
from shares join gaps
    on (gaps.env, gaps.model, gaps.split_by) is not distinct from (shares.env, shares.model, shares.split_by)
window so_far as (
    partition by shares.env, shares.model, shares.split_by order by share desc, factor rows unbounded preceding
)
order by shares.env, shares.model, shares.split_by, share desc, factor;

-- The runs behind a report, latest first. Their configuration stays out, as it can hold paths and prompts.
create view _run_summaries as
select
    study,
    command,
    strftime(make_timestamp(epoch_us(started_at)), '%Y-%m-%d %H:%M UTC') as began,
    nullif(array_to_string([entry.key || ' ' || entry.value for entry in map_entries(environment)], ', '), '') as machine
from runs
where command != 'replay'
order by started_at desc;
