-- Which arms are compared. An effect is the mean of its comparisons, and a comparison is a weighted sum of
-- arms, its legs. This file makes the comparisons of two legs, and grids.sql those of a whole grid.

-- XOR these to hash a set of settings. One `hash` of two values is too regular: swapped values would cancel.
create macro _setting_hash(name, value) as hash(hash(name, value));

-- For each level of a factor, the pairs of arms that come closest to differing in nothing else.
create macro _arm_pairs(levels, settings) as table
with
    placed as materialized (
        select *,
            _setting_hash(factor, level) as own,
            hash(model, xor(own, bit_xor(_setting_hash(factor, level)) over (partition by env, arm_id))) as others
        from query_table(levels)
    ),
    matched as materialized (
        select b.*, a.arm_id as base_arm
        from placed as a join placed as b using (env, factor, others)
        where a.level = a.baseline and b.level != b.baseline
    ),
    -- Where no two arms share the model and the other factors' levels, the nearest still show why.
    candidates as materialized (
        from matched
        union all
        select b.* replace (if(a.model = b.model, b.model, null) as model), a.arm_id
        from (from placed anti join matched using (env, factor)) as a join placed as b using (env, factor)
        where a.level = a.baseline and b.level != b.baseline
    ),
    compared as (
        select
            pair.env, pair.model, position, factor, factor_kind, level, baseline, base_arm, pair.arm_id as level_arm,
            a.name, a.kind, a.value as base_value, b.value as level_value,
            a.name not in (factor, 'arm') and not (a.is_derived and b.is_derived) and a.value != b.value as differs,
            _goes_with(factor, factor_kind, a.name, a.kind) as is_allowed,
            is_allowed or a.is_derived as is_free
        from candidates as pair
        join query_table(settings) as a on a.env = pair.env and a.arm_id = pair.base_arm
        join query_table(settings) as b on b.env = pair.env and b.arm_id = pair.arm_id and b.name = a.name
    ),
    described as (
        select
            env, model, position, factor, factor_kind, level, baseline, base_arm, level_arm,
            list_sort(coalesce(list(name) filter (differs and not is_allowed), [])) as confounders,
            list_sort(coalesce(
                list(struct_pack(name, kind, base_value, level_value)) filter (differs and is_allowed), []
            )) as parts,
            count(*) filter (differs and kind = 'component') as n_switched,
            bit_xor(_setting_hash(name, base_value)) filter (not is_free) as context
        from compared
        group by env, model, position, factor, factor_kind, level, baseline, base_arm, level_arm
    )
select hash(env, model, 'contrast', factor, level) as effect_id, * exclude (n_switched, context)
from described
qualify rank() over (partition by env, model, factor, level order by len(confounders)) = 1
    -- Of two arms that bear one scaffold's label, the one with the nearer components is meant.
    and rank() over (partition by env, model, factor, level, context order by len(confounders), n_switched) = 1;

create macro _pair_legs(arm_pairs) as table
select
    effect_id,
    hash(effect_id, base_arm, level_arm) as comparison_id,
    env,
    unnest([base_arm, level_arm]) as arm_id,
    unnest([-1, 1])::double as weight,
    factor in ('model', 'arm') or list_contains(confounders, 'model') as spans_models
from query_table(arm_pairs);

-- The arms to run that would tell the parts of two systems apart: model from harness, or else each from the rest.
create macro _separating_cells(models, harness) as if(
    len(models) > 0,
    format(
        'the model {} in the baseline''s harness, and {} in this one', models[1].level_value, models[1].base_value
    ),
    'the baseline with ' || array_to_string([
        part.name || if(part.kind = 'fingerprint', ' of this arm', '=' || part.level_value) for part in harness
    ], ', and with ')
);

-- The contrasts that a table of `_arm_pairs` yields, with what else differs in their pairs.
create macro _pair_effects(arm_pairs) as table
with merged as (
    select
        effect_id, env, model, position, factor, factor_kind, level, baseline,
        list_sort(list_distinct(flatten(list(confounders)))) as all_confounders,
        count(*) as n_pairs,
        flatten(list(parts)) as all_parts,
        array_to_string(list_sort(list_distinct([part.name for part in all_parts])), ', ') as part_names,
        [part for part in all_parts if part.name = 'model'] as models,
        [part for part in all_parts if not _goes_with('model', 'label', part.name, part.kind)] as harness
    from query_table(arm_pairs)
    group by effect_id, env, model, position, factor, factor_kind, level, baseline
)
select
    effect_id, env, model, 'contrast' as estimand, [position] as positions, factor, level, baseline,
    all_confounders as confounders,
    [case
        when len(all_parts) = 0 or factor in ('model', 'backend') or factor_kind = 'component' then null
        when factor = 'arm' and len(models) + len(harness) > 1 then format(
            'whole systems that differ in {}, so the cause is not separable; to separate it, run {}',
            part_names, _separating_cells(models, harness)
        )
        else 'they differ in ' || part_names
    end, case when n_pairs > 1 then format('the mean of {} pairs of arms', n_pairs) end] as caveats
from merged;
