-- What fails a gate, and what its comment shows.

-- From a table of `_attribution`, this gives each row that a gate reads and why it fails, or NULL. `failing` is the list that
-- `--fail-on` was given. A gate must not pass what it could not judge. An interaction is no verdict on a factor,
-- and a change that acted with one model or in one slice has been tried.
create macro _gate(effects, failing) as table
with read as (
    select *, unnest(details), count(*) over () as n_rows,
        bool_and(verdict is not distinct from 'never acted') over (partition by factor, level) as is_untried
    from query_table(effects)
    where _is_gated(estimand)
)
select *, case
    when n_unfinished > 0 then 'unfinished'
    when n_tasks = 0 then 'no_pair'
    when verdict is null then 'confounded'
    when is_commit and n_hidden > 0 then 'hidden'
    when is_untried then 'verdict'
    when list_contains(failing, verdict) then 'verdict'
    when errors_rise and n_rows * p_errors < 0.05 then 'errors'
    when list_contains(failing, 'worse') and _may_be_worse(better, cautious_low, cautious_high, margin) then 'worse'
    -- A cost's interval is about the typical task, and a few runaways can raise what is paid all the same.
    when list_contains(failing, 'worse') and level_bill > (1 + margin) * baseline_bill then 'bill'
    -- The untouched pairs cost no request, so an outage falls on the others alone.
    when n_affected < n_pairs and n_outages > 2 * n_affected then 'missing'
    -- An outage that fell on both arms alike, and shows no loss, is no reason to think that it hides one.
    when list_contains(failing, 'hurts') and n_rows * p_worst_loss < 0.05 and (
        hangs_on_missing and p_holm < 0.05 and effect * better < 0
        or n_met < n_tasks + n_dropped or is_selective or n_rows * p_errors < 0.05
        or n_dropped > baseline_errors + level_errors
    ) then 'missing'
    when list_contains(failing, if(effect > 0, 'more', 'less')) and hangs_on_missing and p_holm < 0.05 then 'missing'
end as fault
from read;

-- For some contrasts and gaps in a table of `_attribution`, this gives the mean of each cost and of `solved` on the tasks
-- for which both sides have it. Each is a list: without the change, and with it.
create macro _side_costs(episodes, effects, effect_ids) as table
with
    sides as (
        select distinct details.effect_id, env, unnest(details.arms, recursive := true)
        from query_table(effects)
        where list_contains(effect_ids, details.effect_id)
    ),
    by_task as (
        select effect_id, split_by::varchar as split_key, is_level, hash(replicate, task_id) as task,
            avg(_metric('solved', t)) as solved, avg(_metric('dollars', t)) as dollars,
            avg(_metric('tokens', t)) as tokens
        from query_table(episodes) as t join _few('sides') using (env, arm_id)
        where t.end_reason not in ('error', 'aborted', 'skipped')
        group by all
    ),
    by_side as (
        select effect_id, split_key, is_level, avg(columns('^(solved|dollars|tokens)$'))
        from (
            -- A task whose cost only one side knows would make the other look cheaper or dearer than it is.
            select effect_id, split_key, is_level,
                if(count(solved) over one_task = 2, solved, null) as solved,
                if(count(dollars) over one_task = 2, dollars, null) as dollars,
                if(count(tokens) over one_task = 2, tokens, null) as tokens
            from by_task
            window one_task as (partition by effect_id, split_key, task)
            qualify count(*) over one_task = 2
        )
        group by effect_id, split_key, is_level
    )
select effect_id, split_key, list(columns('^(solved|dollars|tokens)$') order by is_level)
from by_side
group by effect_id, split_key;
