-- What a study can show, before it is run.

-- What a study of `n_tasks` tasks with one sample each can show at best, which is when a factor only ever helps.
-- `n_contrasts` is the number of contrasts that Holm's correction covers. It needs no episodes.
-- Example: from study_power(60, 3)
create macro study_power(n_tasks, n_contrasts := 1) as table
with
    -- McNemar's p for w wins and no loss is 2 / 2^w.
    needed as (select floor(log2(2 * greatest(n_contrasts, 1) / 0.05))::bigint + 1 as wins),
    likely as (
        select min(effect) as effect
        from needed, (select pow(0.998, i) as effect from range(1, 8000) as sizes(i))
        where case when wins <= n_tasks then _binomial_cdf(wins - 1, n_tasks, effect) <= 0.2 end
    )
select
    if(wins <= n_tasks, wins / n_tasks, null) as smallest_effect,  -- The least that can be called `helps`. NULL if none can.
    likely.effect as likely_effect,  -- The least true effect that four studies in five would show. NULL as above.
    _interval(n_tasks, 0, 0, 1) as smallest_margin  -- The narrowest margin within which `no effect` can be shown.
from needed, likely;
