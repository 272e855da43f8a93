-- Many systems at once.

-- An arm's place among those of its environment. They are held against each other on the tasks that all of them
-- scored. One that scored under half as many tasks as another would leave too few of those, so it has no rank.
create view leaderboard as
with
    rated as materialized (
        select env, arm_id, task, avg(value) as rate
        from _measured('_unsplit', 'solved')
        join (select distinct env, arm_id from trajectories anti join _design_arms using (arm_id)) on arm = hash(env, arm_id)
        where value is not null
        group by all
    ),
    systems as materialized (
        select env, arm_id, count(*) as n_scored, avg(rate) as own_rate,
            2 * count(*) >= max(count(*)) over (partition by env) as is_ranked
        from rated
        group by env, arm_id
    ),
    shared as (
        from rated
        join (select env, arm_id, count(*) over (partition by env) as n_systems from systems where is_ranked) using (env, arm_id)
        qualify count(*) over (partition by env, task) = n_systems
    ),
    vectors as materialized (
        select env, arm_id, n_systems, count(*) as n, list(rate order by task) as rates, round(sum(rate), 9) as total,
            sum(rate * rate) as squares, row_number() over (partition by env order by total desc, arm_id) as place
        from shared
        group by env, arm_id, n_systems
    ),
    pairs as (
        select env, own.arm_id, other.place - own.place as apart, own.n, own.n_systems, own.total - other.total as lead,
            own.squares + other.squares - 2 * list_dot_product(own.rates, other.rates) as squared,
            _normal_p(_centre(own.n, lead) / _standard_error(own.n, lead, squared, 1)) as p
        from vectors as own join vectors as other using (env)
        where own.arm_id != other.arm_id
    ),
    ranges as (
        select env, arm_id, bool_or(p >= 0.05) filter (apart = 1) as is_tied,
            count(*) filter (lead < 0 and p * (n_systems - 1) < 0.05) as n_above,
            count(*) filter (lead > 0 and p * (n_systems - 1) < 0.05) as n_below
        from pairs
        group by env, arm_id
    )
select
    env,  -- The environment.
    if(n is null, null, rank() over (partition by env order by total desc nulls last)) as rank,  -- By `solve_rate`. NULL if it has none.
    model,
    strategy,
    scaffold,
    components,
    total / n as solve_rate,  -- On the shared tasks.
    _wilson(total / n, n, -1) as ci_low,  -- Its 95% interval.
    _wilson(total / n, n, 1) as ci_high,  -- Its upper end.
    if(n is null, null, 1 + coalesce(n_above, 0)) as best_rank,  -- The best rank that the episodes allow, at 95%.
    n_systems - coalesce(n_below, 0) as worst_rank,  -- The worst.
    is_tied as tied_with_next,  -- A paired test cannot tell it from the one below. NULL for the last.
    coalesce(n, 0) as n_tasks,  -- The shared tasks.
    n_scored,  -- The tasks that it scored.
    own_rate,  -- Its solve rate on all of those.
    tags,
    arm_id
from systems left join vectors using (env, arm_id) left join ranges using (env, arm_id) left join _arm_labels using (arm_id)
order by env, place nulls last, arm_id;
