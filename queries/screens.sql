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
    pieces as (select design_id, unnest(pieces, recursive := true) from query_table(designs) where kind != 'halves')
select design_id, factor, coalesce(added > 0, false) as tokens_are_counted,
    if(tokens_are_counted, added, _tokens_by_length(text)) as tokens
from (select *, name as factor from pieces where not is_pinned) left join counted using (design_id, factor)
where factor is not null;

-- From a table of `_placed`, this gives in how many episodes each factor changed anything, where that is recorded.
-- A file's part is `section.HEADING` or `section.PATH#HEADING`, and its component is `file.PATH#HEADING`.
create macro _design_acts(designs, placed, episodes) as table
with
    pieces as (select design_id, unnest(pieces, recursive := true) from query_table(designs)),
    of_files as (
        select design_id, name, substr(name, length('section.') + 1) as heading,
            'file.' || if(starts_with(heading, source || '#'), heading, source || '#' || heading) as key
        from pieces
        where starts_with(name, 'section.') and source != 'system'
    )
select design_id, split_by, coalesce(name, key) as factor, sum(value::int)::bigint as n_acted
from (
    select design_id, split_by, unnest(map_entries(acted), recursive := true)
    from query_table(placed) join query_table(episodes) using (trajectory_id)
)
left join of_files using (design_id, key)
group by all;

-- The rows of `_measured` for the episodes in a table of `_placed`.
create macro _measured_on_sides(episodes, placed, metric_name) as table
from _measured(episodes, metric_name)
join (select trajectory_id, design_id, sides, is_whole from query_table(placed)) using (trajectory_id);

-- A design that solves under half of what the whole set does has little left in which to see a difference.
create macro _design_facts(designs, measured, metric_name) as table
with outcomes as (
    select design_id, count(*) as n_episodes, sum(is_error::int)::bigint as n_errors,
        avg(value) filter (is_whole) as whole_mean, avg(value) filter (not is_whole) as reduced_mean
    from query_table(measured)
    group by design_id
)
select design_id, kind, confirms, n_tries, n_held_out, at_once, shared_draws, input_price, cuts, margin as own_margin,
    n_episodes, n_errors, whole_mean, reduced_mean,
    coalesce(kind = 'screen' and metric_name in ('solved', 'score') and reduced_mean < whole_mean / 2, false) as is_floored
from query_table(designs) left join outcomes using (design_id);

-- What cutting a part can be expected to lose, given its effect and the standard error of that.
-- Beforehand it is `odds` times as likely to do nothing as to help, by an amount that is half-normal with the margin as its scale.
create macro _expected_loss(effect, error, margin, odds) as (
    with posterior as (
        select
            error * margin / sqrt(error * error + margin * margin) as deviation,
            -- Further below 0 the loss is nil, and its terms would underflow.
            greatest(-6, effect * deviation / (error * error)) as z,
            if(z < 0, _normal_p(z) / 2, 1 - _normal_p(z) / 2) as chance_of_loss,
            exp(-z * z / 2) as height
    )
    select deviation * (z * chance_of_loss + height / sqrt(2 * pi())) / (chance_of_loss + odds * height * margin / deviation / 2)
    from posterior
);

-- From tables of `_measured` with its `sides`, `_design_contrasts` and `_design_facts`, this gives each contrast's
-- effect and standard error. They only choose what is played and proposed, so they claim nothing.
create macro _evidence(measured, contrasts, facts, given_margin) as table
with
    positions as (select design_id, position, factor from query_table(contrasts) where estimand != 'confirmation'),
    by_task as (
        select design_id, factor,
            avg(if(sides[position] = '+', value, null)) - avg(if(sides[position] = '-', value, null)) as contrast
        from query_table(measured) join _few('positions') using (design_id)
        group by design_id, factor, position, task
    ),
    sums as (
        select design_id, factor, count(contrast) as n_tasks, fsum(contrast) as total,
            fsum(contrast * contrast) as squares, max(abs(contrast)) as largest
        from by_task
        group by all
    )
select
    design_id, factor, n_tasks, coalesce(given_margin, own_margin, 0.05)::double as margin,
    -- With other parts out the agent succeeds less often, and so has less to lose than the whole set has.
    case
        when kind = 'leave-one-out' or reduced_mean < 0 then 1
        when reduced_mean > 0 then greatest(1, whole_mean / reduced_mean)
    end as to_whole,
    to_whole * _centre(n_tasks, total) as effect,
    to_whole * _standard_error(n_tasks, total, squares, greatest(largest, margin)) as error
from sums join query_table(facts) using (design_id);

-- From a table of `_evidence`, this gives where each factor stands. Parts are let go, the safest first, while their
-- expected losses add up to a third of the margin, which leaves the confirmation room to rule out the rest.
create macro _standings(evidence, designs, acts, uses) as table
with
    parts as (select design_id, unnest(pieces).name as factor, true as is_part from query_table(designs)),
    idle as (select design_id, factor, sum(n_acted) = 0 as is_idle from query_table(acts) group by design_id, factor),
    used as (
        select design_id, factor,
            -- What the model never asks for, while it asks for others, can help only by its description.
            n_used = 0 and sum(n_used) over (partition by design_id) > 0 as is_unused,
            -- The episodes that use it may fail for another cause, and would need it once that is mended.
            n_used >= 5 and used_mean < offered_mean / 2 as is_masked
        from query_table(uses)
        qualify count(*) over (partition by design_id, factor) = 1  -- Slices have no proposal.
    ),
    weighed as (
        select *,
            case when is_part and is_idle is not true and n_tasks >= 6 and error > 0 and (is_masked is not true or effect < -2 * error)
                then _expected_loss(effect, error, margin, if(is_unused, 9, 1)) end as expected_loss,
            -- This is five times as strict as a verdict, since it is asked after every round.
            is_part and effect > 0 and _normal_p(effect / error) * count(*) over (partition by design_id) < 0.01 as is_needed
        from query_table(evidence)
        left join parts using (design_id, factor) left join idle using (design_id, factor) left join used using (design_id, factor)
    )
select design_id, factor, expected_loss,
    case
        when is_idle then 'untested'
        when expected_loss is not null
            and sum(expected_loss) over (partition by design_id order by expected_loss, factor) <= margin / 3 then 'let go'
        when is_needed then 'needed'
        else 'in doubt'
    end as standing
from weighed;

-- From a table of `_stored_designs`, this gives what a run asks between its rounds, and before a confirmation.
create macro _proposals(designs, metric_name) as table
with
    chosen as materialized (select *, 0 as n_tries from query_table(designs)),
    designed as materialized (from _design_contrasts('chosen')),
    placed as materialized (from _placed('chosen', '_unsplit')),
    measured as materialized (from _measured_on_sides('_unsplit', 'placed', metric_name)),
    facts as (from _design_facts('chosen', 'measured', metric_name)),
    acts as (from _design_acts('chosen', 'placed', '_unsplit')),
    uses as (from _part_uses('chosen', 'designed', 'measured', '_unsplit')),
    evidence as (from _evidence('measured', 'designed', 'facts', null)),
    hunks as (from _hunks('measured', 'chosen', 'designed', '_unsplit', 0.05)),
    standings as (
        select design_id, factor, standing
        from _standings('evidence', 'chosen', 'acts', 'uses')
        anti join (from chosen where kind = 'halves') using (design_id)
        union all
        select *, 'in doubt' from _suspects('hunks', 0.05)
    )
select
    design_id,
    coalesce(list(factor order by factor) filter (standing = 'let go'), []) as lean,
    coalesce(list(factor order by factor) filter (standing = 'needed'), []) as needed,
    coalesce(list(factor order by factor) filter (standing = 'in doubt'), []) as in_doubt
from standings
group by design_id;

-- From the rows of some confirmations, this gives the one set that answers each screen. An older store may have
-- played two sets: a set passes if it is not worse than any other, and the leanest that passes is the answer.
create macro _played_sets(confirmations) as table
with played as (
    select design.confirms as design_id, level as set_name, any_value(design.cuts[level]) as set_cut,
        case
            when bool_and(verdict is not distinct from 'not worse') then 'not worse'
            when bool_or(verdict = 'worse') then 'worse'
            else 'undecided'
        end as set_verdict
    from query_table(confirmations)
    where estimand = 'confirmation'
    group by all
)
select distinct on (design_id) *
from played
order by design_id, list_position(['not worse', 'undecided', 'worse'], set_verdict), len(set_cut) desc;

-- How many times as many tasks, with the same contrasts, would let the score test rule out a loss of `margin`.
create macro _growth_to_confirm(test, margin, reach) as
    pow(reach * test.cautious_scale / (test.total / test.n + margin), 2) / test.n * _variance_at(
        -margin / test.cautious_scale, test.total / test.n / test.cautious_scale, test.squares / test.n / pow(test.cautious_scale, 2)
    );

-- From a table of `_latest_designs`, this gives the rows of `_estimates` with what follows from them for each part and set.
create macro _screen(
    episodes, designs, metric_name, given_margin, sliced_by := []::varchar[], is_gate := false
) as table
with
    designed as materialized (from _design_contrasts(designs)),
    placed as materialized (from _placed(designs, episodes)),
    measured as materialized (from _measured_on_sides(episodes, 'placed', metric_name)),
    requests as materialized (from _first_requests('placed')),
    usage as (
        select design_id, coalesce(avg(n_requests) filter (is_whole), avg(n_requests)) as n_requests
        from requests
        group by design_id
    ),
    facts as materialized (from _design_facts(designs, 'measured', metric_name) left join usage using (design_id)),
    acts as materialized (from _design_acts(designs, 'placed', episodes)),
    uses as materialized (from _part_uses(designs, 'designed', 'measured', episodes)),
    evidence as (from _evidence('measured', 'designed', 'facts', given_margin)),
    compared as materialized (from _side_weights('designed')),
    on_sides as not materialized (from _on_sides('measured', 'designed')),
    estimated as (
        select effects.*, design_id
        from _estimates('compared', 'measured', 'on_sides', metric_name, given_margin, sliced_by, is_gate) as effects
        join (select effect_id, design_id from designed) on effect_id = details.effect_id
    ),
    hunks as (from _hunks('measured', designs, 'designed', episodes, coalesce(given_margin, 0.05)) where metric_name in ('solved', 'score')),
    costed as (
        select
            effects.* replace (acts.n_acted as n_acted), tokens_are_counted, tokens as part_tokens, facts as design,
            uses.n_offered as offered, uses.n_used as used,
            coalesce(given_margin, if(_is_cost(metric_name), null, own_margin), details.margin) as allowed_loss,
            allowed_loss + details.better * effect as slack,
            coalesce(acts.n_acted = 0 and n_tasks > 0, false) as is_idle,
            tokens is not null and n_tasks > 0 and verdict is not null and not is_idle
                and metric_name in ('solved', 'score') and len(sliced_by) = 0 as is_proposed
        from _judged_on_pairs('estimated', 'hunks') as effects
        join facts using (design_id)
        left join _part_tokens(designs, 'designed', 'requests') using (design_id, factor)
        left join acts using (design_id, factor, split_by)
        left join uses using (design_id, factor, split_by)
    ),
    -- A confirmation goes by the wider of the cautious interval and the score interval, whose one side errs once in
    -- a hundred. Each further try on the same tasks gets less than that.
    levelled as (
        select *,
            estimand = 'confirmation' as is_check, is_check and not _is_cost(metric_name) as is_strict,
            _normal_z(0.02 / greatest(design.n_tries, 1)) as reach,
            details.task_sums as test
        from costed
    ),
    bounded as (
        select * replace (
            least(cautious_low, _suite_end(test, -1, reach, is_strict)) as cautious_low,
            greatest(cautious_high, _suite_end(test, 1, reach, is_strict)) as cautious_high
        )
        from levelled
    ),
    judged as materialized (
        select * exclude (is_idle, slack, is_check, is_strict, reach, test) replace (
            case
                when is_idle then 'never acted'
                when not is_check or verdict is null then verdict
                when not _may_be_worse(details.better, cautious_low, cautious_high, allowed_loss) then 'not worse'
                when if(details.better > 0, cautious_high, -cautious_low) < 0 then 'worse'
                else 'undecided'
            end as verdict,
            case
                when not is_check then n_needed
                when is_strict and slack > 0 and cautious_low * cautious_high <= 0
                    then nullif(greatest(ceil(n_tasks * _growth_to_confirm(test, allowed_loss, reach))::bigint, n_tasks), n_tasks)
            end as n_needed,
            round(baseline_mean + details.difference, 10) + 0.0 as level_mean
        )
        from bounded
    )
select
    judged.* exclude (part_tokens, offered, used, is_proposed), set_name, set_verdict,
    -- A set that was played takes the place of the screen's own choice, from which `--keep` may have put parts back.
    is_proposed and coalesce(list_contains(set_cut, factor), standing = 'let go', false) as is_left_out,
    part_tokens as tokens,  -- What the part adds to a request. NULL for a factor that is no part.
    round(1000 * tokens * design.n_requests)::bigint as tokens_per_1000,  -- What it adds to the requests of a thousand episodes. NULL if none was recorded.
    tokens_per_1000 * design.input_price / 1e6 as dollars_per_1000,  -- Those tokens at the price of input, before any cache. NULL without a price.
    offered as n_offered,  -- The episodes that had this tool, skill or MCP server. NULL for any other factor.
    used as n_used,  -- Those of them in which the model called the tool or one of the server's, or asked for the skill or read its file.
    case
        when not is_proposed then null
        when not is_left_out or set_verdict = 'worse' then 'keep'
        when set_verdict = 'not worse' then 'cut'
        else 'candidate'
    end as proposal  -- `cut` if a confirmed set lacks it, `candidate` if a set without it is still to be confirmed, or else `keep`. NULL for what is no part or was not judged, and for a cost.
from judged
left join _standings('evidence', designs, 'acts', 'uses') using (design_id, factor)
left join _played_sets('judged') using (design_id)
order by env, model, split_by, estimand = 'confirmation', details.effect_id;

-- From a table of `_screen`, this gives each design's lean set and what it would save. Its verdict is NULL until it is played.
create macro _lean_sets(screened) as table
select
    design_id, any_value(set_name) as name, any_value(set_verdict) as verdict,
    coalesce(list(factor) filter (is_left_out), []) as left_out,
    sum(tokens)::bigint as all_tokens,
    sum(tokens * is_left_out::int)::bigint as tokens,
    sum(tokens_per_1000 * is_left_out::int)::bigint as tokens_per_1000,
    sum(dollars_per_1000 * is_left_out::int) as dollars_per_1000
from query_table(screened) as parts
where parts.tokens is not null
group by design_id
having count(proposal) > 0;

-- A part that `--ablate` took out, or a level in a design that is no full grid, as `traces attribute` prints it. It has
-- the latest design of each environment and model. After `--confirm` it also has a row for the lean set against the
-- whole one, whose estimand is `confirmation` and whose verdict is `not worse`, `worse` or `undecided`.
-- Example: from screen()
create macro screen(metric := 'solved', margin := null) as table
select effects.* exclude (split_by, details, hunk, design_id, design, tokens_are_counted, allowed_loss, set_name, set_verdict, is_left_out)
from _screen(_once_called('_unsplit', metric), _once_called('_latest_designs', metric), metric, margin) as effects;
