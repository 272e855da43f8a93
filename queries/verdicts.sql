-- Attribution, step 3 of 3: from the tasks' contrasts to intervals and verdicts. docs/statistics.md explains it.

-- Test the mean of each list of contrasts in a table of (test_id, cluster, contrast, bound, task_share).
-- `bound` is the largest that a contrast could be, or 0 where only the data can tell. `task_share` is the part of it that
-- one task could move a cluster by.
create macro _tests(contrasts) as table
with
    clusters as (
        select test_id, bound, task_share, count(*) as size, fsum(contrast) as total,
            fsum(contrast * contrast) as squares, max(abs(contrast)) as largest,
            count(*) over test as n, sum(size) over test as all_sizes, sum(total) over test / all_sizes as mean,
            coalesce((total - size * mean) * (n - 1) / nullif(all_sizes - size, 0), 0) as influence
        from query_table(contrasts)
        where cluster is not null
        group by test_id, bound, task_share, cluster
        window test as (partition by test_id)
    ),
    -- A cluster is one unit, which stands at the mean plus its influence on that mean: the jackknife.
    units as not materialized (
        select test_id, bound, task_share, 1 as size, contrast as own_total, contrast * contrast as own_squares, abs(contrast) as largest, contrast
        from query_table(contrasts)
        where cluster is null
        union all
        select test_id, bound, task_share, size, total, squares, largest,
            round(mean + influence - avg(influence) over (partition by test_id), 12)
        from clusters
    ),
    sums as materialized (
        select
            test_id, count(*) as n,
            fsum(contrast) as total, fsum(contrast * contrast) as squares,
            sum((contrast > 0)::int)::bigint as n_above, sum((contrast < 0)::int)::bigint as n_below,
            greatest(any_value(bound * task_share), max(abs(contrast))) as cautious_scale,
            coalesce(nullif(max(abs(contrast)), 0), cautious_scale) as own_scale,
            coalesce(min(abs(nullif(contrast, 0))) > (1 - 1e-9) * own_scale, true) as is_binary,
            -- The same of the tasks themselves. Clusters never make an answer surer than these would.
            {
                'n': sum(size)::bigint, 'total': fsum(own_total), 'squares': fsum(own_squares),
                'cautious_scale': greatest(any_value(bound), max(largest))
            } as tasks,
            coalesce(nullif(max(largest), 0), any_value(bound)) as task_scale
        from units
        group by test_id
    ),
    once as (
        select *,
            _centre(n, total) as centre,
            _standard_error(n, total, squares, own_scale) as standard_error,
            _standard_error(n, total, squares, cautious_scale) as cautious_error,
            _centre(tasks.n, tasks.total) as task_centre,
            _standard_error(tasks.n, tasks.total, tasks.squares, task_scale) as task_error,
            _standard_error(tasks.n, tasks.total, tasks.squares, tasks.cautious_scale) as cautious_task_error,
            least(abs(centre) / nullif(standard_error, 0), abs(task_centre) / nullif(task_error, 0)) as z,
            -- However alike their sizes, k contrasts are never rarer than k tosses of a coin that all agree.
            greatest(
                if(is_binary, _mcnemar_p(n_above, n_below), pow(0.5, n_above + n_below - 1)),
                if(is_binary and tasks.n = n, 0, _normal_p(z))
            ) as p
        from sums
    )
select
    test_id, n, total, squares, own_scale, cautious_scale, is_binary, centre, standard_error, cautious_error, p as p_value,
    tasks, task_centre, task_error, cautious_task_error,
    -- Where the test is the stricter of the two, the interval reaches to 0.
    least(greatest(centre - _z95() * standard_error, -tasks.cautious_scale), if(p >= 0.05, 0, null)) + 0.0 as ci_low,
    greatest(least(centre + _z95() * standard_error, tasks.cautious_scale), if(p >= 0.05, 0, null)) + 0.0 as ci_high
from once;

-- One end of the interval of a row of `_tests`, `reach` standard errors out. Where the test is the stricter, it reaches to 0.
create macro _end(test, side, reach, error, task_error) as least(test.tasks.cautious_scale, greatest(
    side * test.centre + reach * error,
    side * test.task_centre + reach * task_error,
    if(test.p_value >= 0.05, 0, -test.tasks.cautious_scale)
)) * side + 0.0;

-- The cautious interval from the lower end of one row of `_tests` to the upper end of another. A gate's spans the score interval too.
create macro _cautious_ends(lower, upper, reach, is_suite) as {
    'low': least(_end(lower, -1, reach, lower.cautious_error, lower.cautious_task_error), _suite_end(lower.tasks, -1, reach, is_suite)),
    'high': greatest(_end(upper, 1, reach, upper.cautious_error, upper.cautious_task_error), _suite_end(upper.tasks, 1, reach, is_suite))
};

-- Judge each row of `effects` by its rows of `contrasts`, which are (row_id, cluster, contrast, low, high, errors).
-- Beside `row_id`, an effect has:
--   family, margin       the rows that Holm's correction covers, and the largest effect that counts as none
--   better, bound, span  the sign that helps, and the largest contrast of the metric and of a rate
--   task_share           the part of `bound` that one task could move a cluster by
--   is_sound, is_gated   nothing confounds it; a gate reads it
--   is_suite             it is about the very tasks that were played
--   alpha                the two-sided level of this look at the study
--   is_incomplete, has_errors  some task's `low` and `high` differ; some episode crashed or ended in an error
create macro _verdicts(effects, contrasts) as table
with
    -- One test serves four readings of the tasks: as scored, with all that is missing at its lowest and at its
    -- highest, and their errors.
    rules as (
        select row_id, alpha, bound, task_share, span, better, is_gated, unnest(list_filter(
            ['scored', if(is_incomplete, 'low', null), if(is_incomplete, 'high', null), if(has_errors, 'errors', null)],
            lambda reading: reading is not null
        )) as reading
        from query_table(effects)
    ),
    few_rules as materialized (select * replace (if(reading = 'errors', span, bound) as bound), hash(row_id, reading) as test_id from _few('rules')),
    readings as not materialized (
        select test_id, cluster, few_rules.bound, few_rules.task_share,
            case reading when 'scored' then contrast when 'low' then low when 'high' then high else errors end as contrast
        from query_table(contrasts) join few_rules using (row_id)
    ),
    known as not materialized (from readings where contrast is not null),
    -- A row's p-values are scaled by its level, so all that reads them still compares them with 0.05.
    -- A gate sees harm at 5% however often it has looked, or looking again would let the harm pass.
    tests as (
        select row_id, reading,
            if(is_gated and if(reading = 'errors', -1, better) * test.total < 0, 0.05, alpha) as test_alpha,
            struct_update(test, p_value := least(1, test.p_value * (0.05 / test_alpha))) as test
        from _tests('known') as test join few_rules using (test_id)
    ),
    results as materialized (
        select row_id,
            any_value(test) filter (reading = 'scored') as scored,
            any_value(test_alpha) filter (reading = 'scored') as own_alpha,
            coalesce(any_value(test) filter (reading = 'low'), scored) as low,
            coalesce(any_value(test) filter (reading = 'high'), scored) as high,
            any_value(test) filter (reading = 'errors') as errors
        from tests
        group by row_id
    ),
    ranked as (
        select row_id, family, scored.p_value, count(*) over (partition by family order by scored.p_value desc) as n_rivals
        from query_table(effects) join results using (row_id)
        where is_sound and scored is not null
    ),
    -- Holm: each p times the number of those no smaller, kept in order.
    holm as (
        select row_id, family, n_rivals, least(1, max(n_rivals * p_value) over (partition by family order by p_value)) as p_holm
        from ranked
    ),
    -- The rows that Holm's test leaves open share the level of `no effect`. Each can err on one side only, so two go free.
    shared as (select * exclude (family), greatest(1, sum((p_holm >= 0.05)::int) over (partition by family)) as n_open from holm),
    corrected as materialized (
        select *, scored.p_value as p_value, p_holm < 0.05 as is_shown,
            if(scored.total > 0, low, high) as weakest,
            if(better > 0, low, high) as worst,
            [_normal_z(tail) for tail in [alpha, alpha * least(1, 2 / n_open), own_alpha]] as reaches
        from query_table(effects) left join results using (row_id) left join shared using (row_id)
    ),
    -- `own` is the plain interval, `cautious` allows for rare and missing tasks, and `joint` for the family too.
    drawn as materialized (
        select *,
            -- Far out, McNemar's test can pass before the interval clears 0. The interval then goes by its p.
            abs(scored.centre) / scored.standard_error as z,
            if(p_value < 0.05 and z <= reaches[3], z * sqrt(ln(own_alpha) / ln(p_value * own_alpha / 0.05)), reaches[3]) as own_reach,
            case when scored is not null then {
                'low': _end(scored, -1, own_reach, scored.standard_error, scored.task_error),
                'high': _end(scored, 1, own_reach, scored.standard_error, scored.task_error)
            } end as own,
            _cautious_ends(low, high, reaches[1], is_suite) as missing,
            _cautious_ends(scored, scored, reaches[1], is_suite) as cautious,
            _cautious_ends(low, high, reaches[2], is_suite) as joint_missing,
            _cautious_ends(scored, scored, reaches[2], is_suite) as joint
        from corrected
    ),
    tested as (
        select *,
            least(cautious.low, missing.low) as cautious_low, greatest(cautious.high, missing.high) as cautious_high,
            least(joint.low, joint_missing.low, 0) as joint_low, greatest(joint.high, joint_missing.high, 0) as joint_high,
            is_shown and not (is_incomplete and (weakest.total * scored.total <= 0 or n_rivals * weakest.p_value >= 0.05)) as is_clear,
            scored is not null and greatest(-joint_low, joint_high) <= margin as is_negligible,
            is_incomplete and coalesce(
                not is_clear and not is_negligible and (is_shown or greatest(-joint.low, joint.high) <= margin), false
            ) as hangs_on_missing,
            case
                when not is_sound then null
                when is_clear then if(scored.total * better > 0, 'helps', 'hurts')
                when is_negligible then 'no effect'
                else 'undecided'
            end as verdict,
            -- Where its own interval would tell another story, a row shows the one that its verdict went by.
            coalesce(
                not is_clear and (own.low > 0 or own.high < 0 or not is_negligible and greatest(-own.low, own.high) <= margin)
                    and is_sound,
                false
            ) as is_widened,
            if(is_widened, joint_low, own.low) as shown_low,
            if(is_widened, joint_high, own.high) as shown_high,
            -- The same holds for a gate's result, which goes by the cautious interval's worse end.
            is_gated and scored is not null and verdict != 'helps'
                and _may_be_worse(better, shown_low, shown_high, margin) != _may_be_worse(better, cautious_low, cautious_high, margin)
                as misleads_gate
        from drawn
    )
select
    * exclude (low, high, errors, weakest, worst, z, own_alpha, own_reach, own, missing, cautious, joint, joint_missing, shown_low, shown_high, misleads_gate)
        replace (if(scored is null, null, cautious_low) as cautious_low, if(scored is null, null, cautious_high) as cautious_high),
    if(misleads_gate and better > 0, least(cautious_low, 0), shown_low) as ci_low,
    if(misleads_gate and better < 0, greatest(cautious_high, 0), shown_high) as ci_high,
    if(worst.total * better < 0, worst.p_value, 1) as p_worst_loss,
    errors.p_value as p_errors,
    errors.total > 0 as errors_rise
from tested;

create macro _grown(sum, n_now, n, step) as if(step > 0, step * trunc(round(sum / step) * n / n_now), sum * n / n_now);

-- For each row of `_verdicts` that more tasks could decide, the fewest units that would, with the same contrasts
-- in the same proportions. Adding them makes another look, whose level is the row's `next_alpha`.
create macro _units_needed(verdicts) as table
with
    undecided as materialized (
        select row_id, margin, n_rivals, is_suite, next_alpha, _normal_z(next_alpha * least(1, 2 / n_open)) as reach, unnest(scored)
        from query_table(verdicts)
        where verdict = 'undecided' and not hangs_on_missing and scored is not null
    ),
    projected as (
        select row_id, size.n, own_scale, cautious_scale, margin, is_binary, n_rivals, is_suite, next_alpha, reach,
            _grown(total, undecided.n, size.n, if(is_binary, own_scale, 0)) as n_total,
            _grown(squares, undecided.n, size.n, if(is_binary, pow(own_scale, 2), 0)) as n_squares
        from undecided join _sizes as size on size.n > undecided.n
    ),
    outlook as (
        select *, abs(_centre(n, n_total)) as centre, if(
            is_binary,
            -- McNemar's test by its normal approximation, with the continuity correction.
            greatest(abs(n_total) - own_scale, 0) / greatest(sqrt(n_squares), own_scale),
            centre / _standard_error(n, n_total, n_squares, own_scale)
        ) as z
        from projected
    )
select row_id, min(n) as n_units_needed
from outlook
where centre + reach * _standard_error(n, n_total, n_squares, cautious_scale) <= margin
        and (not is_suite or _is_refuted(margin / cautious_scale, n, abs(n_total) / cautious_scale, n_squares / pow(cautious_scale, 2), reach))
    or case when z > 6 then true when z > _z95() then n_rivals * _normal_p(z) < next_alpha end
group by row_id;

-- For the rows of `_verdicts` that share `slices`, Cochran's test that their effects are the same.
create macro _slice_tests(verdicts) as table
with
    weighed as (
        select slices, scored.total / scored.n as effect,
            pow(scored.n / (scored.n + 2) / scored.standard_error, 2) as weight
        from query_table(verdicts)
        where slices is not null and is_sound and not hangs_on_missing and scored.standard_error > 0
    ),
    spread as (
        select slices, count(*) - 1 as degrees,
            greatest(sum(weight * effect * effect) - pow(sum(weight * effect), 2) / sum(weight), 0) as q
        from weighed
        group by slices
    )
select slices, _chi_squared_p(q, degrees) as p_slices from spread where degrees > 0;
