-- Which hunk between two commits did it. docs/statistics.md explains the test.

-- A coin has put each part on one side of each pair. So if the part does nothing, a bet that its side loses is fair,
-- and the wealth of such bets passes 40 at most once in 40 studies, however often it is looked at.
create macro _wealth(n_won, n_lost) as
    list_avg([exp(least(700, n_won * ln(1 + stake) + n_lost * ln(1 - stake))) for stake in [0.25, 0.5, 0.75]]);

-- From tables of `_measured` with its `sides`, of designs, of `_design_contrasts` and of episodes, this judges
-- each part of a design of random halves on its pairs of episodes.
create macro _hunks(measured, designs, contrasts, episodes, margin) as table
with
    halves as materialized (select design_id, arm_id from query_table(designs) where kind = 'halves'),
    crashes as materialized (select trajectory_id, arm_id from query_table(episodes) where end_reason = 'crashed'),
    -- If the commit itself never crashes, a mix that does has hunks apart that belong together. That blames neither.
    outcomes as materialized (
        select design_id, split_by, task, sample, trajectory_id, sides, value
        from query_table(measured) join halves using (design_id)
        where value is not null
            and (halves.arm_id in (select arm_id from crashes) or trajectory_id not in (select trajectory_id from crashes))
    ),
    pairs as (
        select design_id, split_by, factor, task, sample,
            any_value(value) filter (sides[position] = '+') - any_value(value) filter (sides[position] = '-') as difference,
            any_value(value) filter (sides[position] = '-') as without,
            any_value(trajectory_id) filter (sides[position] = '+') as id_with,
            any_value(trajectory_id) filter (sides[position] = '-') as id_without
        from outcomes join query_table(contrasts) using (design_id)
        group by design_id, split_by, factor, task, sample
    ),
    by_task as (
        select *, avg(difference) over (partition by design_id, split_by, factor, task) as of_task,
            count(*) over (partition by design_id, split_by, factor, task) as n_of_task
        from pairs
        where difference is not null
    ),
    sums as (
        select design_id, split_by, factor, count(*) as n, fsum(difference) as total, avg(without) as mean_without,
            _standard_error(n, total, fsum(difference * difference), greatest(1, max(abs(difference)))) as error,
            count(*) filter (difference > 0) as n_better, count(*) filter (difference < 0) as n_worse,
            -- The example is of the task that loses most surely.
            arg_min({'broken': id_with, 'intact': id_without}, (of_task * sqrt(n_of_task), task, sample)) filter (difference < 0) as example
        from by_task
        group by design_id, split_by, factor
    ),
    judged as (
        select *, _wealth(n_worse, n_better) as against, greatest(against, _wealth(n_better, n_worse)) as wealth,
            count(*) over (partition by design_id) as n_parts,
            wealth >= 40 * n_parts and sign(total) = sign(n_better - n_worse) as is_shown,
            _centre(n, total) - _z95() * error as low, _centre(n, total) + _z95() * error as high
        from sums
    )
select design_id, split_by, factor, {
    'n_pairs': n, 'example': example, 'against': against,
    'effect': total / n, 'mean_without': mean_without, 'p_value': least(1, 2 / wealth), 'p_holm': least(1, 2 * n_parts / wealth),
    -- Where the test is the stricter of the two, the interval reaches to 0.
    'low': greatest(-1, least(low, if(is_shown, null, 0))), 'high': least(1, greatest(high, if(is_shown, null, 0))),
    'verdict': case
        when is_shown then if(total < 0, 'hurts', 'helps')
        when greatest(-low, high) <= margin then 'no effect'
        else 'undecided'
    end
} as hunk
from judged;

-- From the rows of `_estimates` with their `design_id`, and a table of `_hunks`, this gives those rows with each hunk
-- judged as the latter has it. A few tasks that break in every sample can then show it.
create macro _judged_on_pairs(estimates, hunks) as table
select * replace (
    coalesce(hunk.effect, effect) as effect, coalesce(hunk.verdict, verdict) as verdict,
    coalesce(hunk.low, ci_low) as ci_low, coalesce(hunk.high, ci_high) as ci_high,
    coalesce(hunk.low, cautious_low) as cautious_low, coalesce(hunk.high, cautious_high) as cautious_high,
    coalesce(hunk.p_value, p_value) as p_value, coalesce(hunk.p_holm, p_holm) as p_holm,
    coalesce(hunk.mean_without, baseline_mean) as baseline_mean,
    if(hunk is null, n_needed, null) as n_needed, if(hunk is null, note, null) as note,
    if(hunk is null, details, struct_update(details, difference := hunk.effect, remarks := []::varchar[], is_widened := false)) as details
)
from query_table(estimates) left join query_table(hunks) using (design_id, split_by, factor);

-- From a table of `_hunks`, this gives the parts for whose sake a screen goes on: once one is guilty, only
-- those that are well on their way to it.
create macro _suspects(hunks, margin) as table
select design_id, factor
from query_table(hunks)
qualify hunk.verdict != 'hurts'
    and if(bool_or(hunk.verdict = 'hurts') over (partition by design_id), hunk.against >= 10, hunk.low < -margin);
