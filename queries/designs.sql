-- Designs that are not full grids. Each task of a screen meets arms of its own, so a side of a contrast, such as
-- "the episodes that had this part", stands in for an arm. Two weights then make it a comparison like any other.

-- Every design that a run of the chosen study has planned.
create view _stored_designs as
select distinct on (design_id)
    design_id, env, model, arm_id, kind, confirms, n_held_out, at_once, shared_draws, input_price, margin, started_at,
    contrasts::json::struct(factor varchar, level varchar, baseline varchar)[] as contrasts,
    pieces::json::struct(source varchar, text varchar, name varchar, is_pinned boolean)[] as pieces,
    cuts::json::map(varchar, varchar[]) as cuts
from _file_designs
join (select run_id, started_at from _study_runs) using (run_id)
left join (select arm_id, model from _arms) using (arm_id)
order by design_id, started_at desc;

-- The latest design of each environment and model, and the latest confirmation of its proposal.
create view _latest_designs as
with
    stored as materialized (from _stored_designs),
    latest as materialized (
        select distinct on (env, model) * from stored where confirms is null order by env, model, started_at desc
    )
select *, 0 as n_tries from latest
union all
(
    select distinct on (confirms) *, count(*) over (partition by confirms)
    from stored
    where confirms in (select design_id from latest)
    order by confirms, started_at desc
);

create view _latest_run as select max(started_at) as started_at from _study_runs where command = 'run';

-- From a table of designs, this gives each contrast and the two sides that stand in for its arms.
create macro _design_contrasts(designs) as table
select
    *, dense_rank() over (order by env, model, design_id, position) as effect_id,
    concat(design_id, '/', position, '-') as baseline_side, concat(design_id, '/', position, '+') as level_side
from (
    select design_id, env, model, if(kind in ('full', 'halves'), 'screen', kind) as estimand,
        unnest(contrasts, recursive := true), generate_subscripts(contrasts, 1) as position
    from query_table(designs)
);

-- Rows like those of `_comparisons`.
create macro _side_weights(contrasts) as table
select
    effect_id, effect_id as comparison_id, env, model, estimand, factor, level, baseline,
    unnest([baseline_side, level_side]) as arm_id, unnest([-1, 1])::double as weight,
    'component' as factor_kind, false as baseline_is_arbitrary, false as omits_outdated, false as spans_models,
    false as averages_levels, null::double as n_missing_cells, null::varchar[] as missing_cells,
    []::varchar[] as confounders,
    []::struct(name varchar, kind varchar, base_value varchar, level_value varchar)[] as parts
from query_table(contrasts);

-- The episodes of some designs. A task counts once all its episodes have been played: until then its sides differ
-- in other factors too.
create macro _placed(designs, episodes) as table
with
    planned as materialized (
        select distinct on (design_id, episode_key) design_id, episode_key, replicate, task_id, sides, is_whole
        from _file_plans semi join query_table(designs) using (design_id)
    ),
    unfinished as (from planned anti join _file_trajectories using (episode_key) where trim(sides, '.') != '')
select design_id, trajectory_id, replicate, task_id, sides, is_whole
from (from planned anti join unfinished using (design_id, replicate, task_id))
join (select episode_key, trajectory_id from query_table(episodes)) using (episode_key);

-- From a table of `_measured` with its `sides`, and one of `_design_contrasts`, this gives each episode once for each side that it is on.
-- The design says how many a side has, so there is no `turn` by which to suspect that outcomes did.
create macro _on_sides(measured, contrasts) as table
with hashed as materialized (
    select design_id, position, hash(env, baseline_side) as baseline_arm, hash(env, level_side) as level_arm
    from query_table(contrasts)
)
select episode.* replace (if(sides[position] = '+', level_arm, baseline_arm) as arm, null::double as turn)
from query_table(measured) as episode join _few('hashed') using (design_id)
where sides[position] != '.';
