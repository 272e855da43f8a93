-- What logs say with no scores and no model: what goes wrong, where the tokens go, and what is never used.

-- These findings split all tokens between them. Any other overlaps with them.
create macro _is_part(finding) as finding in (
    'system_prompt', 'tool_definitions', 'user_messages', 'harness_messages', 'tool_results', 'earlier_replies', 'replies', 'unlogged'
);

create macro _skill_name(entry) as
    trim(regexp_extract(entry, if(entry ^@ '<skill>', '<name>([^<]+)</name>', '^(\S+?)(?::\s|:?\n|:?$)'), 1));

-- Each episode with each of its findings. `episode` is the hash of its id.
create macro _findings(prices) as table
with
    episodes as materialized (
        select hash(trajectory_id) as episode, model, n_steps, answer, cost_usd, completion_tokens, arm_id,
            if(end_reason = 'skipped', null, nullif(error, '')[:300]) as error,
            run_id in (select run_id from _file_runs where command = 'import') as is_imported,
            nullif(prompt_tokens, 0) as prompt_tokens, _tokens_in(strlen(input)) as input
        from query_table(_once_called('trajectories', prices))
    ),
    calls as materialized (from _calls_in('episodes')),
    sized as materialized (from _sized_steps('episodes')),
    offers as materialized (from _first_requests),
    -- What a first request has beside the steps before it. The built-in loop keeps its prompt and its task only there.
    openings as materialized (
        select episode, thread, step, offer, coalesce(tools, 0) as tools, tools_end, prompt_end,
            if(step = first_step, input, 0) as task,
            if(step = first_step, greatest(_tokens_in(request_bytes - tools_end) - input, 0), 0) as prompt
        from (select episode, thread, min(step) as first_step, min(step) filter (is_model) as step from sized group by all)
        left join (
            select offer, _tokens_in(strlen(tools)) as tools, unnest(places, recursive := true),
                -- A request is stored with a space after each colon and comma, which parsing has dropped.
                coalesce(strlen(regexp_replace(offers.tools, '(":|["\]}\d],)', '\1 ', 'g')) + 10, 0) as tools_end
            from offers
        ) using (episode, step)
        join episodes using (episode)
    ),
    steps as materialized (
        select sized.* exclude (skills, command, mark), bit_xor(mark) over so_far as history,
            coalesce(tools + task + prompt, 0) + sum(said + seen) over so_far - said - seen as context,
            -- The request that first reads this step's text. A request's own number is one less.
            sum(is_request::int) over so_far::bigint as read_at, read_at - 1 as turn,
            sum(is_user::int) over so_far > 0 as has_begun
        from sized left join (select thread, tools, task, prompt from openings) using (thread)
        window so_far as (partition by thread order by step rows unbounded preceding)
    ),
    -- An import joins the requests of one file. With a file for each request, each repeats its conversation, whose calls count
    -- in the last one alone. Such a log is known by the episodes that end on a call, whose result only the next one has.
    continued as materialized (
        with
            open_calls as (select distinct episode, step from calls where size is null),
            ends as (
                select episode, max(step) as step, arg_max(history, step) as history from steps
                where is_model and exists (from open_calls) group by episode
            ),
            earlier as (select steps.history from steps join ends using (episode) where steps.step < ends.step),
            prefixes as (from ends semi join earlier using (history) semi join (from episodes where is_imported) using (episode))
        select episode from prefixes where exists (from prefixes join open_calls using (episode, step))
    ),
    requests as materialized (from _priced_requests('steps', 'episodes', prices)),
    readings as materialized (from _readings('requests')),
    rates as not materialized (select thread, turn as read_at, tokens_each, dollars_each from readings),
    read_steps as materialized (
        select episode, step, is_model, is_user, has_begun, read_at, said, seen, tokens_each, dollars_each
        from steps join rates using (thread, read_at)
    ),
    read_openings as materialized (from openings join (from rates where read_at = 0) using (thread)),
    result_sizes as (select episode, step, sum(size) as all_results from calls group by all),
    read_results as materialized (from (from read_steps where is_model and seen > 0) left join result_sizes using (episode, step)),
    texts as (
        select episode, step, finding: case
                when is_model then 'earlier_replies' when is_user then 'user_messages'
                when read_at = 0 and not has_begun then 'system_prompt' else 'harness_messages'
            end, subject: null, size: if(is_model, said, seen), tokens_each, dollars_each
        from read_steps
        union all
        select episode, step, 'tool_results', name, seen * size / all_results, tokens_each, dollars_each
        from read_results join calls using (episode, step) where all_results > 0
        union all
        select episode, step, 'tool_results', null, seen, tokens_each, dollars_each from read_results where coalesce(all_results, 0) = 0
        union all
        select episode, step, unnest(['tool_definitions', 'system_prompt', 'user_messages']), null, unnest([tools, prompt, task]),
            tokens_each, dollars_each
        from read_openings
    ),

    definitions as materialized (
        select offer, coalesce(tool ->> '$.function.name', tool ->> 'name') as name, _tokens_in(strlen(tool)) as size,
            coalesce(tool ->> 'type', 'function') in ('function', 'custom') as is_called_by_name,
            _skills_in(coalesce(tool ->> '$.function.description', tool ->> 'description')) as skills
        from (select offer, unnest(json_extract(tools, '$[*]')) as tool from offers)
    ),
    called as materialized (select name, count(*) filter (episode not in (from continued)) as n_calls from calls group by name),
    -- Some agents log only the names of their tools.
    named_tools as (
        select arm_id, name from (select arm_id, unnest(try(components['tools']::json::varchar[])) as name from _arms)
        anti join definitions using (name) anti join called using (name)
        where regexp_full_match(name, '[\w.:-]+')
    ),
    listed_skills as (
        select episode, step, unnest(skills) as entry, tokens_each, dollars_each
        from (select episode, step, skills from sized where skills is not null) join read_steps using (episode, step)
        union all
        select episode, step, unnest(skills), tokens_each, dollars_each
        from (from definitions where skills is not null) join read_openings using (offer)
    ),
    used_skills as (
        select unnest(regexp_extract_all(skill_arguments, '([\w.-]+)(?:[/\\]+SKILL\.md|")', 1)) as short_name from calls
        union select split_part(command, ':', -1) from sized where command is not null
    ),
    unused as (
        select episode, step, finding: 'unused_tool', subject: name, size, tokens_each, dollars_each
        from (from definitions anti join called using (name) where is_called_by_name and name is not null) join read_openings using (offer)
        union all
        select episode, null, 'unused_tool', name, 1, null, null from named_tools join episodes using (arm_id)
        union all
        select episode, step, 'unused_skill', _skill_name(entry) as name, _tokens_in(strlen(entry)), tokens_each, dollars_each
        from listed_skills
        where name != '' and split_part(name, ':', -1) not in (from used_skills)
    ),

    misses as materialized (
        select *, least(last_cached, size) - cached as lost from readings
        where has_usage and turn > 0 and lost > greatest(256, 0.2 * least(last_cached, size))
    ),
    skill_loads as (
        select episode, step from calls where skill_arguments is not null
        union all select episode, step from sized where command is not null
    ),
    cache_breaks as (
        select episode, misses.step, lost, miss_price, case
            when model != last_model then 'another model'
            when kept < tools_end then 'changed tools'
            when size < last_size then 'a shortened history'
            when kept < prompt_end - 8 then 'a changed system prompt'
            when started_at - last_time > interval 5 minutes then 'a pause over 5 min'
            when exists (
                from skill_loads as load where load.episode = misses.episode and load.step between last_step and misses.step - 1
            ) then 'a skill or a command'
            when kept is not null and cached > 0 then 'a changed history'
            else 'an unlogged change'
        end as cause
        from misses
        left join (
            select hash(trajectory_id) as episode, step, try_cast(split_part(request_edit[:12], ':', 1) as bigint) as kept
            from _file_attempts where attempt = 0 and episode in (select episode from misses)
        ) using (episode, step)
        left join (select thread, tools_end, prompt_end from openings) using (thread)
        -- A server that never reports a hit may have no cache.
        where model in (select model from readings where cached > 0 or stored > 0)
            or cause in ('changed tools', 'a changed system prompt')
    ),

    -- A stumble costs the turn that the model spent on it, which the calls of one turn share.
    in_calls as (
        select episode, step, finding: 'loop', subject: null, detail: name, turn_step: step from _loops('calls') where nth > 1
        union all
        select episode, step, 'failed_call', name, message, step from calls where failed
        union all
        select episode, step, 'declined_call', null, name, step from calls where is_declined
        union all
        select episode, step, 'ignored_error', null, name, coalesce(reply_step, step) from _ignored_errors('calls', 'episodes')
    ),
    in_replies as materialized (
        select hash(trajectory_id) as episode, step,
            finding: case verdict when 'truncated' then 'cut_reply' when 'repeated_call' then 'loop' else 'rejected_reply' end,
            subject: null, detail: if(verdict in ('truncated', 'repeated_call'), null, verdict), turn_step: step
        from _file_attempts
        where verdict != 'accepted' and episode in (select episode from episodes)
    ),
    unanswered as (
        select episode, max(step) as step from sized
        semi join (from episodes where coalesce(trim(answer), '') = '') using (episode)
        -- A log with no answer at all has left the texts out.
        where exists (from episodes where answer != '')
        group by episode having arg_max(is_blank, step)
    ),
    stumbles as materialized (
        from in_calls anti join continued using (episode)
        union all
        from in_replies
        union all
        select episode, step, 'empty_answer', null, null, step
        from unanswered anti join calls using (episode, step) anti join in_replies using (episode, step)
    ),
    turn_costs as (
        select episode, step as turn_step, (tokens_in + tokens_out) / n_shares as tokens, (dollars_in + dollars_out) / n_shares as dollars
        from (
            select *, greatest(n_calls, n_attempts, 1) as n_shares
            from (from requests semi join (select episode, turn_step as step from stumbles) using (episode, step))
            left join (select episode, step, count(*) as n_calls from calls semi join stumbles using (episode) group by all) using (episode, step)
            left join (select hash(trajectory_id) as episode, step, max(attempt) + 1 as n_attempts from _file_attempts where attempt > 0 group by all) using (episode, step)
        )
    ),

    places as (
        select episode, step, finding, subject, detail: null, tokens: size * tokens_each, dollars: size * dollars_each
        from (from texts union all from unused) where size > 0
        union all
        select episode, step, 'replies', null, null, tokens_out, dollars_out from requests where is_billed and tokens_out > 0
        union all
        select episode, step, 'unlogged', null, null, unlogged_tokens, unlogged_dollars from readings where unlogged_tokens > 0
        union all
        select episode, null, 'unlogged', null, null, prompt_tokens, cost_usd
        from episodes anti join requests using (episode) where prompt_tokens > 0 or cost_usd > 0
        union all
        select episode, null, 'replies', null, null, completion_tokens, null
        from episodes anti join (from requests where tokens_out > 0) using (episode) where completion_tokens > 0
        union all
        select episode, null, 'logged_error', null, error, null, null from episodes where error is not null
        union all
        select episode, step, 'cache_break', cause, null, lost, lost * miss_price from cache_breaks
        union all by name
        select episode, step, finding, subject, detail, tokens, dollars, n_calls as out_of
        from stumbles left join turn_costs using (episode, turn_step) left join called on subject = called.name
    )
select episode, finding, subject::varchar as subject, count(*) as count, sum(tokens) as tokens, sum(dollars) as dollars,
    if(finding = 'tool_results', arg_max(step, tokens), min(step)) as step, min(detail::varchar) as detail, max(out_of) as out_of
from places
group by episode, finding, subject;

-- An episode and one of its findings, the costliest first. `traces audit FINDING` prints it, and it takes `prices` as `audit` does.
-- Example: from audit_episodes() where finding = 'loop'
create macro audit_episodes(prices := []) as table
select
    finding,  -- As in `audit`.
    subject,  -- As in `audit`.
    trajectory_id,  -- The episode.
    step,  -- The first step that shows it, or the costliest result. NULL if it has none.
    count,  -- How many times it is in the episode.
    round(tokens)::bigint as tokens,  -- NULL if unknown.
    dollars,  -- NULL without prices.
    detail  -- The tool, an error's message, or the judge's reason.
from (
    from _findings(prices)
    union all by name
    select hash(trajectory_id) as episode, 'rule' as finding, question as subject, step, 1 as count, reason as detail
    from judge_answers where is_rule and not coalesce(label, answer)
)
join (select hash(trajectory_id) as episode, trajectory_id from trajectories) using (episode)
order by dollars desc nulls last, tokens desc nulls last, trajectory_id, finding, subject;

-- A finding of `traces audit`, the costliest first. `prices` is a list of `{model, input, output, cached, cache_write}` in
-- dollars for a token, for episodes that log no cost. The command fills it with list prices.
-- Example: from audit()
create macro audit(prices := []) as table
with
    found as (
        select finding, subject, _is_part(finding) as is_part, count(*) as n_episodes, sum(count)::bigint as count,
            fsum(tokens) as exact_tokens, fsum(dollars) as dollars, mode(detail order by detail) as detail, max(out_of) as out_of,
            arg_max({'episode': episode, 'step': step}, (coalesce(1e9 * dollars, tokens, 0), episode)) as worst
        from _findings(prices)
        group by finding, subject
    ),
    rounded as (
        select *, sum(exact_tokens) over (partition by is_part order by finding, subject) as so_far,
            -- Parts are rounded along their running sum, so that the whole numbers add up too.
            if(is_part, round(so_far) - round(so_far - exact_tokens), round(exact_tokens))::bigint as tokens,
            sum(dollars) filter (is_part) over () as all_dollars, sum(exact_tokens) filter (is_part) over () as all_tokens,
            if(all_dollars > 0, dollars / all_dollars, exact_tokens / all_tokens) as share
        from found
    ),
    joined as (
        select rounded.*, trajectory_id as example, worst.step as step
        from rounded
        join (select hash(trajectory_id) as episode, trajectory_id from trajectories) on episode = worst.episode
        union all by name
        select 'rule' as finding, rule as subject, false as is_part, n_applied as n_episodes, n_applied - n_followed as count,
            n_judged as out_of, verdict as detail, example, step, n_followed, followed, ci_low, ci_high, followed_without, is_corrected
        from rules
    )
select
    finding,  -- Such as `loop`, `failed_call`, `tool_results` or `unused_tool`. docs/audit.md lists them.
    subject,  -- The tool, the skill, the rule, or what broke the cache. NULL for a finding that has none.
    n_episodes,  -- The episodes that have it. For a rule, those in which it applied.
    count,  -- How many times they have it. For a rule, the episodes that broke it.
    out_of,  -- For failed calls, all calls of the tool. For a rule, the episodes that were judged.
    tokens,  -- Estimated where an episode logs no usage. NULL if unknown.
    dollars,  -- Over the episodes that have a cost or a price. NULL if none has.
    share,  -- Of all dollars, or of all tokens if there are no dollars.
    is_part,  -- The rows where this is true sum to all tokens and dollars.
    detail,  -- The commonest tool or error. For a rule, its `verdict` in `rules`.
    example,  -- The costliest of its episodes, for `traces show`.
    step,  -- Where to look in that episode.
    n_followed,  -- For a rule, as in `rules`, and so are the rest.
    followed,  -- The share of episodes that followed it.
    ci_low,  -- Its 95% interval.
    ci_high,  -- Its upper end.
    followed_without,  -- That share with the rule taken out.
    is_corrected  -- People's labels have corrected it.
from joined
order by dollars desc nulls last, tokens desc nulls last, followed nulls last, n_episodes desc, finding, subject;

-- One row: what an audit stands on.
create view _audited as
select count(*) as n_episodes, count(*) filter (coalesce(prompt_tokens, 0) = 0 and n_steps > 0) as n_estimated,
    count(cost_usd) as n_with_cost, count(*) filter (n_steps > 0) as n_with_steps, count(coalesce(score, solved::int)) as n_scored,
    list(distinct model) filter (cost_usd is null and n_steps > 0) as without_cost
from trajectories;

create view _audited_models as
select distinct split_part(served_by, ' ', 1) as model from (select distinct served_by from _file_attempts) where served_by is not null
union select model from trajectories where model is not null;
