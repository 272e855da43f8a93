-- What is particular to studies of coding agents: how often a skill or an MCP server was used, and four metrics at once.

create view _coding_episodes as
select count(*) as n_episodes, coalesce(bool_and(cost_usd is not null) filter (prompt_tokens > 0), false) as are_priced
from trajectories
where strategy = 'coding-agent' or env = 'repo';

-- From the rows of one of several metrics' answers, this keeps the plain effects. Each metric's family gets an equal part of the 5%,
-- so that the chance of leading with any false finding stays within that.
create macro _among_metrics(effects, n_metrics) as table
select *, unnest(details),
    coalesce(verdict in ('helps', 'hurts') and p_holm * n_metrics * count(distinct estimand = 'contrast') over () < 0.05, false) as leads
from query_table(effects)
where estimand in ('contrast', 'screen', 'leave-one-out')
order by env, model, split_by, details.effect_id;

-- Agents put an underscore in the place of whatever a tool's name cannot hold.
create macro _as_tool_name(name) as regexp_replace(name, '[^A-Za-z0-9]', '_', 'g');

-- A skill is used when the model asks for it, or reads its file. It may ask by the name of the folder, or by that in the front matter.
create macro _uses_skill(name, front_matter, tool, arguments) as
    lower(tool) = 'skill' and (
        contains(arguments, '"' || name || '"')
        or contains(arguments, '"' || nullif(trim(regexp_extract(front_matter, '(?m)^name:(.*)', 1), e' "\'\r'), '') || '"')
    )
    or contains(arguments, '/' || name || '/SKILL.md');

-- Claude Code and OpenCode put a server's name before its tool's. Codex gives it as a namespace, which is among the
-- parts of the reply, or calls the tool from code. `tools` is the JSON of those that the server listed.
create macro _uses_server(name, tools, tool, arguments, parts) as
    starts_with(_as_tool_name(tool), 'mcp__' || _as_tool_name(name) || '__')
    or _as_tool_name(tool) in [_as_tool_name(name || '_' || own) for own in json_extract_string(tools, '$[*].name')]
    or contains(arguments, 'tools.mcp__' || _as_tool_name(name) || '__')
    or regexp_matches(replace(parts, '-', '_'), '"namespace":\s*"mcp__' || _as_tool_name(name) || '(__)?"');

-- From tables of `_latest_designs`, `_design_contrasts` and `_measured_on_sides`, this gives for each tool, skill and MCP
-- server how many episodes had it, how many of those used it, and how both did.
create macro _part_uses(designs, contrasts, measured, episodes) as table
with
    pieces as (select design_id, unnest(pieces, recursive := true) from query_table(designs)),
    parts as materialized (
        select design_id, factor, source, text, substr(factor, strpos(factor, '.') + 1) as own_name
        from (select *, name as factor from pieces) join query_table(contrasts) using (design_id, factor)
        -- A provider runs its own tools, which have no schema, and their calls are not seen.
        where if(source = 'tools', json_type(text, '$.parameters') = 'OBJECT', source in ('skills', 'mcp'))
    ),
    offered as materialized (
        select parts.*, trajectory_id, split_by, value
        from parts
        join (select design_id, trajectory_id, value from query_table(measured)) using (design_id)
        join query_table(episodes) using (trajectory_id)
        where components[factor] is distinct from 'off' and end_reason not in ('error', 'aborted', 'skipped')
    ),
    calls as (
        select trajectory_id, name, arguments, reply_parts
        from _file_tool_calls semi join offered using (trajectory_id)
        left join (
            select trajectory_id, step, parts as reply_parts from _file_attempts semi join offered using (trajectory_id)
            where contains(parts, '"namespace"')
        ) using (trajectory_id, step)
    ),
    by_episode as (
        select design_id, factor, split_by, any_value(value) as value, bool_or(case source
            when 'tools' then calls.name = own_name
            when 'skills' then _uses_skill(own_name, text, calls.name, arguments)
            else _uses_server(own_name, text, calls.name, arguments, reply_parts)
        end) is true as is_used
        from offered left join calls using (trajectory_id)
        group by design_id, factor, split_by, trajectory_id
    )
select design_id, factor, split_by, count(*) as n_offered, count(*) filter (is_used) as n_used,
    avg(value) as offered_mean, avg(value) filter (is_used) as used_mean
from by_episode
group by design_id, factor, split_by;
