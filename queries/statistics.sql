-- The estimators. docs/statistics.md explains them.

create macro _z95() as 1.959963984540054::double;

-- The normal distribution's two-sided tail. DuckDB has no erfc, so this is the midpoint rule on its
-- integral, with the correction for the pole (Matta and Reichel, 1971).
create macro _normal_p(z) as least(1,
    abs(z) / sqrt(2) / pi() * exp(-z * z / 2)
        * list_sum([exp(-pow(k / 4, 2)) / (z * z / 2 + pow(k / 4, 2)) for k in range(1, 28, 2)])
    + if(abs(z) < 8, 2 / (1 + exp(4 * pi() * abs(z) / sqrt(2))), 0)
);

-- One end of Wilson's interval: `side` is -1 or 1.
create macro _wilson(rate, n, side) as case
    when rate = (side + 1) / 2 then rate
    else (rate * n + pow(_z95(), 2) / 2 + side * _z95() * sqrt(n * rate * (1 - rate) + pow(_z95(), 2) / 4))
        / (n + pow(_z95(), 2))
end;

-- The mean of n contrasts in [-1, 1] and two pseudo-tasks, +1 and -1, from their sum and sum of squares.
create macro _centre(n, total) as total / (n + 2);
create macro _standard_error(n, total, squares) as
    sqrt(((squares + 2) / (n + 2) - pow(_centre(n, total), 2)) / (n + 2));

-- One end of the interval of every effect.
create macro _interval(n, total, squares, side) as case when n > 0 then
    greatest(-1, least(1, _centre(n, total) + side * _z95() * _standard_error(n, total, squares)))
end;

-- The chance of at most `most` successes in n trials.
create macro _binomial_cdf(most, n, chance) as list_sum([
    exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * ln(chance) + (n - k) * ln(1 - chance))
    for k in range(most + 1)
]);

create macro _mcnemar_p(wins, losses) as least(1, 2 * _binomial_cdf(least(wins, losses), wins + losses, 0.5::double));

create macro _holm(p, sorted_family) as least(1, list_max(
    [if(other <= p, (len(sorted_family) - place + 1) * other, 0) for other, place in sorted_family]
));

-- Estimate each effect of a table of (effect_id, contrast, bound), one row a task. `contrast` is NULL for a
-- dropped task. `bound` is the largest that it could be, or 0 where only the data can tell.
create macro _estimates(task_contrasts) as table
with
    sums as (
        select
            effect_id,
            count(contrast) as n_tasks,
            count(*) - count(contrast) as n_dropped,
            round(favg(contrast), 14) + 0.0 as effect,
            count(*) filter (contrast > 0) as n_above,
            count(*) filter (contrast < 0) as n_below,
            bool_and(contrast in (-1, 0, 1)) as is_binary,
            greatest(max(bound), max(abs(contrast))) as scale,
            coalesce(fsum(contrast) / nullif(scale, 0), 0) as total,
            coalesce(fsum(contrast * contrast) / nullif(scale * scale, 0), 0) as squares
        from query_table(task_contrasts)
        group by effect_id
    ),
    standardised as (
        select *, _centre(n_tasks, total) / _standard_error(n_tasks, total, squares) as z from sums
    )
select
    *,
    scale * _interval(n_tasks, total, squares, -1) + 0.0 as ci_low,
    scale * _interval(n_tasks, total, squares, 1) as ci_high,
    case when is_binary then _mcnemar_p(n_above, n_below) when not is_binary then _normal_p(z) end as p_value
from standardised;

-- Judge a table of `_estimates` that also has `family`, `margin`, `better` (the sign that helps) and
-- `is_sound` (nothing confounds it).
create macro _verdicts(estimates) as table
with
    ranked as (
        select *, list_sort(list(p_value) filter (is_sound and n_tasks > 0) over (partition by family)) as family_p
        from query_table(estimates)
    ),
    corrected as (
        select
            * exclude (family_p),
            case when is_sound and n_tasks > 0 then _holm(p_value, family_p) end as p_holm,
            len(list_filter(family_p, lambda other: other >= p_value)) as n_rivals
        from ranked
    ),
    tested as (
        select
            *,
            p_holm < 0.05 as is_shown,
            ci_low >= -margin and ci_high <= margin as is_negligible,
            -- Each dropped task could have had the most extreme contrast.
            n_dropped > 0 and case
                when is_shown then abs(total) <= n_dropped
                when is_negligible then scale * (abs(total) + n_dropped) / (n_tasks + n_dropped) > margin
                else false
            end as hangs_on_dropped
        from corrected
    ),
    judged as materialized (
        select *, case
            when not is_sound then null
            when hangs_on_dropped then 'undecided'
            when is_shown then if(effect * better > 0, 'helps', 'hurts')
            when is_negligible then 'no effect'
            else 'undecided'
        end as verdict
        from tested
    ),
    -- The same contrasts in the same proportions, at every size to 200 tasks, then in steps of 1% to 10 million.
    projected as (
        select effect_id, n, total * n / n_tasks as sum_n, squares * n / n_tasks as squares_n,
            scale, margin, is_binary, n_rivals
        from judged, (select if(i <= 200, i, round(200 * pow(1.01, i - 200)))::bigint as n from range(1290) as sizes(i))
        where verdict = 'undecided' and n > n_tasks and n_tasks > 0
    ),
    outlook as (
        select
            effect_id, n, n_rivals,
            scale * (abs(_centre(n, sum_n)) + _z95() * _standard_error(n, sum_n, squares_n)) <= margin as is_negligible,
            if(
                is_binary and scale = 1,
                greatest(abs(sum_n) - 1, 0) / sqrt(greatest(squares_n, 1)),  -- McNemar's normal approximation
                _centre(n, sum_n) / _standard_error(n, sum_n, squares_n)
            ) as z
        from projected
    ),
    enough as (
        select effect_id, min(n) as n from outlook where is_negligible or n_rivals * _normal_p(z) < 0.05 group by all
    )
select judged.*, if(hangs_on_dropped and is_sound, n_tasks + n_dropped, enough.n) as n_needed
from judged left join enough using (effect_id);
