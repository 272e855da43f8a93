-- Attribution, step 1 of 3: which arms are compared, and with what weights.
-- A design only has to add its rows here. The weights of each of its comparisons sum to 0.

-- From a table of weights, this lists the comparisons in which two arms asked for different models on one task, and the
-- proxy replaced both by the same. What those arms differ by was never played.
create macro _hiding_models(weights) as table
with
    asked as materialized (
        select distinct env, arm_id, task_id, asked_model, sent_model
        from _file_trajectories
        where asked_model is not null and role = 'study' and end_reason != 'aborted'
    ),
    merged as (select env, sent_model from asked group by all having min(asked_model) != max(asked_model)),
    by_arm as (
        select env, arm_id, task_id, sent_model, list(asked_model) as models
        from asked semi join merged using (env, sent_model)
        group by all
    ),
    placed as (select comparison_id, by_arm.* from by_arm join query_table(weights) using (env, arm_id) where weight != 0)
select distinct comparison_id
from placed as one join placed as other using (comparison_id, task_id, sent_model)
-- An agent may choose anew in each sample, so only arms with no model in common differ.
where not list_has_any(one.models, other.models);

-- Beside the public columns it has what the notes on an effect say.
create macro _comparisons(factor_names, given_baselines) as table
with
    levels as materialized (from _levels(factor_names, given_baselines)),
    pairs as materialized (from _pairs('levels')),
    axes as materialized (from _axes('levels')),
    cells as materialized (from _cells('axes', 'levels', 'pairs')),
    weights as (from _pair_weights('pairs') union all by name from _grid_weights('axes', 'cells')),
    numbered as materialized (
        select
            dense_rank() over (
                order by weights.env, weights.model, list_position(['contrast', 'gap', 'shapley', 'interaction'], estimand),
                    positions, try_cast(level as double), level
            ) as effect_id,  -- Numbers the effects. An effect is the mean of its comparisons.
            dense_rank() over (
                order by weights.env, weights.model, estimand, positions, level, comparison
            ) as comparison_id,  -- Numbers the comparisons. On each task, one is the sum of its arms' outcomes times their weights.
            weights.* exclude (positions, comparison),
            n_missing_cells,
            missing_cells
        from weights left join _missing_cells('axes', 'cells') as grid
            on grid.env = weights.env and grid.model is not distinct from weights.model
    )
select * replace (
    if(comparison_id in (from _hiding_models('numbered')), confounders || ['asked_model'], confounders) as confounders
)
from numbered;

create macro _as_list(one_or_many) as
    if(typeof(one_or_many) like '%[]', try_cast(one_or_many as varchar[]), [one_or_many::varchar]);

-- Stops the query unless every factor and baseline is in the store. An empty result would read as no effect.
create macro _check_factors(factor_names, given_baselines) as table
select coalesce(bool_and(case
    when not coalesce(found.varies, false) and asked in (select unnest(contrasts).factor from _stored_designs)
        then error(format('The factor ''{}'' was varied in a design. Its row is in `screen()`.', asked))
    when found.name is null
        then error(format('Unknown factor ''{}''. They are listed in the view `factors`.', asked))
    when not list_contains(levels || aliases, given)
        then error(format('Unknown baseline ''{}'' of {}. Its levels are in the view `factors`.', given, asked))
    else true
end), true) as is_known
from (select unnest(factor_names) as asked, unnest(given_baselines) as given)
left join _factors as found on found.name = asked;

-- An arm's weight in one comparison of one effect. Every row of `attribution` is computed from these, and the
-- two macros take `factor` and `baseline` alike.
-- Example: from comparisons('scaffold', 'react')
create macro comparisons(factor, baseline := null) as table
select
    effect_id,
    comparison_id,
    arm_id,  -- The arm.
    weight,  -- What its outcome is multiplied by.
    env,  -- The environment.
    model,  -- As in `attribution`, and so are the next four.
    estimand,  -- `contrast`, `gap`, `shapley` or `interaction`.
    each.factor,  -- The factor. NULL for a gap.
    level,  -- The value whose effect this is. NULL for a gap.
    each.baseline,  -- The value that it is compared with. NULL for a gap.
    confounders  -- The other settings in which these arms differ. Empty in a sound comparison.
from _comparisons(_as_list(factor), _as_list(baseline)) as each
where (from _check_factors(_as_list(factor), _as_list(baseline)))
order by effect_id, comparison_id, weight, arm_id;
