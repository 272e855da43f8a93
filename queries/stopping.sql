-- The rule for a study that may stop early: a confidence sequence by betting (Waudby-Smith and Ramdas, 2024).
-- docs/statistics.md explains it.

-- The arms whose number of tasks was left to their results. A plain run that has played its whole plan
-- takes its episodes back. In a store without such a run, no plan or episode is read.
create view _watched_arms as
with
    planners as materialized (
        select plan_id, coalesce(try(config::json ->> 'until_decided') = 'true', false) as is_watched
        from _file_runs
        where command = 'run'
        qualify bool_or(is_watched) over ()
    ),
    planned as materialized (
        select plan_id, is_watched, episode_key, env, arm_id
        from _file_plans join (select distinct * from planners) using (plan_id)
        where role = 'study'
    ),
    played as (select episode_key from _file_trajectories semi join planners on is_watched where end_reason != 'aborted'),
    unfinished as (select plan_id from (from planned where not is_watched) anti join played using (episode_key))
select distinct env, arm_id
from planned
anti join (from planned anti join unfinished using (plan_id) where not is_watched) using (episode_key)
where is_watched;

-- Sixteen bettors each stake a fixed part of their wealth, on every task, that its contrast is above `mean`.
-- `tally` counts the contrasts, scaled to [-1, 1]. This is the logarithm of each one's wealth, from 1.
create macro _log_wealths(tally, mean) as [
    list_sum([seen.n * ln(1 + stake * (seen.contrast - mean) / (1 + mean)) for seen in tally])
    for stake in [pow(sin((k + 0.5) * pi() / 32), 2) for k in range(16)]
];

-- Their mean wealth, had they met the same tasks `times` as often. If the true mean is no higher than the
-- one that they bet against, it ever reaches w with a chance of at most 1 / w.
create macro _wealth(log_wealths, times := 1) as list_avg([exp(least(own * times, 700)) for own in log_wealths]);

-- Each side gets half of the 5%.
create macro _convincing_wealth() as 2 / 0.05;

-- The highest mean that the bettors have refuted. Wealth falls as the mean rises, so halving finds it.
create macro _highest_refuted(tally) as list_reduce(
    [pow(0.5, halving) for halving in range(20)],
    lambda low, step: if(_wealth(_log_wealths(tally, low + step)) >= _convincing_wealth(), low + step, low),
    -1::double
);

-- The interval and p-value of each watched test, from the `units` and `sums` of `_tests`.
create macro _anytime_tests(units, sums) as table
with
    watched as (select test_id, cautious_scale as scale, unnest([1, -1]) as side from query_table(sums) where is_watched),
    -- Side -1 bets on the negated contrasts. Rounding against the bettors keeps a tally short, and the rule valid.
    counted as (
        select test_id, scale, side,
            floor(round(1000 * side * coalesce(contrast / nullif(scale, 0), 0), 6)) / 1000 as scaled, count(*) as n
        from (from query_table(units) where is_watched) join watched using (test_id)
        group by all
    ),
    sides as (
        select test_id, scale, side, list({'contrast': scaled, 'n': n} order by scaled) as tally from counted group by all
    ),
    bets as (select *, side * scale * _highest_refuted(tally) as refuted from sides)
select
    test_id,
    list(tally) as tallies,
    min(refuted) filter (side = 1) as anytime_low,
    min(refuted) filter (side = -1) as anytime_high,
    least(1, 2 / max(_wealth(_log_wealths(tally, 0)))) as anytime_p
from bets
group by test_id;

-- The part of `_units_needed` that is about watched rows.
create macro _anytime_units_needed(undecided) as table
with sides as materialized (
    select row_id, n as n_now, n_rivals,
        _log_wealths(tally, 0) as against_zero,
        _log_wealths(tally, -least(margin / nullif(cautious_scale, 0), 0.999)) as against_margin
    from (select *, unnest(tallies) as tally from query_table(undecided))
)
select row_id, min(n) as n_units_needed
from (
    select row_id, n from sides join _sizes on n > n_now
    group by row_id, n
    having bool_or(_wealth(against_zero, n / n_now) > n_rivals * _convincing_wealth())
        or bool_and(_wealth(against_margin, n / n_now) >= _convincing_wealth())
)
group by row_id;
