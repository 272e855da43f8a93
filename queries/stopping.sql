-- How often a study was looked at, the level at which its last look is tested, and when a run may stop.
-- docs/statistics.md explains them.

-- The level of a study's nth look. The first has to have all 5%, since nobody knows then that another will follow.
create macro _look_alpha(look) as if(look = 1, 0.05, 0.05 / pow(least(greatest(look, 4), 12), 2))::double;

-- The part of its look's level that a round of `--until-decided` gets, from the share of the plan that is played. This is
-- Wang and Tsiatis's boundary of shape 0.25 for ten looks. Rounds before the first tenth are as strict as that one.
create macro _round_share(played_share) as _normal_p(2.2 * pow(greatest(played_share, 0.1), -0.25)) / 0.05;

create macro _alpha(look, played_share) as _look_alpha(look) * if(played_share is null, 1, _round_share(played_share));

-- A look at so little that no verdict was possible costs nothing. It takes six tasks that moved to show an effect,
-- and a number of ties that depends on the margin to rule one out.
create macro _could_decide(n_units, n_moved, margin, is_gate) as
    n_moved >= 6 or n_units * margin >= if(is_gate, pow(_z95(), 2) * (1 - margin), _z95() * sqrt(2) - 2 * margin);

-- The arms whose latest episodes come from a plan that was played until decided, and the share of that plan which each
-- has played. In a store without such a run, no plan or episode is read.
create view _watched_arms as
with
    planners as materialized (
        select run_id, plan_id, started_at, coalesce(try(config::json ->> 'until_decided') = 'true', false) as is_watched
        from _file_runs
        where command = 'run'
        qualify bool_or(is_watched) over ()
    ),
    played as materialized (
        select episode_key, env, arm_id, plan_id, planners.started_at, is_watched
        from _file_trajectories join planners using (run_id)
        where end_reason != 'aborted' and role = 'study'
    ),
    latest as (select env, arm_id, arg_max(plan_id, started_at) as plan_id from played group by all)
select env, arm_id, count(distinct played.episode_key) / count(distinct episode_key) as played_share
from _file_plans
semi join (from latest where plan_id in (select plan_id from played where is_watched)) using (plan_id, env, arm_id)
left join (select episode_key from played) as played using (episode_key)
where role = 'study'
group by env, arm_id;

-- For each effect whose arms grew in stages, this counts the looks: the earlier stages that could have given a verdict, and the
-- last. It takes tables of `_comparisons`, `_designs`, `_measured` and `_task_contrasts`. Where no arm grew, no episode is paired.
create macro _looks(comparisons, designs, measured, contrasts, margin, is_gate) as table
with
    grown as (select arm from query_table(measured) group by arm having min(stage) < max(stage)),
    all_sides as (select distinct effect_id, hash(env, arm_id) as arm, weight > 0 as is_level from query_table(comparisons)),
    sides as materialized (from _few('all_sides') qualify bool_or(arm in (from grown)) over (partition by effect_id)),
    numbered as (
        select arm, part, task, stage, row_number() over (partition by arm, part, task order by turn) as nth
        from query_table(measured) semi join sides using (arm)
    ),
    -- Nothing can be compared until both sides have it, so one commit's run after another's is a single look.
    paired as (
        select effect_id, part, task, nth, max(stage) as stage
        from numbered join sides using (arm)
        group by effect_id, part, task, nth
        having count(distinct is_level) = 2
    ),
    by_stage as (
        select effect_id, part,
            sum(count(*) filter (nth = 1)) over so_far as n_units,
            sum(count(*) filter (nth = 1 and contrast != 0)) over so_far as n_moved,
            stage = max(stage) over (partition by effect_id, part) as is_last
        from paired join query_table(contrasts) using (effect_id, part, task)
        group by effect_id, part, stage
        window so_far as (partition by effect_id, part order by stage)
    )
select effect_id, part, count(*) as n_looks
from by_stage join (select effect_id, span from query_table(designs)) using (effect_id)
where is_last or _could_decide(n_units, n_moved, margin / span, is_gate)
group by effect_id, part;

-- What `_outlook` needs of a row of `_tests`.
create macro _sums_of(test) as
    {'n': test.n, 'total': test.total, 'squares': test.squares, 'scale': test.cautious_scale, 'error': test.standard_error};

-- From a table of `_attribution`, this gives each contrast with `is_open`: whether a run should go on for its sake. A contrast is
-- also closed if the rest of the plan is unlikely to decide it, that is, even if the effect drifts as far as it plausibly can.
create macro _outlook(effects) as table
with
    -- No number of tasks decides a confounded one.
    rows as (
        select *, unnest(details) from query_table(effects) where estimand = 'contrast' and verdict is not null
    ),
    at_the_end as (
        select *, coalesce(played_share, 1) as share,
            _alpha(look, 1) as last_alpha,
            _z95() * sums.error * sqrt(1 - share) as drift,
            _normal_z(last_alpha / n_rivals) * sums.error * sqrt(share) as least_shown,
            _normal_z(last_alpha) * _standard_error(sums.n / share, sums.total / share, sums.squares / share, sums.scale) as reach,
            not _may_be_worse(better, cautious_low, cautious_high, margin) as passes
        from rows
    )
select * exclude (share, last_alpha, drift, least_shown, reach), if(is_suite, if(passes, 'passes', 'fails'), verdict) as standing, case
    when n_tasks = 0 then true
    when is_suite then not passes and effect * better + drift - reach > -margin
    -- A component that has not acted yet may well do so on a later task.
    when verdict = 'never acted' then n_needed is not null
    else verdict = 'undecided' and (abs(effect) + drift > least_shown or greatest(abs(effect) - drift, 0) + reach < margin)
end as is_open
from at_the_end;
