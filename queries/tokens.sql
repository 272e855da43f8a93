-- Where the tokens and dollars of episodes go. docs/audit.md has the method.

-- What a text takes, where no usage tells.
create macro _tokens_in(n_bytes) as coalesce(n_bytes, 0) / 4;

-- The first request of each conversation, grouped by what comes before its messages, so that each set of tools is parsed once.
create view _first_requests as
with heads as (
    select
        if(request_edit ^@ '0:{"tools"' and contains(request_edit, ', "messages": ['),
            split_part(request_edit, ', "messages": [', 1) || '}', request_edit) as head,
        list(struct_pack(
            episode := hash(trajectory_id), step, request_bytes := strlen(request_edit), prompt_end := strpos(request_edit, '"role": "user"')
        )) as places
    from _file_attempts
    where request_edit ^@ '0:'
    group by head
)
select row_number() over () as offer, places,
    case when contains(head, '"tools"') or contains(head, '"functions"') then [
        try(coalesce(request -> 'tools', request -> 'functions', request -> '$.body.tools'))
        for request in [replace(head[3:], chr(1), '')]
    ][1] end as tools
from heads;

-- The entries of a list of skills, as Claude Code, Codex and the Agent Skills specification write one.
create macro _skills_in(text) as case when contains(text, 'kills') then case
    when contains(text, '<available_skills>') then regexp_extract_all(text, '(?s)<skill>.*?</skill>')
    else string_split(nullif(regexp_extract(text, '(?s)(?:following skills are available[^\n]*|# Available skills)\s*\n- (.*?)(?:\n#|\n*</|$)', 1), ''), E'\n- ')
end end;

-- The steps of some episodes, as numbers. `said` and `seen` are estimates of tokens.
create macro _sized_steps(episodes) as table
with
    usage as materialized (
        select hash(trajectory_id) as episode, step, max(prompt_tokens) as size, sum(prompt_tokens)::double as read,
            sum(completion_tokens)::double as written, sum(reasoning_tokens)::double as reasoned, sum(reused_tokens)::double as reused,
            sum(cache_write_tokens)::double as stored, max(served_by) as served_by
        from _file_attempts
        where prompt_tokens > 0
        group by episode, step
    ),
    by_episode as (
        select episode, model, 2 * coalesce(n_logged, 0) > coalesce(n_steps, 0) as has_usage, cached_share
        from query_table(episodes)
        left join (select episode, count(*) as n_logged, sum(reused) / sum(read) as cached_share from usage group by episode) using (episode)
    ),
    steps as (
        select hash(trajectory_id) as episode, hash(trajectory_id, segment) as thread, step, started_at,
            hash(step, if(source = 'model', action, observation)) as mark, source = 'model' as is_model, source = 'user' as is_user,
            source = 'model' and coalesce(trim(action), '') = '' as is_blank,
            _tokens_in(strlen(thought)) + _tokens_in(strlen(action)) as spelled,
            _tokens_in(if(shown_whole or shown is null, strlen(observation), strlen(shown))) as seen,
            case when source != 'model' then _skills_in(observation) end as skills,
            case when source = 'user' and contains(observation, '<command-name>') then regexp_extract(observation, '<command-name>/?([^<]+)', 1) end as command
        from _file_steps
    )
select steps.* exclude (spelled), is_model and (size is not null or not has_usage) as is_request, has_usage, cached_share,
    if(is_model, greatest(spelled, if(has_usage, written - coalesce(reasoned, 0), null)), 0) as said,
    if(has_usage, size, null) as size, read, if(has_usage, coalesce(written, spelled), spelled) as written, reused, stored,
    hash(coalesce(split_part(served_by, ' ', 1), by_episode.model)) as model
from steps join by_episode using (episode) left join usage using (episode, step);

-- Each request with its tokens and dollars, scaled so that an episode's sum to what was logged. It takes a table of steps
-- with their `turn` and their `context`, which is the estimate of all that comes before them.
create macro _priced_requests(steps, episodes, prices) as table
with
    listed as (select unnest(prices::struct(model varchar, input double, output double, cached double, cache_write double)[], recursive := true)),
    requests as materialized (
        select episode, thread, step, turn, context, started_at, model, has_usage, written,
            coalesce(size, greatest(context, 1)) as size, if(has_usage, read, greatest(context, 1)) as tokens_in,
            if(has_usage, reused, tokens_in * cached_share) as cached, if(has_usage, stored, null) as stored,
            input is not null as is_listed,
            -- Without a list price, these usual ratios split a logged cost.
            coalesce(input, 1) as input_price, coalesce(listed.cached, 0.1) as cached_price, coalesce(output, 4) as output_price,
            coalesce(cache_write, 1.25) as write_price
        from query_table(steps) as steps left join (select * replace (hash(model) as model) from listed) as listed using (model)
        where is_request
    ),
    costed as not materialized (
        select *, greatest(tokens_in - coalesce(cached, 0), 0) as fresh,
            fresh * input_price + coalesce(stored, 0) * (write_price - input_price) as fresh_cost,
            fresh_cost + coalesce(cached, 0) * cached_price as input_cost
        from requests
    ),
    sums as (
        select episode, any_value(has_usage) as has_usage, bool_and(is_listed) as is_listed, max(step) as last_step,
            {'read': sum(tokens_in), 'written': sum(written), 'read_cost': sum(input_cost), 'written_cost': sum(written * output_price)} as every,
            arg_max({'read': tokens_in, 'written': written, 'read_cost': input_cost, 'written_cost': written * output_price}, step) as final
        from costed
        group by episode
    ),
    bills as (
        select episode, last_step, is_listed, prompt_tokens, completion_tokens, cost_usd,
            -- One usage for a whole conversation may be that of its last request alone. Its size tells which.
            coalesce(not has_usage and prompt_tokens < sqrt(every.read * final.read), false) as is_last_only,
            if(is_last_only, final, every) as billed
        from sums join query_table(episodes) using (episode)
    ),
    scales as (
        select episode, last_step, is_last_only,
            coalesce(prompt_tokens / billed.read, 1) as in_scale, coalesce(completion_tokens / nullif(billed.written, 0), 1) as out_scale,
            coalesce(cost_usd / nullif(billed.read_cost * in_scale + billed.written_cost * out_scale, 0), if(is_listed, 1, null)) as dollar
        from bills
    )
select episode, thread, step, turn, context, started_at, model, has_usage, size, cached, stored,
    not is_last_only or step = last_step as is_billed, tokens_in * in_scale as tokens_in, written * out_scale as tokens_out,
    input_cost * in_scale * dollar as dollars_in, written * output_price * out_scale * dollar as dollars_out,
    fresh / tokens_in as fresh_share, coalesce(fresh_cost / nullif(input_cost, 0), 0) as fresh_cost_share,
    (coalesce(fresh_cost / nullif(fresh, 0), input_price) - cached_price) * dollar as miss_price
from costed join scales using (episode);

-- From a table of `_priced_requests`, what the text that each request adds costs in all, as it is read again and again.
-- A request's growth over the one before is the size of what it adds. If it shrinks, all that was added shrinks alike.
create macro _readings(requests) as table
with
    grown as (
        select *, lag(size) over so_far as last_size, context - lag(context, 1, 0) over so_far as added,
            -- This much stays through any shortening, as a system prompt does.
            min(size) over (so_far rows between unbounded preceding and unbounded following) - 0.5 as base,
            lag(step) over so_far as last_step, lag(started_at) over so_far as last_time, lag(model) over so_far as last_model,
            lag(if(stored is null, if(size >= 1024, size, 0), coalesce(cached, 0) + stored)) over so_far as last_cached
        from query_table(requests)
        window so_far as (partition by thread order by step)
    ),
    rated as (
        select *, greatest(size - coalesce(last_size, base), 0) as growth,
            exp(greatest(sum(ln(least(1, (size - base) / (last_size - base)))) over (partition by thread order by step rows unbounded preceding), -600)) as left_over,
            is_billed::int * tokens_in / size as n_reads,
            -- What is new is the last to come from the cache, and so pays the full price first.
            if(turn = 0, 1, growth / size) as new_share,
            if(new_share <= fresh_share, fresh_cost_share * new_share / nullif(fresh_share, 0),
                fresh_cost_share + (1 - fresh_cost_share) * (new_share - fresh_share) / (1 - fresh_share)) as new_cost_share,
            is_billed::int * dollars_in * coalesce(new_cost_share / nullif(new_share, 0), 0) / size as new_price,
            is_billed::int * dollars_in * coalesce((1 - coalesce(new_cost_share, 0)) / nullif(1 - new_share, 0), 0) / size as old_price
        from grown
    ),
    summed as (
        select *,
            growth * sum(n_reads * left_over) over onward / left_over + if(turn = 0, base * sum(n_reads) over onward, 0) as all_tokens,
            growth * (new_price - old_price + sum(old_price * left_over) over onward / left_over)
                + if(turn = 0, base * (new_price + sum(old_price) over onward), 0) as all_dollars,
            -- A first request that is much larger than its text has a prompt or tools that the log leaves out.
            case when added <= 0 then 0 when turn = 0 and size > 1.5 * added then added / size else 1 end as shown_share
        from rated
        window onward as (partition by thread order by step desc rows unbounded preceding)
    )
select episode, thread, step, turn, context, started_at, model, has_usage, size, cached, stored, miss_price,
    last_step, last_size, last_time, last_model, last_cached,
    all_tokens * shown_share / nullif(added, 0) as tokens_each, all_dollars * shown_share / nullif(added, 0) as dollars_each,
    all_tokens * (1 - shown_share) as unlogged_tokens, all_dollars * (1 - shown_share) as unlogged_dollars
from summed;
