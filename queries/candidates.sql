-- What a search tried, and how each version fared. A resumed search writes its rows again; the first count.

-- A search plays its test tasks as a study of their own, so that attribution sees those alone. So are a winner's parts.
create macro _is_of_search(study, search) as study in (search, search || '-test', search || '-edits');

-- A task of a search.
create view splits as
select distinct
    search,  -- The search's name, which is also a study's.
    env,  -- The environment.
    task_id,  -- The task.
    split  -- `train`, `validation` or `test`.
from _file_splits
where _study() is null or _is_of_search(_study(), search);

-- A version of a search's prompts, workflow or playbook.
create view candidates as
select
    search,  -- The search's name.
    candidate_id,  -- A hash of its content. Its episodes have it as their scaffold, but for the `seed`, and a test's `original` and `improved`.
    row_number() over (partition by search order by origin) - 1 as version,  -- Its place in the search. The seed is 0.
    parent_id,  -- The candidate that it was made from. NULL for the seed.
    change,  -- What sets it apart from its parent, in words. NULL for the seed.
    diff,  -- The same as a unified diff. NULL for the seed.
    prompts,  -- The texts that replace the study's, by their module or else their component.
    workflow::json as workflow,  -- Its nodes. NULL if the strategy is no workflow.
    playbook,  -- Its bullets, by id.
    arm_id  -- The arm that plays it. `modules` has each node's whole prompt, model and temperature.
from (select distinct on (search, candidate_id) * from _file_candidates order by origin)
where search in (select search from splits);

create view _search_episodes as
with asked as (
    select search, split, episode_key, min(started_at) as first_asked
    from splits
    join _file_runs on _is_of_search(study, search)
    join _file_plans using (plan_id, env, task_id)
    group by all
)
select asked.*, trajectories.* exclude (split, episode_key)
from asked join trajectories using (episode_key);

-- An episode that judged a candidate.
create view candidate_episodes as
select
    search,  -- The search's name.
    candidate_id,  -- The candidate.
    split,  -- The task's split in this search.
    task_id,  -- The task.
    dense_rank() over (partition by search order by first_asked) - 1 as batch,  -- The order in which the search asked.
    trajectory_id,  -- The episode.
    solved,  -- NULL if unscored.
    coalesce(_metric('score', t), _metric('solved', t)) as score,  -- Its score, or else `solved`. NULL if unscored.
    prompt_tokens + completion_tokens as tokens,  -- NULL if unknown.
    cost_usd  -- NULL without prices.
from _search_episodes as t join candidates using (search, arm_id);

-- A cell of the candidate x task score matrix.
create view candidate_scores as
select
    search,  -- The search's name.
    candidate_id,  -- The candidate.
    split,  -- The task's split.
    task_id,  -- The task.
    count(score) as n_samples,  -- Its scored episodes.
    avg(score) as score,  -- Their mean. NULL if there is none.
    avg(tokens) as tokens,  -- Of an episode. NULL if unknown.
    avg(cost_usd) as cost_usd  -- Of an episode. NULL without prices.
from candidate_episodes
group by all;

-- A candidate, with its ancestors and its results. Test tasks are left out, so that it is safe to choose by.
create view lineage as
with recursive
    paths as (
        select search, candidate_id, []::varchar[] as ancestors from candidates where parent_id is null
        union all
        select child.search, child.candidate_id, list_append(ancestors, parent_id)
        from paths join candidates as child on child.search = paths.search and parent_id = paths.candidate_id
        where not list_contains(ancestors, parent_id)
    ),
    means as (
        select search, candidate_id,
            count(score) filter (split = 'train') as n_train,
            avg(score) filter (split = 'train') as train_score,
            count(score) filter (split = 'validation') as n_validation,
            avg(score) filter (split = 'validation') as validation_score,
            avg(tokens) as tokens, avg(cost_usd) as cost_usd
        from candidate_scores
        where split != 'test'
        group by all
    )
select
    search,  -- The search's name.
    version,  -- Its place in the search. The seed is 0.
    candidate_id,  -- A hash of its content.
    parent_id,  -- NULL for the seed.
    ancestors,  -- From the seed to its parent.
    change,  -- What sets it apart from its parent. NULL for the seed.
    cardinality(playbook)::bigint as n_bullets,  -- The size of its playbook.
    coalesce(n_train, 0) as n_train,  -- The training tasks on which it has a score.
    train_score,  -- The mean over those, which differ between candidates. NULL with none.
    coalesce(n_validation, 0) as n_validation,  -- The validation tasks on which it has a score.
    validation_score,  -- The mean over those. NULL with none.
    tokens,  -- Of an episode. NULL if unknown.
    cost_usd  -- Of an episode. NULL without prices.
from candidates left join paths using (search, candidate_id) left join means using (search, candidate_id)
order by search, version;

-- A candidate that has the top score on some validation task, and that no other dominates by doing at least as
-- well on each of its tasks and better on one.
create view pareto_front as
with
    cells as materialized (
        select *, score = max(score) over (partition by search, task_id) as is_top,
            count(*) over (partition by search, candidate_id) as n_cells
        from candidate_scores
        where split = 'validation' and score is not null
    ),
    dominated as (
        select search, own.candidate_id
        from cells as own join cells as other using (search, task_id)
        group by search, own.candidate_id, own.n_cells, other.candidate_id
        having count(*) filter (other.score >= own.score) = own.n_cells and bool_or(other.score > own.score)
    )
select
    search,  -- The search's name.
    candidate_id,  -- The candidate.
    avg(score) as validation_score,  -- The mean over its validation tasks.
    list(task_id order by task_id) filter (is_top) as top_on  -- The tasks on which none did better.
from cells anti join dominated using (search, candidate_id)
group by all
having bool_or(is_top)
order by search, validation_score desc, candidate_id;

-- What a search spent on one purpose. An episode counts once, however often it was asked for.
create view rollouts as
with spent as (
    select search, split, prompt_tokens, completion_tokens, cost_usd, duration_s from _search_episodes
    union all
    select study, 'reflection', prompt_tokens, completion_tokens, cost_usd, duration_s
    from _file_trajectories join runs using (run_id)
    where command = 'search'
)
select
    search,  -- The search's name.
    split,  -- `train`, `validation` or `test`, or `reflection` for the reflector's replies.
    count(*) as n_rollouts,  -- Episodes, or replies.
    sum(prompt_tokens)::bigint as prompt_tokens,  -- NULL if unknown.
    sum(completion_tokens)::bigint as completion_tokens,  -- NULL if unknown.
    sum(cost_usd) as cost_usd,  -- NULL without prices.
    sum(duration_s) as duration_s  -- Seconds in the model and in tools. NULL if unknown.
from spent
group by search, split
order by search, list_position(['train', 'validation', 'test', 'reflection'], split);

-- A bullet in the playbook of an episode.
create view bullet_uses as
with
    shown as (
        select search, candidate_id, split, trajectory_id, unnest(map_keys(playbook)) as bullet_id
        from candidate_episodes join candidates using (search, candidate_id)
    ),
    said as (
        select trajectory_id, string_agg(reply, ' ') as replies
        from attempts semi join shown using (trajectory_id)
        group by all
    ),
    tagged as (select distinct on (search, trajectory_id, bullet_id) * from _file_bullet_tags order by origin desc)
select
    search,  -- The search's name.
    candidate_id,  -- The playbook's version.
    split,  -- The task's split.
    trajectory_id,  -- The episode.
    bullet_id,  -- The bullet.
    coalesce(regexp_matches(replies, '\b' || regexp_escape(bullet_id) || '\b'), false) as cited,  -- A reply names it.
    tag  -- `helpful`, `harmful` or `neutral`, as last given to `Search.tag`. NULL if it was given none.
from shown left join said using (trajectory_id) left join tagged using (search, trajectory_id, bullet_id);

-- A bullet of a search's playbooks, with its tallies over training and validation episodes.
create view bullets as
with
    written as (
        select search, bullet.key as bullet_id, arg_max(bullet.value, version) as text,
            min(version) as first_version, max(version) as last_version
        from (select search, version, unnest(map_entries(playbook)) as bullet from candidates)
        group by all
    )
select
    search,  -- The search's name.
    bullet_id,  -- The bullet.
    text,  -- Its latest wording.
    first_version,  -- The first candidate that has it.
    last_version,  -- The last one.
    count(trajectory_id) as n_shown,  -- The episodes that had it in their prompts.
    count(*) filter (cited) as n_cited,  -- Those that named it.
    count(*) filter (tag = 'helpful') as helpful,  -- Those for which it was tagged so: an opinion, not an effect.
    count(*) filter (tag = 'harmful') as harmful,  -- Likewise.
    count(*) filter (tag = 'neutral') as neutral  -- Likewise.
from written left join (from bullet_uses where split != 'test') using (search, bullet_id)
group by all
order by search, first_version, bullet_id;
