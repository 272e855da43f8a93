-- The design of a contrast: two arms that differ in one factor.

-- For each level of a table of `_levels`, the pairs of arms that come closest to differing in nothing else.
-- Of what does differ, `parts` are what the factor is made of, and `confounders` the rest.
create macro _pairs(levels) as table
with
    placed as materialized (
        select *, struct_pack(model, levels := [each for each in all_levels if each.factor != factor]) as others
        from (
            select *, list_sort(list(struct_pack(factor, level)) over (partition by env, arm_id)) as all_levels
            from query_table(levels)
        )
    ),
    matched as materialized (
        select b.*, a.arm_id as base_arm, a.settings as base_settings
        from placed as a join placed as b using (env, factor, others)
        where a.level = a.baseline and b.level != b.baseline
    ),
    -- Where no two arms share the model and the other factors' levels, the nearest still show why.
    candidates as (
        from matched
        union all
        select b.* replace (if(a.model = b.model, b.model, null) as model), a.arm_id, a.settings
        from (from placed anti join matched using (env, factor)) as a join placed as b using (env, factor)
        where a.level = a.baseline and b.level != b.baseline
    ),
    compared as (
        select *,
            [
                {'name': two[1].name, 'kind': two[1].kind, 'base_value': two[1].value, 'level_value': two[2].value}
                for two in list_zip(base_settings, settings)
                if two[1].value != two[2].value and two[1].name not in (factor, 'arm')
                    and not (two[1].is_derived and two[2].is_derived)
            ] as differences,
            [each for each in base_settings if not (each.is_derived or _goes_with(factor, factor_kind, each))] as context
        from candidates
    )
select
    env, model, position, factor, factor_kind, level, baseline, baseline_is_arbitrary, omits_outdated,
    base_arm, arm_id as level_arm,
    [each for each in differences if _goes_with(factor, factor_kind, each)] as parts,
    [each.name for each in differences if not _goes_with(factor, factor_kind, each)] as confounders
from compared
qualify rank() over (partition by env, model, factor, level order by len(confounders)) = 1
    -- Of two arms that bear one scaffold's label, the one with the nearer components is meant.
    and rank() over (
        partition by env, model, factor, level, context
        order by len(confounders), len([1 for each in differences if each.kind = 'component'])
    ) = 1;

-- Each pair is a comparison: the level's arm minus the baseline's.
create macro _pair_weights(pairs) as table
select
    * exclude (position, base_arm, level_arm, confounders),
    'contrast' as estimand,
    [position] as positions,
    [base_arm, level_arm] as comparison,
    unnest([base_arm, level_arm]) as arm_id,
    unnest([-1, 1])::double as weight,
    confounders,
    factor in ('model', 'arm') or list_contains(confounders, 'model') as spans_models
from query_table(pairs);
