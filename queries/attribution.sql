-- What each factor was worth.

create macro _is_cost(metric_name) as metric_name not in ('solved', 'score');

create macro _without_nulls(items) as [item for item in items if item is not null];

-- The trajectories as attribution reads them. `split_by` is what `--by` splits them by.
create view _unsplit as select *, 0 as split_by from trajectories;

-- Each episode's metric and task. Texts become hashes here, as every row is about to meet many legs.
create macro _measured(episodes, metric_name) as table
with
    hashed as materialized (
        select
            trajectory_id, hash(env, arm_id) as arm, replicate, sample, hash(split_by) as part,
            hash(env, replicate, task_id) as task_name,
            if(task_hash is null, null, hash(task_hash)) as content,
            _metric(metric_name, t) as value,
            if(value is null or _is_cost(metric_name), null, hash(scorer, scorer_version)) as judge,
            if(weights is null, null, hash(weights)) as weights,
            run_id in (select run_id from _file_runs where command = 'run') as is_ours
        from query_table(episodes) as t
        where end_reason != 'skipped'
    ),
    -- An episode that does not know its task's content has the only one that goes by that name.
    only_contents as (
        select task_name, min(content) as only_content from hashed group by task_name having min(content) = max(content)
    )
select * exclude (task_name, content, only_content), hash(task_name, coalesce(content, only_content)) as task
from hashed left join only_contents using (task_name);

-- Each effect's contrast on each task that one of its arms met: NULL unless some comparison has all its legs.
create macro _task_contrasts(legs, measured) as table
with
    -- In the order of tasks, the legs of a comparison arrive together and are summed in the CPU's cache.
    outcomes as materialized (
        select
            arm, part, task, any_value(replicate) as replicate, avg(value) as value,
            min(judge) as judge_min, max(judge) as judge_max, min(weights) as weights_min, max(weights) as weights_max,
            bool_and(weights is not null) as has_weights, bool_and(is_ours) as is_ours
        from query_table(measured)
        group by arm, part, task
        order by task
    ),
    -- Passing through one row tells the planner that legs are few, so that the join keeps that order.
    few_legs as (
        select unnest(list({'comparison_id': comparison_id, 'weight': weight, 'arm': hash(env, arm_id)}), recursive := true)
        from query_table(legs)
    ),
    comparisons as (
        select comparison_id, effect_id, spans_models, count(*) as n_legs from query_table(legs) group by all
    ),
    sums as (
        select
            comparison_id, part, task, any_value(replicate) as replicate, count(value) as n_values,
            sum(weight * value) as contrast,
            -sum(least(weight, 0) * value) as without,
            coalesce(min(judge_min) != max(judge_max), false) as judges_differ,
            coalesce(min(weights_min) != max(weights_max), false) as weights_differ,
            bool_and(has_weights) as has_weights, bool_and(is_ours) as is_ours
        from outcomes join few_legs using (arm)
        group by comparison_id, part, task
    ),
    graded as materialized (
        select
            * exclude (comparison_id, n_values, n_legs),
            case when n_values = n_legs then judges_differ or weights_differ and not spans_models end as is_mixed
        from sums join comparisons using (comparison_id)
    ),
    -- A comparison across scorers or weights counts only where its effect has no other.
    marked as (
        select *, coalesce(is_mixed = only_mixed, false) as counts
        from graded join (select effect_id, part, bool_and(is_mixed) as only_mixed from graded group by all)
            using (effect_id, part)
    )
select
    effect_id, part, task, any_value(replicate) as replicate,
    round(avg(contrast) filter (counts), 12) as contrast,
    avg(without) filter (counts) as without,
    bool_or(judges_differ) filter (counts) as judges_differ,
    bool_or(weights_differ and not spans_models) filter (counts) as weights_differ,
    bool_and(is_ours or has_weights and not weights_differ) filter (counts or only_mixed is null) as is_controlled
from marked
group by effect_id, part, task;

-- All of attribution. Beside the public columns it has `split_by`, the gap, and what a reader needs to word a row.
create macro _attribution(episodes, factor_names, given_baselines, metric_name, given_margin) as table
with
    all_settings as materialized (from _settings),
    all_levels as materialized (from _levels('all_settings', factor_names, given_baselines)),
    all_pairs as materialized (from _arm_pairs('all_levels', 'all_settings')),
    all_axes as materialized (from _axes('all_levels')),
    all_cells as materialized (from _cells('all_axes', 'all_levels', 'all_settings', 'all_pairs')),
    all_grid_effects as materialized (from _grid_effects('all_axes', 'all_cells')),
    all_legs as materialized (
        from _pair_legs('all_pairs') union all from _grid_legs('all_grid_effects', 'all_axes', 'all_cells')
    ),
    all_effects as materialized (
        select *, if(estimand = 'interaction', 2, 1) as span
        from (from _pair_effects('all_pairs') union all by name from all_grid_effects)
    ),
    all_measured as (from _measured(episodes, metric_name)),
    by_task as materialized (
        select contrasts.* replace (hash(effect_id, part) as effect_id), effect_id as unsplit_id,
            -- A cost has no bound. Where no task's cost changed, its size stands in, or the interval would be a point.
            case
                when not _is_cost(metric_name) then span
                when max(abs(contrast)) over (partition by effect_id, part) = 0 then without
                else 0
            end as bound
        from _task_contrasts('all_legs', 'all_measured') as contrasts join all_effects using (effect_id)
    ),
    by_replicate as (
        select effect_id, list(mean order by replicate) as replicate_effects
        from (select effect_id, replicate, avg(contrast) as mean from by_task where contrast is not null group by all)
        group by effect_id
    ),
    standing as (
        select
            effect_id, unsplit_id, part, avg(without) as without, bool_and(is_controlled) as is_controlled,
            _without_nulls([
                case when bool_or(judges_differ) then 'the scorer''s version' end,
                case when bool_or(weights_differ) then 'the weights' end
            ]) as mixed
        from by_task
        group by effect_id, unsplit_id, part
    ),
    estimated as (
        select
            estimates.*, env, model, estimand, positions, factor, level, baseline, caveats, part, is_controlled,
            without / span as baseline_mean,
            confounders || mixed as causes,
            len(causes) = 0 as is_sound,
            hash(env, model, estimand) as family,
            coalesce(given_margin, 0.05 * if(_is_cost(metric_name), baseline_mean, 1))::double as margin,
            if(_is_cost(metric_name), -1, 1) as better
        from _estimates('by_task') as estimates
        join standing using (effect_id)
        join all_effects on all_effects.effect_id = unsplit_id
    ),
    judged as materialized (from _verdicts('estimated')),
    remarked as (
        select *, _without_nulls([
            case when not is_sound then 'the arms also differ in ' || array_to_string(causes, ', ') end,
            case when n_tasks = 0 then 'no task has a scored pair' end,
            case when hangs_on_dropped and is_sound then 'the dropped tasks could reverse this' end
        ] || caveats || [
            case when len(replicate_effects) > 1 then format(
                'by replicate {} (sd {:.3f})',
                array_to_string([format('{:+.3f}', round(mean, 3) + 0.0) for mean in replicate_effects], ' '),
                list_stddev_samp(replicate_effects)
            ) end
        ]) as remarks
        from judged left join by_replicate using (effect_id) left join _tasks_needed('judged') using (effect_id)
    )
select
    env,  -- The environment.
    model,  -- The model's label. NULL where the row spans models, or it is unknown.
    estimand,  -- `contrast`, or on a full grid of several factors also `shapley` and `interaction`.
    factor,  -- The factor. An interaction has two, as `a x b`, and so have its level and baseline.
    level,  -- The value whose effect this is.
    baseline,  -- The value that it is compared with.
    split_by,
    n_tasks,  -- Tasks with a scored pair. For a share or an interaction, tasks scored in every cell.
    n_dropped,  -- Tasks that one of the arms met, and that are not among those.
    effect,  -- Level minus baseline: the mean of the tasks' contrasts. NULL with no task.
    ci_low,  -- Its 95% interval. NULL with no task.
    ci_high,  -- Its upper end.
    if(better > 0, n_above, n_below) as wins,  -- Tasks on which the level did better. For a cost, lower is better.
    if(better > 0, n_below, n_above) as losses,  -- Tasks on which it did worse.
    p_value,  -- Exact McNemar if every contrast is -1, 0 or 1, or else the interval's z-test. NULL with no task.
    p_holm,  -- Corrected among the rows of this environment, model and estimand. NULL if confounded, or with no task.
    case
        when not is_sound then 'confounded' when is_controlled then 'controlled' else 'observational'
    end as basis,  -- `controlled` (our runs, or equal weights), `observational` (only names match) or `confounded`.
    verdict,  -- `helps`, `hurts`, `no effect` or `undecided`. NULL if confounded.
    n_needed,  -- The tasks in all that would decide it, if the rest were like these. NULL if decided, or past 10 million.
    nullif(concat_ws('; ', hole, nullif(array_to_string(remarks, '; '), '')), '') as note,  -- Missing cells, what else differs, and each replicate's effect. NULL if there is nothing to say.
    baseline_mean,
    margin,
    replicate_effects,
    hangs_on_dropped,
    hole,
    remarks
from remarked
left join _grid_holes('all_axes', 'all_cells') on grid_id = hash(env, model)
join (select hash(split_by) as part, split_by from (select distinct split_by from query_table(episodes))) using (part)
order by
    env, model, split_by, list_position(['contrast', 'gap', 'shapley', 'interaction'], estimand),
    positions, try_cast(level as double), level;

create macro _as_list(one_or_many) as
    if(typeof(one_or_many) like '%[]', try_cast(one_or_many as varchar[]), [one_or_many::varchar]);

-- Stops the query unless every factor and baseline is in the store. An empty result would read as no effect.
create macro _check_factors(factor_names, given_baselines) as table
select coalesce(bool_and(case
    when found.name is null then error(format('Unknown factor ''{}''. They are listed in the view `factors`.', asked))
    when not list_contains(levels || aliases, given) then error(format('Unknown baseline ''{}'' of {}. Its levels are in the view `factors`.', given, asked))
    else true
end), true) as is_known
from (select unnest(factor_names) as asked, unnest(given_baselines) as given)
left join _factors as found on found.name = asked;

-- An effect of a factor on an environment and model, as `traces attribute` prints it. `factor` is a name or a
-- list of names, and `baseline` a value or a list of values, where NULL picks the default. `metric` and `margin`
-- are those of the command.
-- Example: from attribution('scaffold', 'react')
create macro attribution(factor, baseline := null, metric := 'solved', margin := null) as table
select effects.* exclude (split_by, baseline_mean, margin, replicate_effects, hangs_on_dropped, hole, remarks)
from _attribution('_unsplit', _as_list(factor), _as_list(baseline), metric, margin) as effects
where effects.estimand != 'gap' and (from _check_factors(_as_list(factor), _as_list(baseline)));
