-- Model or loop?

-- An environment on which two or more models each ran under the same two or more harnesses. The shares split
-- the variance of the solve rates in the largest full grid of those, over the tasks that all its cells scored.
create view variance_shares as
with
    -- A harness is all of an arm but its model and its tags.
    harnesses as materialized (
        select env, model, arm_id, dense_rank() over (order by list((name, value) order by name)) as harness
        from _settings as setting
        where model is not null and kind != 'tag' and not is_derived and not _goes_with('model', 'label', setting)
        group by env, model, arm_id
    ),
    rated as materialized (
        select env, model, harness, task, avg(value) as rate
        from _measured('_unsplit', 'solved') join harnesses on arm = hash(env, arm_id)
        where value is not null
        group by all
    ),
    met as materialized (select env, model, list(distinct harness) as harness_set from rated group by env, model),
    shared_sets as (
        select distinct env, list_sort(list_intersect(a.harness_set, b.harness_set)) as common
        from met as a join met as b using (env)
        where a.model < b.model and len(common) > 1
    ),
    largest as (
        select distinct on (env) env, common, list(model order by model) as models
        from shared_sets join met using (env)
        where list_has_all(harness_set, common)
        group by env, common
        order by env, count(*) * len(common) desc, models, common
    ),
    balanced as (
        from rated join largest using (env)
        where list_contains(models, model) and list_contains(common, harness)
        qualify count(*) over (partition by env, task) = len(models) * len(common)
    ),
    cells as (select env, model, harness, count(*) as n_tasks, favg(rate) as rate from balanced group by all),
    deviations as (
        select *,
            rate - avg(rate) over (partition by env) as total,
            avg(rate) over (partition by env, model) - avg(rate) over (partition by env) as of_model,
            avg(rate) over (partition by env, harness) - avg(rate) over (partition by env) as of_harness
        from cells
    ),
    squares as (
        select env, list(distinct model order by model) as models, count(distinct harness) as n_harnesses,
            any_value(n_tasks) as n_tasks, stddev_pop(rate) as sd,
            if(sd > 1e-9, sum(pow(total, 2)), null) as all_squares,
            sum(pow(of_model, 2)) as model_squares,
            sum(pow(of_harness, 2)) as harness_squares,
            sum(pow(total - of_model - of_harness, 2)) as other_squares
        from deviations
        group by env
    )
select
    env,  -- The environment.
    len(models) as n_models,  -- The grid's models.
    n_harnesses,  -- Its harnesses: distinct strategies, components, prompts, tools and source.
    n_tasks,  -- Tasks that every cell scored.
    sd,  -- The standard deviation of the cells' solve rates: how much there is to explain.
    model_squares / all_squares as model_share,  -- The share due to the model. NULL if all cells are equal.
    harness_squares / all_squares as harness_share,  -- The share due to the harness. NULL as above.
    other_squares / all_squares as interaction_share,  -- The rest, with most of the sampling noise. NULL as above.
    models  -- The models' labels.
from squares
order by env;
