-- Tasks that win or lose together, such as those of one repository, are one unit. docs/statistics.md explains it.

-- A column of one of these names says where a task came from. Any other, such as `difficulty`, is taken for a category.
create macro _is_origin(column_name) as regexp_full_match(
    lower(column_name),
    '(repo|repository|project|codebase|folder|dir|directory|conversation|conv|convo|chat|dialog|dialogue|thread|session'
    || '|document|doc|article|passage|database|db|template|group|cluster)[ _-]?(id|name|url|path)?|scenario[ _-]?id'
);

-- These names say least about what the tasks of a group share.
create macro _is_vague(grouping_name) as regexp_matches(grouping_name, '^(template|scenario|group|cluster)');

-- Fewer groups could show no effect at all, so they are the setting of a study and not a sample.
create macro _fewest_groups() as 6;

-- The group that the id of the episode `t` names, or NULL. A folder that is called as the task's category is only that.
create macro _group_in_id(t) as case
    when contains(t.task_id, '__') then
        {'key': 'the repository in their ids', 'value': regexp_extract(t.task_id, '^(.+?__.+?)(-\d+$|\.\w+\.)', 1)}
    when contains(t.task_id, 'turn') and regexp_matches(t.task_id, '.[^a-z]turn[_-]?\d+$') then
        {'key': 'the conversation in their ids', 'value': regexp_replace(t.task_id, 'turn[_-]?\d+$', '')}
    when contains(t.task_id, '/') then {'key': 'the folder in their ids', 'value': if(
        list_contains(
            [lower(name) for name in [t.kind, t.metadata['category'], t.metadata['subject'], t.metadata['topic']]],
            lower(split_part(t.task_id, '/', -2))
        ),
        null,
        regexp_extract(t.task_id, '^(.+)/', 1)
    )}
end;

-- Each grouping that the episode `t` may be in, by name, with its group. `--cluster` leaves no choice.
-- Most episodes have nothing to read, and finding that out first is faster.
create macro _groups_of(t) as case when
    t.cluster_by is not null or cardinality(t.metadata) > 0
    or contains(t.task_id, '__') or contains(t.task_id, 'turn') or contains(t.task_id, '/')
then [
    {'grouped_by': lower(entry.key), 'cluster': hash(entry.value), 'is_given': t.cluster_by is not null}
    for entry in coalesce(
        map_entries(t.cluster_by::map(varchar, varchar)),
        list_append([entry for entry in map_entries(t.metadata) if _is_origin(entry.key)], _group_in_id(t))
    )
    if entry.value != ''
] end;

-- From a table of `_measured`, this gives each grouped task's group, in the one grouping that its environment goes by:
-- of those with enough groups, one that lies within no other. Where several cross, a repository comes first.
create macro _task_groups(measured) as table
with
    named as (select env_key, task, unnest(groups, recursive := true) from query_table(measured)),
    by_task as materialized (
        select env_key, task, grouped_by, is_given, min(cluster) as cluster, min(cluster) = max(cluster) as is_of_task
        from named
        group by env_key, task, grouped_by, is_given
    ),
    -- A value that differs between the episodes of a task, as a session's id does, says nothing about tasks.
    usable as materialized (
        select env_key, grouped_by, count(distinct cluster) as n_groups
        from by_task
        group by env_key, grouped_by, is_given
        having is_given or avg(is_of_task::int) > 0.5 and n_groups between 2 and count(*) - 1
    ),
    placed as (from by_task join usable using (env_key, grouped_by) where n_groups >= _fewest_groups()),
    nested as (
        select env_key, fine.grouped_by
        from placed as fine join placed as coarse using (env_key, task)
        where coarse.n_groups < fine.n_groups
        group by env_key, fine.grouped_by, fine.n_groups, coarse.grouped_by
        having count(distinct (fine.cluster, coarse.cluster)) = count(distinct fine.cluster)
    ),
    chosen as (
        select distinct on (env_key) env_key, grouped_by
        from usable anti join nested using (env_key, grouped_by)
        order by env_key, n_groups < _fewest_groups(), not contains(grouped_by, 'repo'), _is_vague(grouped_by), n_groups, grouped_by
    )
select task, grouped_by, is_given, cluster from by_task semi join chosen using (env_key, grouped_by);

-- From a table of rows' tasks, with the columns of `_tasks`, this gives how each row's tasks are grouped. A slice, or a run
-- of the first few tasks, may have too few of the groups. A gate asks about the suite itself, so it takes only `--cluster`.
create macro _groupings(row_tasks, is_gate) as table
with counted as (
    select row_id, any_value(grouped_by) as origin, coalesce(bool_or(is_given), false) as is_given,
        count(distinct cluster) filter (grouped_by is not null) as n_origins, count(distinct cluster) as n_clusters,
        count(distinct same_task) as n_distinct, count(*) as n
    from query_table(row_tasks)
    where cluster is not null and contrast is not null
    group by row_id
)
select
    row_id, origin, n_origins,
    is_given or n_origins >= _fewest_groups() and n_clusters < n_distinct as by_origin,
    case when by_origin then origin when n_distinct < n then 'task id' end as grouped_by,
    -- One task is this part of a group. With the two pseudo-tasks counted, ties get the interval that they have without groups.
    if(by_origin, least(1, (n_clusters + 2) / (n_distinct + 2)), 1) as task_share
from counted
where is_given or not is_gate;

-- The same table, where `cluster` is the unit that each task counts in, or NULL if tasks are the units.
create macro _in_units(row_tasks, groupings) as table
select tasks.* replace (case when by_origin then cluster when found.grouped_by is not null then same_task end as cluster)
from query_table(row_tasks) as tasks left join query_table(groupings) as found using (row_id);
