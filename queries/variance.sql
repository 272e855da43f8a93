-- Model or loop?

-- An environment on which two or more models each ran under two or more harnesses. The shares split the variance
-- of those systems' solve rates, over the tasks that all of them scored. docs/statistics.md has the method.
create view variance_shares as
with recursive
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
    board as materialized (
        select env, model, harness, count(*) as n_scored, 2 * n_scored >= max(n_scored) over (partition by env) as is_full
        from rated
        group by env, model, harness
    ),
    used as (
        select env, model, harness, count(*) over (partition by env) as n_cells
        from (from board where is_full qualify count(*) over (partition by env, model) > 1)
        qualify count(distinct model) over (partition by env) > 1
    ),
    -- The tasks are dealt into at most 100 lots, which are drawn anew in each round but round 0.
    lots as materialized (
        select env, model, harness, lot, count(*) as n, sum(rate) as total
        from (
            select *, dense_rank() over (partition by env order by task) % 100 as lot
            from (from rated join used using (env, model, harness) qualify count(*) over (partition by env, task) = n_cells)
        )
        group by all
    ),
    weights as (
        select round, lot, if(round = 0, 1, -ln((md5_number_upper(round || '/' || lot) % 1000000 + 0.5) / 1000000)) as weight
        from range(101) as rounds(round), range(100) as numbers(lot)
    ),
    cells as materialized (
        select env, round, model, harness, sum(n)::bigint as n_tasks, sum(weight * total) / sum(weight * n) as rate
        from lots join weights using (lot)
        group by all
    ),
    -- What an additive fit leaves. Taking out each side's means in turn gets there, on a full grid at once.
    fits(env, round, model, harness, rest, pass, moved) as (
        select env, round, model, harness, rate, 0, 1.0::double from cells
        union all
        select env, round, model, harness, rest - shift, pass + 1, max(abs(shift)) over (partition by env)
        from (
            select *, avg(rest) over (partition by env, round, if(pass % 2 = 0, hash(model), hash(harness))) as shift
            from fits
            where pass < 2 or moved > 1e-5 and pass < 200
        )
    ),
    deviations as (
        select *,
            rate - avg(rate) over (partition by env, round) as total,
            avg(rate) over (partition by env, round, model) - avg(rate) over (partition by env, round) as of_model,
            avg(rate) over (partition by env, round, harness) - avg(rate) over (partition by env, round) as of_harness
        from cells
        join (from fits qualify pass = max(pass) over (partition by env)) using (env, round, model, harness)
    ),
    -- What either could explain is split evenly between the two.
    shares as materialized (
        select env, round, list(distinct model order by model) as models, count(distinct harness) as n_harnesses,
            count(*) as n_systems, any_value(n_tasks) as n_tasks, stddev_pop(rate) as sd,
            if(sd > 1e-9, sum(pow(total, 2)), null) as all_squares, sum(pow(rest, 2)) / all_squares as other,
            (sum(pow(of_model, 2)) - sum(pow(of_harness, 2))) / all_squares as lead,
            (1 - other + lead) / 2 as of_models, (1 - other - lead) / 2 as of_harnesses
        from deviations
        group by env, round
    ),
    spreads as (
        select env, _z95() * stddev(of_models) as model_reach, _z95() * stddev(of_harnesses) as harness_reach,
            _z95() * stddev(other) as other_reach
        from shares
        where round > 0
        group by env
    )
select
    env,  -- The environment.
    len(models) as n_models,  -- The models that ran under two or more harnesses.
    n_harnesses,  -- Their harnesses: distinct strategies, components, prompts, tools and source.
    n_tasks,  -- Tasks that each of these systems scored.
    sd,  -- The standard deviation of their solve rates: how much there is to explain.
    of_models as model_share,  -- The share due to the model. NULL if all rates are equal.
    of_harnesses as harness_share,  -- The share due to the harness. NULL as above.
    other as interaction_share,  -- The rest, with most of the sampling noise. NULL as above.
    models,  -- The models' labels.
    greatest(0, of_models - model_reach) as model_low,  -- The 95% interval of the model's share, over tasks.
    least(1, of_models + model_reach) as model_high,  -- Its upper end.
    greatest(0, of_harnesses - harness_reach) as harness_low,  -- That of the harness's share.
    least(1, of_harnesses + harness_reach) as harness_high,  -- Its upper end.
    greatest(0, other - other_reach) as interaction_low,  -- That of the rest.
    least(1, other + other_reach) as interaction_high,  -- Its upper end.
    n_systems,  -- The pairs of a model and a harness that are used.
    n_all_systems,  -- All that the environment has.
    n_all_models  -- All its models.
from shares
join spreads using (env)
join (select env, count(*) as n_all_systems, count(distinct model) as n_all_models from board group by env) using (env)
where round = 0
order by env;
