-- Shapley shares and interactions. Each is a weighted sum of the cells of a full grid of factors.

-- The levels of the factors that vary in an environment and model, where several do. A cell's number has a
-- digit for each factor, and 0 is the baseline.
create macro _axes(levels) as table
with
    digits as (
        select
            *,
            row_number() over (partition by env, model, factor order by level != baseline, level) - 1 as digit,
            count(*) over (partition by env, model, factor) as n_levels
        from (select distinct hash(env, model) as grid_id, * exclude (arm_id) from query_table(levels))
        qualify n_levels > 1 and bool_or(level = baseline) over (partition by env, model, factor)
    )
select
    *,
    count(*) filter (digit = 0) over grid as n_factors,
    product(if(digit = 0, n_levels, 1)) over grid as n_cells,
    product(if(digit = 0, n_levels, 1)) over (partition by grid_id order by position) / n_levels as stride
from digits
window grid as (partition by grid_id)
qualify n_factors > 1;

-- Each arm's cell, in the copy of the grid whose arms share all its other settings: its `context`.
create macro _cells(axes, levels, settings, arm_pairs) as table
with
    sound as (
        select distinct env, factor, unnest([base_arm, level_arm]) as arm_id, true as is_paired
        from query_table(arm_pairs)
        where len(confounders) = 0
    ),
    numbered as (
        select grid_id, axis.env, arm.arm_id, n_cells, sum(digit * stride) as cell,
            count(is_paired) = n_factors as is_usable,
            list({'factor': axis.factor, 'kind': axis.factor_kind}) as varied
        from query_table(axes) as axis
        join query_table(levels) as arm
            on hash(arm.env, arm.model) = grid_id and arm.factor = axis.factor and arm.level = axis.level
        left join sound on sound.env = arm.env and sound.factor = arm.factor and sound.arm_id = arm.arm_id
        group by grid_id, axis.env, arm.arm_id, n_cells, n_factors
        having count(*) = n_factors
    ),
    in_context as (
        select grid_id, env, arm_id, n_cells, cell, is_usable,
            hash(bit_xor(_setting_hash(name, value)) filter (
                not is_derived
                and not list_bool_or([_goes_with(axis.factor, axis.kind, name, setting.kind) for axis in varied])
            )) as context
        from numbered join query_table(settings) as setting using (env, arm_id)
        group by grid_id, env, arm_id, n_cells, cell, is_usable
    )
select
    *,
    count(distinct cell) over copy as n_present,
    count(distinct cell) filter (is_usable) over copy = n_cells as is_full,
    count(*) filter (is_usable) over (partition by grid_id, context, cell) as n_in_cell
from in_context
window copy as (partition by grid_id, context);

-- What a full grid yields: the gap, a share for each level, and an interaction for each two.
create macro _grid_effects(axes, cells) as table
with
    raised as materialized (
        from query_table(axes) semi join (from query_table(cells) where is_full) using (grid_id) where digit > 0
    ),
    wanted as (
        select grid_id, env, model, 'gap' as estimand, [] as targets from raised group by all
        union all
        select grid_id, env, model, 'shapley', [a] from raised as a
        union all
        select grid_id, a.env, a.model, 'interaction', [a, b]
        from raised as a join raised as b using (grid_id)
        where a.position < b.position
    )
select
    hash(grid_id, estimand, [(target.factor, target.level) for target in targets]) as effect_id,
    grid_id, env, model, estimand,
    [target.position for target in targets] as positions,
    [target.digit for target in targets] as digits,
    array_to_string([target.factor for target in targets], ' x ') as factor,
    array_to_string([target.level for target in targets], ' x ') as level,
    array_to_string([target.baseline for target in targets], ' x ') as baseline,
    []::varchar[] as confounders,
    [case when has_many_levels then 'another factor with several levels counts as their mean' end] as caveats
from wanted join (select grid_id, max(n_levels) > 2 as has_many_levels from raised group by grid_id) using (grid_id);

-- Every cell is a leg, even at weight 0, so that all shares stand on the same tasks and sum to the gap.
create macro _grid_legs(grid_effects, axes, cells) as table
with
    by_axis as (
        select
            effect_id, estimand, context, arm.env, arm_id, n_in_cell, n_factors, axis.factor, n_levels,
            cell::bigint // stride::bigint % n_levels as arm_digit,
            digits[list_position(positions, position)] as target_digit
        from query_table(grid_effects)
        join (from query_table(cells) where is_full and is_usable) as arm using (grid_id)
        join (from query_table(axes) where digit = 0) as axis using (grid_id)
    ),
    by_arm as (
        select
            effect_id, estimand, context, env, arm_id, n_in_cell, n_factors,
            bool_or(factor = 'model') as spans_models,
            count(*) filter (target_digit is null and arm_digit > 0) as n_on,
            product(case
                when target_digit is null then if(arm_digit = 0, 1, 1 / (n_levels - 1))
                when arm_digit = 0 then -1
                else (arm_digit = target_digit)::int
            end) as signed_part
        from by_axis
        group by effect_id, estimand, context, env, arm_id, n_in_cell, n_factors
    )
select
    effect_id,
    hash(effect_id, context) as comparison_id,
    env,
    arm_id,
    signed_part / n_in_cell * case estimand
        when 'gap' then (n_on = n_factors)::int - (n_on = 0)::int
        when 'shapley' then gamma(n_on + 1) * gamma(n_factors - n_on) / gamma(n_factors + 1)
        when 'interaction' then pow(0.5, n_factors - 2)
    end as weight,
    spans_models
from by_arm;

-- Why a grid has no shares: the first cells that its fullest copy lacks.
create macro _grid_holes(axes, cells) as table
with
    fullest as materialized (
        select grid_id, n_cells, max(n_present) as n_found, arg_max(context, (n_present, context)) as context
        from query_table(cells)
        group by grid_id, n_cells
        having not bool_or(is_full)
    ),
    holes as (
        from (select *, unnest(range(least(n_cells, n_found + 3)::bigint)) as cell from fullest)
        anti join query_table(cells) using (grid_id, context, cell)
        qualify row_number() over (partition by grid_id order by cell) <= 3
    ),
    named as (
        select grid_id, cell, string_agg(factor || '=' || level, ',' order by position) as name
        from holes join query_table(axes) using (grid_id)
        where digit = floor(cell / stride) % n_levels
        group by grid_id, cell
    )
select grid_id, 'no shares: ' || case
    when n_found = n_cells then 'the cells of the grid differ in something else too'
    else concat(
        'the grid is missing ', string_agg(name, ' and ' order by cell),
        if(n_cells - n_found > 3, format(' and {:.0f} more', n_cells - n_found - 3), '')
    )
end as hole
from fullest left join named using (grid_id)
group by grid_id, n_cells, n_found;
