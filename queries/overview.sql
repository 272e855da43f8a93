-- The figures that only the report and the viewer show.

-- One row: how much the store holds, and what narrows it.
create view _totals as
select
    count(*) as n_episodes,
    count(distinct hash(env, replicate, task_id)) as n_tasks,
    count(distinct arm_id) as n_arms,
    count(distinct model) as n_models,
    count(distinct env) as n_envs,
    count(*) filter (end_reason in ('error', 'aborted')) as n_errors,
    count(*) filter (end_reason = 'crashed') as n_crashes,
    (select count(distinct episode_key) from _unplayed where not _is_filtered()) as n_missing,
    _filter() as filter,
    _scorer() as scorer,
    -- A study is most often named for its environment, and then says nothing more.
    if(exists (from _other_studies) and bool_or(env != _study()), _study(), null) as study
from trajectories;

create view _scored_counts as
select count(*) as n_episodes, count(outcome) as n_scored, count(*) filter (outcome = 0) as n_failed
from (select _metric('solved', t) as outcome from trajectories as t);

-- The arms among which each gets its name: those of `solve_rates`, less those of a design.
create view _named_arms as
from (
    select env, arm_id from trajectories group by all
    union select env, arm_id from _unplayed where not _is_filtered()
)
anti join _design_arms using (arm_id)
left join _arm_labels using (arm_id)
order by env, model, strategy, scaffold, arm_id;

-- The text of each level of a component that is not simply its name, such as a prompt's.
create view _level_texts as
select distinct env, name as factor, value as level, content from _settings where kind = 'component';

-- Each component and tag in which the arms of some environment differ: its levels, and the arms that have each.
create view _varied_settings as
with by_level as (
    select name, value, list(distinct arm_id) as arms, bool_or(differs) as differs
    from (
        select *, count(distinct value) over (partition by env, name) > 1 as differs
        from _settings
        where kind in ('component', 'tag') and not is_derived
    )
    group by name, value
)
select name, list(value order by value) as levels, list(arms order by value) as arms
from by_level
group by name
having bool_or(differs)
order by name;

-- An arm on an environment, and how many of its episodes were not solved.
create view _failed_counts as
select env, arm_id, count(*) as n_failed from trajectories as t where _metric('solved', t) = 0 group by all;

-- An arm on an environment, and an end for which its episodes have no outcome.
create view _unscored_ends as
select env, arm_id, end_reason, count(*) as count, sum(count(*)) over (partition by env, arm_id)::bigint as total
from trajectories as t
-- A recorded step has no outcome to lack.
where _metric('solved', t) is null and (env != 'steps' or end_reason != 'finished')
group by env, arm_id, end_reason
order by env, arm_id, end_reason;

-- An arm on an environment, and the episodes in which a reply was asked for again: for each reason, and for `any`.
create view _regenerated_episodes as
select env, arm_id, coalesce(verdict, 'any') as reason, count(*) as n_replies, count(distinct trajectory_id) as n_episodes
from _rejections join trajectories using (trajectory_id)
where was_retried
group by grouping sets ((env, arm_id, verdict), (env, arm_id));

-- How many arms each environment has.
create view _arm_counts as select env, count(distinct arm_id) as n_arms from trajectories group by env order by env;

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

-- The tasks on which a design's episodes did better or worse with a factor than without it. Each has the two episodes
-- that show it and differ in the fewest other factors.
create macro _flipped_in_design(episodes, wanted_design, metric_name) as table
with
    design as materialized (from _stored_designs where design_id = wanted_design),
    measured as materialized (
        from _measured(episodes, metric_name)
        join (select trajectory_id, sides from _placed('design', episodes)) using (trajectory_id)
    ),
    sided as (
        select factor, part, task, trajectory_id, sides, sides[position] = '+' as is_level, _on_scale(value, cheapest) as value
        from measured join _ranges('measured', metric_name) using (env_key), (select factor, position from _design_contrasts('design'))
        where sides[position] != '.' and value is not null and metric_name != 'changes'
    ),
    contrasts as (
        select factor, part, task, round(avg(value) filter (is_level) - avg(value) filter (not is_level), 12) as contrast
        from sided
        group by all
    ),
    examples as (
        select distinct on (factor, part, task) factor, contrast, a.trajectory_id as baseline_id, b.trajectory_id as level_id
        from contrasts
        join (from sided where not is_level) as a using (factor, part, task)
        join (from sided where is_level) as b using (factor, part, task)
        where contrast != 0 and sign(b.value - a.value) = sign(contrast)
        order by factor, part, task, hamming(a.sides, b.sides), baseline_id, level_id
    )
select
    factor, split_by, replicate, task_id, _as_change(contrast, metric_name) as contrast,
    (contrast > 0) != _is_cost(metric_name) as is_win, baseline_id, level_id
from examples join (select trajectory_id as level_id, replicate, task_id, split_by from query_table(episodes)) using (level_id);
