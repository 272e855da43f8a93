-- What each part of a prompt is worth, what it costs, and whether the set without the others is as good.
-- docs/statistics.md explains the proposal and the confirmation.

-- The designs of a plan, and those that they confirm.
create macro _designs_of(plan) as table
with
    stored as materialized (
        select *, count(*) over (partition by confirms) as n_tries from query_table(_once_called('_stored_designs', plan))
    ),
    own as (from stored semi join (from _file_plans where plan_id = plan) using (design_id))
from own union all from stored where design_id in (select confirms from own);

-- Text has about four characters to a token.
create macro _tokens_by_length(text) as ceil(length(text) / 4)::bigint;

-- From a table of `_placed`, this gives the requests of a few tasks of each design: enough to count what is the same in all.
create macro _first_requests(placed) as table
with
    firsts as (select design_id, min(distinct hash(replicate, task_id), 25) as tasks from query_table(placed) group by all),
    sampled as materialized (
        from query_table(placed) join firsts using (design_id) where hash(replicate, task_id) <= tasks[-1]
    )
from sampled join (
    select trajectory_id, count(*) as n_requests, arg_min_null(prompt_tokens, (step, attempt)) as first_tokens
    from _file_attempts semi join sampled using (trajectory_id)
    group by trajectory_id
) using (trajectory_id);

-- The tokens of each part. The design that shows its effect on an outcome also shows, with no noise, what it adds
-- to a first request as the model counts. A part that is read later, or a model that does not count, leaves its length.
create macro _part_tokens(designs, contrasts, requests) as table
with
    by_task as (
        select design_id, factor,
            avg(first_tokens) filter (sides[position] = '+') - avg(first_tokens) filter (sides[position] = '-') as added
        from query_table(requests) join query_table(contrasts) using (design_id)
        group by design_id, factor, replicate, task_id
    ),
    counted as (select design_id, factor, round(median(added))::bigint as added from by_task group by all),
    pieces as (select design_id, unnest(pieces, recursive := true) from query_table(designs))
select design_id, factor, coalesce(added > 0, false) as tokens_are_counted,
    if(tokens_are_counted, added, _tokens_by_length(text)) as tokens
from (select *, name as factor from pieces where not is_pinned) left join counted using (design_id, factor)
where factor is not null;

-- From a table of `_placed`, this gives in how many episodes each factor changed anything, where that is recorded.
create macro _design_acts(placed, episodes) as table
select design_id, split_by, key as factor, sum(value::int)::bigint as n_acted
from (
    select design_id, split_by, unnest(map_entries(acted), recursive := true)
    from query_table(placed) join query_table(episodes) using (trajectory_id)
)
group by all;

-- A design that solves under half of what the whole set does has little left in which to see a difference.
create macro _design_facts(designs, measured, requests, metric_name) as table
with
    outcomes as (
        select design_id, count(*) as n_episodes, sum(is_error::int)::bigint as n_errors,
            avg(value) filter (is_whole) as whole_mean, avg(value) filter (not is_whole) as reduced_mean
        from query_table(measured)
        group by design_id
    ),
    usage as (
        select design_id, coalesce(avg(n_requests) filter (is_whole), avg(n_requests)) as n_requests
        from query_table(requests)
        group by design_id
    )
select design_id, kind, confirms, n_tries, n_held_out, at_once, shared_draws, input_price, cuts, margin as own_margin,
    n_episodes, n_errors, whole_mean, reduced_mean, n_requests,
    coalesce(kind = 'screen' and not _is_cost(metric_name) and reduced_mean < whole_mean / 2, false) as is_floored
from query_table(designs) left join outcomes using (design_id) left join usage using (design_id);

-- From a table of `_latest_designs`, this gives the rows of `_estimates` with what follows from them for each part and set.
create macro _screen(
    episodes, designs, metric_name, given_margin, sliced_by := []::varchar[], is_gate := false
) as table
with
    designed as materialized (from _design_contrasts(designs)),
    placed as materialized (from _placed(designs, episodes)),
    measured as materialized (
        from _measured(episodes, metric_name) join (select trajectory_id, design_id, sides, is_whole from placed) using (trajectory_id)
    ),
    requests as materialized (from _first_requests('placed')),
    compared as materialized (from _side_weights('designed')),
    on_sides as not materialized (from _on_sides('measured', 'designed')),
    costed as (
        select
            effects.* replace (acts.n_acted as n_acted), design_id, tokens_are_counted, tokens as part_tokens, facts as design,
            coalesce(given_margin, if(_is_cost(metric_name), null, own_margin), details.margin) as allowed_loss,
            allowed_loss + details.better * effect as slack,
            coalesce(acts.n_acted = 0 and n_tasks > 0, false) as is_idle,
            tokens is not null and n_tasks > 0 and verdict is not null and not is_idle
                and not _is_cost(metric_name) and len(sliced_by) = 0 as is_proposed
        from _estimates('compared', 'measured', 'on_sides', metric_name, given_margin, sliced_by, is_gate) as effects
        join (select effect_id, design_id from designed) on effect_id = details.effect_id
        join _design_facts(designs, 'measured', 'requests', metric_name) as facts using (design_id)
        left join _part_tokens(designs, 'designed', 'requests') using (design_id, factor)
        left join _design_acts('placed', episodes) as acts using (design_id, factor, split_by)
    )
select
    * exclude (part_tokens, is_proposed, is_idle, slack) replace (
        case
            when is_idle then 'never acted'
            when estimand != 'confirmation' or verdict is null then verdict
            when if(details.better > 0, -cautious_low, cautious_high) <= allowed_loss then 'not worse'
            when if(details.better > 0, cautious_high, -cautious_low) < 0 then 'worse'
            else 'undecided'
        end as verdict,
        case
            when estimand != 'confirmation' then n_needed
            when slack > 0 and if(details.better > 0, -cautious_low, cautious_high) > allowed_loss and cautious_low * cautious_high <= 0
                then ceil(n_tasks * pow((if(details.better > 0, effect - cautious_low, cautious_high - effect)) / slack, 2))::bigint
        end as n_needed,
        round(baseline_mean + effect, 10) + 0.0 as level_mean
    ),
    part_tokens as tokens,  -- What the part adds to a request. NULL for a factor that is no part.
    round(1000 * tokens * design.n_requests)::bigint as tokens_per_1000,  -- What it adds to the requests of a thousand episodes. NULL if none was recorded.
    tokens_per_1000 * design.input_price / 1e6 as dollars_per_1000,  -- Those tokens at the price of input, before any cache. NULL without a price.
    case when is_proposed then if(verdict = 'helps', 'keep', 'cut') end as proposal,  -- `keep` if it helps, or else `cut`. NULL for what is no part or was not judged, and for a cost.
    coalesce(proposal = 'cut' and verdict = 'undecided', false) as is_unsure,  -- It is cut though its verdict is `undecided`.
    is_unsure and effect > (ci_high - ci_low) / 2 / _z95() as is_runner_up  -- It is unsure, and more than one standard error above 0. The fallback set keeps it.
from costed
order by env, model, split_by, estimand = 'confirmation', details.effect_id;

-- From a table of `_screen`, this gives the parts that each of the two proposed sets leaves out.
create macro _proposals(screened) as table
select
    design_id,
    coalesce(list(factor) filter (proposal = 'cut'), []) as lean,
    coalesce(list(factor) filter (proposal = 'cut' and not is_runner_up), []) as fallback
from query_table(screened)
group by design_id
having count(proposal) > 0;

-- From a table of `_screen`, this gives what each proposal and each set of a confirmation would save. A set is confirmed if it is
-- not worse than any that it was played against, and the leanest of those is the one to use.
create macro _sets(screened) as table
with
    parts as materialized (from query_table(screened) where tokens is not null),
    played as (
        select design.confirms as design_id, level as name, any_value(design.cuts[level]) as cut,
            case when bool_and(verdict is not distinct from 'not worse') then 'not worse'
                when bool_or(verdict = 'worse') then 'worse' else 'undecided' end as verdict
        from query_table(screened)
        where estimand = 'confirmation'
        group by all
    ),
    sets as (
        select design_id, 'proposed' as name, lean as cut from _proposals(screened)
        union all by name
        from played
    )
select
    design_id, name, cut, sets.verdict, sum(tokens)::bigint as all_tokens,
    sum(if(list_contains(cut, factor), tokens, 0))::bigint as tokens,
    sum(tokens_per_1000 * list_contains(cut, factor)::int)::bigint as tokens_per_1000,
    sum(dollars_per_1000 * list_contains(cut, factor)::int) as dollars_per_1000,
    coalesce(len(cut) = max(len(cut)) filter (sets.verdict = 'not worse') over (partition by design_id), false)
        and sets.verdict is not distinct from 'not worse' as is_confirmed
from sets join parts using (design_id)
group by design_id, name, cut, sets.verdict;

-- A part that `--ablate` took out, or a level in a design that is no full grid, as `traces attribute` prints it. It has
-- the latest design of each environment and model. After `--confirm` it also has a row for each two sets that were
-- played, whose estimand is `confirmation` and whose verdict is `not worse`, `worse` or `undecided`.
-- Example: from screen()
create macro screen(metric := 'solved', margin := null) as table
select effects.* exclude (split_by, details, design_id, design, tokens_are_counted, allowed_loss)
from _screen(_once_called('_unsplit', metric), _once_called('_latest_designs', metric), metric, margin) as effects;
