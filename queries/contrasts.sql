-- Attribution, step 2 of 3: each effect's contrast on each task.

-- The same rows, passed through one. That tells the planner that they are few: it takes a table made from
-- the arms' settings for billions of rows, and would look the episodes up in it on a single core.
create macro _few(rows) as table select unnest(list(each), max_depth := 2) from query_table(rows) as each;

-- From a table of `_comparisons` and one of `_outcomes`, this gives the weighted sums of each comparison on each task that one
-- of its arms met. A sum `counts` if all its arms have an outcome. It `was_tried` if it counts or is only missing one.
create macro _comparison_sums(comparisons, outcomes) as table
with
    slim as (select effect_id, comparison_id, hash(env, arm_id) as arm, weight, spans_models from query_table(comparisons)),
    weights as materialized (from _few('slim')),
    sizes as (select comparison_id, effect_id, spans_models, count(*) as n_arms from weights group by all),
    -- In the order of tasks, the arms of a comparison arrive together and are summed in the CPU's cache.
    in_order as materialized (from query_table(outcomes) order by task),
    sums as (
        select
            comparison_id, part, task, count(*) as n_met, count(value) as n_values,
            sum(weight * value) as contrast,
            sum(weight * amount) as difference,
            -sum(least(weight, 0) * amount) as without,
            sum(weight * shift) as middle,
            sum(abs(weight) * narrowing) / 2 as narrowing,
            sum(weight * error_rate) as errors,
            coalesce(min(judge_min) != max(judge_max), false) as judges_differ,
            coalesce(min(weights_min) != max(weights_max), false) as weights_differ
        from in_order join weights using (arm)
        group by comparison_id, part, task
    ),
    graded as materialized (
        select * exclude (n_met, n_values, n_arms), n_met = n_arms as is_met,
            case when n_values = n_arms then judges_differ or weights_differ and not spans_models end as is_mixed
        from sums join sizes using (comparison_id)
    )
-- A comparison across scorers or weights counts only where its effect has no other.
select *, coalesce(is_mixed = only_mixed, false) as counts, is_met and (counts or is_mixed is null) as was_tried
from graded join (select effect_id, part, bool_and(is_mixed) as only_mixed from graded group by all) using (effect_id, part);

-- From a table of `_comparison_sums`, this gives each effect's mean of them on each task. `contrast` is NULL unless one counts.
-- `bounds` has each effect's largest possible contrast. Whatever is missing, a contrast lies between `low` and `high`.
create macro _task_contrasts(sums, bounds) as table
with
    -- Where none was tried, those that lack an arm bound the task. `if` is several times faster here than `filter`.
    by_task as (
        select
            effect_id, part, task, bool_or(is_met) as is_met,
            round(avg(if(counts, contrast, null)), 12) as contrast,
            avg(if(counts, difference, null)) as difference,
            avg(if(counts, without, null)) as without,
            coalesce(avg(if(was_tried, middle, null)), avg(if(is_met, null, middle)), 0) as middle,
            coalesce(avg(if(was_tried, narrowing, null)), avg(if(is_met, null, narrowing)), 0) as narrowing,
            avg(if(is_met, errors, null)) as errors,
            bool_or(counts and judges_differ) as judges_differ,
            bool_or(counts and weights_differ) as weights_differ
        from query_table(sums)
        group by effect_id, part, task
    )
select
    by_task.* exclude (middle, narrowing) replace (if(abs(errors) < 1e-9, 0, errors) as errors),
    contrast is null or bound - narrowing > 1e-9 * bound as is_incomplete,
    case when is_incomplete then round(middle - (bound - narrowing), 12) else contrast end as low,
    case when is_incomplete then round(middle + (bound - narrowing), 12) else contrast end as high
from by_task join query_table(bounds) using (effect_id);
