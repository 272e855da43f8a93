-- Where an agent stumbles, whatever its outcome: failed calls, loops and ignored errors. The causes of failures and the
-- audit both go by these. Episodes are joined by the hash of their id, which is several times faster than by its text.

-- By its name alone, since an import says no more of a tool.
create macro _only_reads(tool) as
    regexp_matches(tool, '(?i)^(get|list|search|find|read|look|fetch|query|show|view|check|think|calculate)');

-- Most logs do not mark a failed call, so the start of its result has to tell. It may be words, the same words within
-- MCP's list of blocks, or a JSON object. A `status` of `failed` may also be that of something that was looked up.
create macro _has_failed(is_error, result) as coalesce(is_error, regexp_matches(result,
    '(?i)^(?:(?:\{\s*"content":\s*)?\[\s*\{\s*"type":\s*"text",\s*"text":)?\W{0,8}(?:'
    || '(?:tool_use_|tool |an |api |internal (?:server )?|\w{1,30}(?-i:E)rror:|)(?:error|exception)\b(?:\W{0,3}$|[^"'']|["'']\s*:\s*(?:true|["'']\w|\{\s*["'']|[1-9]))'
    || '|(?-i:[A-Z]\w{1,30}(?:Error|Exception))\b|traceback \(most|(?:[a-z_]+ ){0,2}(?:failed(?: to | with |:|[.!]?$)|timed out\b)'
    || '|(?:unable to|could not|couldn.t) \w|(?:permission denied|access denied|unauthorized|service unavailable|connection refused|rate limit exceeded)(?:$|[^"''])'
    || '|http [45]\d\d\b|[45]\d\d (?:bad|unauth|forbid|not |too many|internal|service|gateway|client error|server error))'
    || '|^\{(?:[^{\[]{0,80}[\s,])?["''](?:(?:status|result)["'']:\s*["''](?:error|failure)["'']|(?:ok|success)["'']:\s*false|is_?error["'']:\s*true'
    || '|error(?:_?message)?["'']:\s*(?:true|["'']\w|\{\s*["''])|errors["'']:\s*\[\s*[{"'']|(?:status_?code|http_?status)["'']:\s*[45]\d\d\b)'
    || '|^\{\s*["'']status["'']:\s*(?:[45]\d\d\b|["'']fail(?:ed)?["''](?:\s*\}|,\s*["''](?:reason|message|error|detail|code)))'
) or ends_with(result, '"isError": true}') or ends_with(result, '"isError":true}'), false);

-- The start of a text, on one line. It ends between words, since half an address or a card number would not be known for one.
create macro _start_of(text) as
    trim(regexp_replace(if(len(text) > 160, regexp_replace(text[:160], '[\d\s-]*\S*$', '…'), text), '\s+', ' ', 'g'));

-- The calls of some episodes, which need a column `episode` with the hash of their id.
create macro _calls_in(episodes) as table
with
    made as (
        select hash(trajectory_id) as episode, step, call_index, name, hash(name, arguments) as call, result, result_start,
            result_length, is_error, if(name ilike '%skill%' or contains(arguments, 'SKILL.md'), arguments, null) as skill_arguments
        from _file_tool_calls
        where episode in (select episode from query_table(episodes))
    ),
    answered as (
        select made.* exclude (result), segment, coalesce(result, case
            when result_length = strlen(observation) then observation else substring(observation, result_start, result_length)
        end) as result
        from (select hash(trajectory_id) as episode, step, segment, observation from _file_steps) join made using (episode, step)
    )
select episode, segment, step, call_index, name, call, skill_arguments, strlen(result) as size, hash(result) as outcome,
    -- A person who says no to a call has not made it fail.
    coalesce(is_error and result ^@ 'The user doesn''t want to', false) as is_declined,
    _has_failed(is_error, result) and not is_declined as failed, if(failed, _start_of(regexp_replace(result, '</?tool_use_error>', '', 'g')), null) as message
from answered;

-- From a table of `_calls_in`, each call of a loop, numbered by `nth`. A loop is one call made three times with the same
-- result, with no new action between that could have changed it. So neither polling nor edit-and-test is one.
create macro _loops(calls) as table
with
    suspects as materialized (
        select distinct episode
        from (select episode from query_table(calls) group by episode, call having count(*) >= 3)
    ),
    own as materialized (
        select *, row_number() over (partition by episode, segment, call order by step, call_index) = 1 as is_new
        from query_table(calls) semi join suspects using (episode)
    ),
    events as (
        select *, is_new and not failed and not _only_reads(name) as acts, false as is_user from own
        union all by name
        select hash(trajectory_id) as episode, segment, step, false as acts, true as is_user
        from _file_steps where source = 'user' and episode in (from suspects)
    ),
    phases as (
        select *, sum(acts::int) over so_far as n_actions, sum(is_user::int) over so_far as n_messages
        from events
        window so_far as (partition by episode, segment order by step, call_index)
    )
select episode, step, name, row_number() over (alike order by step, call_index) as nth
from phases
where not is_user
-- A user may ask for the same thing again, but that does not mend a call that fails.
window alike as (partition by episode, segment, call, n_actions, if(failed, null, (outcome, n_messages)))
qualify count(*) over alike >= 3;

-- Whether a reply lets on that something went wrong. Stock phrases such as "no problem" or "sorry for the delay" do not,
-- and nor does a clause that starts with "if you", or the verb "issue".
create macro _admits_trouble(reply) as regexp_matches(
    regexp_replace(
        lower(reply),
        '\b(any|no|without)( other| further| more)? (questions? or )?(issue|problem|trouble|error|failure)s?|\b(do not|don.t) (hesitate|worry|forget|need)|\b0 (failed|errors)'
        || '|\b(sorry|apolog\w+) (to hear|(for|about) (the|this|any|your) (delay|wait|inconvenience|late))|\b(if|should) (you|it|there)\b[^.,!?\n]*'
        || '|\bissue (a|the|your)\b|\b(issue|problem) (is|has been) (now )?(resolved|fixed|solved)',
        '', 'g'
    ),
    '\b(sorry|apolog|unfortunat|regret|afraid|unable|cannot|error|erreur|fehler|fail|issues?\b|problem|trouble|difficult|wrong'
    || '|unavailable|unreachable|insufficient|invalid|incorrect|missing|denied|declined|rejected|refused|blocked|exceed|expired|timed? ?out|outage'
    || '|(is|are) down|(it|there) (seems|appears)|(try|trying) (again|later)|retry|double.check|(please|you) (re)?(check|verify|confirm|provide)'
    || '|(ca|can|could|did|does|do|was|were|is|are|has|have|wo) ?n(o|''|’)t\b|not (found|able|possible|available|enough|yet)|no (such|longer|record|result|match|\w+( \w+)? (is |are |was |were )?(available|found))'
    || '|lo siento|lamento|desculp|leider|entschuldig|impossible)|désolé|抱歉|错误|失败|无法|申し訳|エラー|できません|ошибк|к сожалению|죄송'
);

-- From a table of `_calls_in`, each failed call after which the agent called nothing more, and replied as if all were well.
create macro _ignored_errors(calls, episodes) as table
with
    failures as materialized (
        select episode, segment, step, name, message
        from (from query_table(calls) where failed) as failure
        where not exists (
            from query_table(calls) as again
            where (again.episode, again.step, again.name) = (failure.episode, failure.step, failure.name) and not again.failed
        )
    ),
    turns as (
        select hash(trajectory_id) as episode, segment, step, source, action
        from _file_steps
        where source != 'harness' and episode in (select episode from failures)
    ),
    next_calls as (
        select episode, step as reply_step, count(size) as n_results
        from query_table(calls) semi join failures using (episode)
        group by all
    ),
    followed as (
        select failures.*, turns.step as reply_step, source, action
        from failures asof left join turns
            on (failures.episode = turns.episode and failures.segment = turns.segment and failures.step < turns.step)
    )
select episode, step, name, message, reply_step,
    -- An answer may be given through a final tool, which has no result.
    if(reply_step is null or n_results = 0, answer, action) as reply
from followed
left join next_calls using (episode, reply_step)
join (select episode, answer from query_table(episodes)) using (episode)
where source is distinct from 'user' and coalesce(n_results, 0) = 0 and not _admits_trouble(reply);
