-- Give all arms the same levels under the same names. The snapshot runs this where some arm needs it.

-- An arm that lacks a component which its neighbours name has it at the value that changes nothing. The arms of a
-- design are thousands, and name only what they lack.
update _arms
set components = map_from_entries(list_sort(map_entries(map_concat(beside, components)))),
    neutral = map_from_entries([each for each in map_entries(beside) if coalesce(components[each.key] = each.value, true)])
from (
    select fingerprints['environment'] as place, map_from_entries(list_sort(list(distinct entry))) as beside
    from (select fingerprints, unnest(map_entries(neutral)) as entry from _file_arms)
    group by all
)
where place = fingerprints['environment'] and arm_id not in (from _design_arms);

-- What each value that came from a file is called, by `NAME=VALUE`. Of several values with one name, as after an
-- edit, the latest keeps it and the others get a hash. A replay names only the values that no study has.
create view _level_names as
with
    given as (
        select name, components[name] as value, files[name] as file, (runs.run_id is not null, arms.origin) as recency,
            coalesce(run_id in (select run_id from _file_runs where command = 'replay'), false) as is_replay
        from (select *, unnest(map_keys(components)) as name from _file_arms anti join _design_arms using (arm_id)) as arms
        left join _study_runs as runs using (run_id)
        qualify is_replay = min(is_replay) over (partition by name, value)
    ),
    latest as (
        select name, value, is_replay, coalesce(arg_max(file, recency), value) as label, max(recency) as recency
        from given
        group by name, value, is_replay
    ),
    distinct_names as (
        select name, value, if(
            row_number() over (partition by name, label order by is_replay, label != value, recency desc, value) = 1,
            label,
            label || '@' || left(md5(value), 8)
        ) as label
        from latest
    )
select map(list(name || '=' || value), list(label)) as level_names from distinct_names where label != value;

update _arms
set files = map_from_entries([
    (each.key, level_names[each.key || '=' || each.value]) for each in map_entries(components)
    if map_contains(level_names, each.key || '=' || each.value)
])
from _level_names
where cardinality(level_names) > 0;
