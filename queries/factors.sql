-- What can be a factor, the level at which each arm has it, and which level is the baseline.

-- A table's name, made to depend on a macro's argument. DuckDB then stops binding that macro as it is created,
-- which would take half of a connection's start.
create macro _once_called(table_name, argument) as table_name || left(typeof(argument), 0);

create macro _unset() as '(unset)';

-- What a file held before an edit has a hash after its name. See traces/store/levels.sql.
create macro _is_earlier_text(name, level) as name != 'commit' and regexp_matches(level, '@[0-9a-f]{8}$');

-- Every setting of every arm that has episodes. `value` is NULL where it is unknown, which is no difference,
-- and `_unset()` where the arm lacks a component or tag that another has.
create view _settings as
with
    played as materialized (
        select env, _arms.*, began, last_planned, models, scaffolds
        from (select distinct env, arm_id from trajectories anti join _design_arms using (arm_id))
        join _arms using (arm_id)
        left join (
            select arm_id, min(started_at) as began, max(started_at) as last_planned,
                list(distinct model) as models, list(distinct scaffold) as scaffolds
            from _file_arms left join _file_runs using (run_id)
            where command is distinct from 'replay'
            group by arm_id
        ) using (arm_id)
    ),
    labelled as (
        select *, count(distinct strategy) over (partition by env) > 1 as strategy_varies,
            concat_ws('/', model, if(strategy_varies, strategy, null), scaffold) as label,
            -- Inspect builds a plan from a task's arguments. It is a factor only where it differs although they do not.
            count(distinct components) over (
                partition by env, [each for each in map_entries(components) if not each.key ^@ 'plan.']
            ) <= 1 as has_one_plan,
            regexp_replace(coalesce(files['commit'], components['commit']), '@[0-9a-f]{8}$', '') as commit_name,
            [each for each in map_entries(components) if each.key != 'commit'] as other_components,
            count(distinct components['commit']) over (partition by env, last_planned) > 1 as has_rival,
            max(last_planned) over (partition by env, components['commit']) as commit_planned
        from played
    ),
    -- A file's earlier text is compared with its latest only while there is no other file or value to compare that with.
    superseded as (
        select distinct env, arm_id, true as has_superseded_text
        from (
            select env, arm_id, key, coalesce(files[key], components[key]) as level,
                coalesce(_is_earlier_text(key, files[key]), false) as is_earlier
            from (select *, unnest(map_keys(components)) as key from played)
        )
        qualify is_earlier and count(distinct level) filter (not is_earlier) over (partition by env, key) > 1
    ),
    named as (
        select *, bool_and(has_one_plan) over (partition by env) and fingerprints['versions'] is null as plan_follows,
            count(*) over (partition by env, label) = 1 and label != '' as is_unique,
            if(is_unique, label, concat(label, '@', left(arm_id, 8))) as arm,
            -- The same arm was planned later with edited code or prompts.
            has_superseded_text or map_contains(fingerprints, 'versions') and (
                last_planned < max(last_planned) over (
                    partition by env, strategy, components, tags, fingerprints['model'], fingerprints['environment']
                )
                -- Another version hashes an arm's parts in its own way, so there only the labels tell an arm's successor.
                -- Stored arms may have `no_constrain` for the plain arm's label.
                or fingerprints['versions'] != arg_max(fingerprints['versions'], last_planned) over (
                    partition by env, model, strategy, if(scaffold = 'no_constrain', 'default', scaffold), tags
                )
                -- Its name has moved on to another commit, or other commits have been compared since.
                or map_contains(components, 'commit') and (
                    last_planned < max(last_planned) over (partition by env, model, commit_name, tags, other_components)
                    or commit_planned < max(if(has_rival, last_planned, null)) over (partition by env, model, tags)
                )
            ) as is_outdated
        from labelled left join superseded using (env, arm_id)
    ),
    keys as (
        select 'label' as kind, unnest(['arm', 'model', 'strategy', 'scaffold', 'backend']) as key
        union select 'component', unnest(map_keys(components)) from played
        union select 'tag', unnest(map_keys(tags)) from played
        union select 'fingerprint', unnest(map_keys(fingerprints)) from played
    ),
    names as (
        select *, if(
            kind = 'fingerprint' or row_number() over (partition by key order by kind != 'label', kind = 'fingerprint', kind) > 1,
            kind || '.' || key,
            key
        ) as name
        from keys
    )
select
    env,
    model,
    arm_id,
    began,
    coalesce(is_outdated, false) as is_outdated,
    kind,
    key,
    name,
    case kind
        when 'component' then coalesce(files[key], components[key], _unset())
        when 'tag' then coalesce(tags[key], _unset())
        when 'fingerprint' then fingerprints[key]
        else map {'arm': arm, 'model': model, 'strategy': strategy, 'scaffold': scaffold, 'backend': backend}[key]
    end as value,
    if(kind = 'component' and files[key] is not null, components[key], value) as content,
    -- A label that a later run gave the arm still finds it, and so does a file's text.
    case
        when name = 'arm' then [arm_id] when name = 'model' then models when name = 'scaffold' then scaffolds
        when content != value then [content, '@' || value]
        else []
    end as aliases,
    coalesce(cardinality(components), 0) > 0 as has_components,
    -- The components of our own arms say all that their scaffold's label does.
    name = 'arm' or name = 'scaffold' and has_components and map_contains(fingerprints, 'versions')
        or kind = 'component' and key ^@ 'plan.' and plan_follows as is_derived
from named, names;

-- With no `--factor`, attribution takes those that vary and are not implied by others. Where components vary,
-- they imply the scaffold, unless some arm has only its label. Then the scaffold implies them.
create view _factors as
with
    by_env as materialized (
        select
            env, name, kind, key, list(distinct value) as found, flatten(list(aliases)) as known_as,
            count(distinct value) > 1 as differs, bool_and(is_derived) as is_derived,
            bool_and(has_components) as all_have_components
        from _settings
        where kind != 'fingerprint' and value is not null
        group by env, name, kind, key
    ),
    judged as (
        select *,
            bool_or(name = 'scaffold' and differs and not is_derived) over one_env and not (
                bool_and(all_have_components) over one_env and bool_or(kind = 'component' and differs) over one_env
            ) as goes_by_label
        from by_env
        window one_env as (partition by env)
    )
select
    name, kind, key,
    list_sort(list_distinct(flatten(list(found)))) as levels,
    list_distinct(flatten(list(known_as))) as aliases,
    bool_or(differs) as varies,
    not bool_or(differs and case
        when name = 'scaffold' then goes_by_label
        when kind = 'component' then not goes_by_label and not is_derived
        else name not in ('arm', 'backend')
    end) as is_implied
from judged
group by name, kind, key
-- Models come last: a store may have dozens, and the harness is what is asked about.
order by name = 'model', kind != 'label', kind, name;

-- Something that `attribution` can take as a factor.
create view factors as
select
    name as factor,  -- Its name. A tag that shares a component's or a label's name is `tag.NAME`.
    kind,  -- `label`, `component` or `tag`.
    levels,  -- Its values. `(unset)` stands for the arms that lack it.
    varies  -- It has several values within one environment.
from _factors;

-- May a setting differ within a pair, because the factor is made of it?
create macro _goes_with(factor, factor_kind, setting) as setting.name = factor or case
    when factor = 'arm' then true
    when factor = 'scaffold' then setting.kind = 'component'
    when factor = 'model' then setting.name in ('backend', 'fingerprint.model')
    when factor = 'backend' then setting.name = 'fingerprint.model'
    when factor_kind = 'tag' or factor = 'commit'
        then setting.name in ('fingerprint.source', 'fingerprint.prompts', 'fingerprint.tools')
            or factor_kind = 'component' and setting.name = 'scaffold'
    when factor_kind = 'component' then setting.name = 'scaffold' or factor = 'user' and setting.name = 'fingerprint.user'
    else false
end;

-- For each arm, the levels of each factor as its runs declared them. A run that stored none has its `vary`.
create view _declared as
with by_run as (
    select run_id, started_at, try(coalesce(levels::json, config::json -> 'vary')::map(varchar, varchar[])) as levels
    from _file_runs
    where command = 'run'
)
select arm_id, started_at, unnest(map_keys(levels)) as name, unnest(map_values(levels)) as declared
from by_run join _file_arms using (run_id);

-- Each arm's level of each factor, beside the baseline and all the arm's settings. Arms are compared within an
-- environment and a model, or across models where `model` is NULL. A NULL among `given_baselines` asks for the default.
create macro _levels(factor_names, given_baselines) as table
with
    all_settings as materialized (from query_table(_once_called('_settings', factor_names))),
    arms as (
        select env, arm_id, list(struct_pack(name, kind, value, is_derived) order by name) as settings,
            bool_or(bool_or(is_outdated and not list_contains(factor_names, 'arm'))) over (partition by env) as omits_outdated
        from all_settings
        group by env, arm_id
    ),
    asked as (
        select *, list_position(factor_names, name) as position, given_baselines[position]::varchar as given
        from all_settings
        where list_contains(factor_names, name) and kind != 'fingerprint' and value is not null
        qualify not is_outdated or list_contains(factor_names, 'arm')
            or bool_or(value = given and _is_earlier_text(name, value)) over (partition by env, arm_id)
    ),
    -- Arms without the setting take part only where there is nothing else to compare, or by request.
    offered as materialized (
        from asked
        qualify value != _unset() or given = _unset()
            or count(distinct value) filter (value != _unset()) over (partition by env, name) = 1
    ),
    candidates as (
        select env, name, value, given, min(began) as began, count(distinct arm_id) as n_arms,
            list_append(flatten(list(aliases)), value) as known_as,
            -- The first run to declare a level orders it, but commits are in the order of the comparison at hand.
            arg_min(declared[:list_position(declared, content) - 1], if(name = 'commit', -1, 1) * epoch_us(started_at)) as declared_before,
            list(any_value(content)) over (partition by env, name) as played
        from offered left join _declared using (arm_id, name)
        group by env, name, value, given
    ),
    ranked as (
        select *, (
            value is distinct from given,
            value not in (_unset(), 'off', 'false', 'all', 'unchanged', 'react'),
            not list_contains(known_as, 'react'),
            coalesce(list_has_any(declared_before, played), false),
            began
        ) as precedence
        from candidates
        where given is null or list_contains(known_as, given)
    ),
    chosen as (
        select distinct on (env, name) env, name, value as baseline,
            count(*) over (partition by env, name, precedence) > 1 as baseline_is_arbitrary
        from ranked
        order by env, name, precedence, n_arms desc, try_cast(value as double), value
    )
select
    env,
    if(
        list_has_any(factor_names, ['model', 'arm']) and count(distinct model) over (partition by env) > 1, null, model
    ) as model,
    arm_id, position, name as factor, kind as factor_kind, value as level, baseline, baseline_is_arbitrary,
    omits_outdated, settings
from offered join chosen using (env, name) join arms using (env, arm_id);
