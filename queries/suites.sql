-- A gate asks about the user's own tasks and not about tasks like them, so its units are samples. docs/statistics.md explains it.

-- A cost has no range that could bound it.
create macro _is_suite(is_gate, metric_name) as is_gate and not _is_cost(metric_name);

-- From a table of `_measured`, this deals each task's samples into folds, and makes each fold a task of its own. All tasks of an
-- environment get as many folds, so they keep their equal weights, and a fold that a task cannot fill is a missing sample.
-- Unless `is_wanted`, it changes nothing.
create macro _folded(measured, comparisons, is_wanted) as table
with
    ranked as materialized (
        select *, dense_rank() over (partition by arm, part, task order by sample) - 1 as nth
        from query_table(measured)
        where is_wanted and arm in (select hash(env, arm_id) from query_table(comparisons))
    ),
    by_arm as materialized (select env_key, arm, part, task, max(nth) + 1 as n_samples from ranked group by env_key, arm, part, task),
    by_size as (
        select env_key, n_samples, count(*) as n
        from (select env_key, min(n_samples) as n_samples from by_arm group by env_key, part, task)
        group by env_key, n_samples
    ),
    -- An interval grows by the share of folds that are missing, and shrinks with the root of their number.
    folds as materialized (
        select distinct on (env_key) env_key, tried.n_samples as n_folds
        from by_size as tried join by_size as own using (env_key)
        group by env_key, tried.n_samples
        order by env_key, sum(own.n * greatest(0, 1 - own.n_samples / n_folds)) / sum(own.n) + 1 / sqrt(sum(own.n) * n_folds), n_folds
    ),
    unfilled as (select arm, part, task, unnest(range(n_samples, n_folds)) as fold from by_arm join folds using (env_key))
select *, task as whole_task from query_table(measured) where not is_wanted
union all by name
select * exclude (nth, n_folds) replace (xor(task, (nth % n_folds)::ubigint) as task), task as whole_task
from ranked join folds using (env_key)
union all by name
select * exclude (nth, fold) replace (xor(task, fold::ubigint) as task, null as value, false as is_error), task as whole_task
from ranked join unfilled using (arm, part, task)
where nth = 0;

-- From a table of `_task_contrasts` on such folds, this gives a row for each whole task again.
create macro _unfolded(contrasts, is_folded) as table
from query_table(contrasts) where not is_folded
union all by name
select distinct on (row_id, whole_task) * replace (
    round(avg(contrast) over own, 12) as contrast, avg(difference) over own as difference, avg(without) over own as without,
    bool_or(is_met) over own as is_met, bool_or(is_incomplete) over own as is_incomplete,
    bool_or(judges_differ) over own as judges_differ, bool_or(weights_differ) over own as weights_differ
)
from query_table(contrasts)
where is_folded
window own as (partition by row_id, whole_task);

-- The variance of a contrast between -1 and 1 that fits their `mean` and `mean_square` best, if their true mean is `truth` (Tango,
-- 1998). Even where every pair is a tie, a true loss implies pairs that differ, so it is not 0.
create macro _variance_at(truth, mean, mean_square) as (
    mean_square + truth * mean
    + sqrt(greatest(pow(mean_square + truth * mean, 2) - 4 * truth * (mean - truth * (1 - mean_square)), 0))
) / 2 - truth * truth;

-- Whether Tango's score test puts `truth` more than z standard errors from the mean of n contrasts. Graded ones get the variance
-- of wins and losses with the same sum of squares.
create macro _is_refuted(truth, n, total, squares, z) as
    n * pow(total / n - truth, 2) > z * z * _variance_at(truth, greatest(-squares, least(total, squares)) / n, squares / n);

-- One end of the score interval for a row of `_tests`, by halving the way out from its mean. `side` is -1 or 1.
create macro _suite_end(test, side, z, is_suite) as case when is_suite then test.cautious_scale * list_reduce(
    [side * pow(0.5, halving) for halving in range(30)],
    lambda reached, step: if(
        abs(reached + step) >= 1
            or _is_refuted(reached + step, test.n, test.total / test.cautious_scale, test.squares / pow(test.cautious_scale, 2), z),
        reached,
        reached + step
    ),
    test.total / test.cautious_scale / test.n
) end;

create macro _may_be_worse(better, low, high, margin) as if(better > 0, -low, high) > margin;
