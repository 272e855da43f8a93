-- The design of a full grid of factors. Shapley shares and interactions are weighted sums of its cells.

-- The levels of the factors that vary in an environment and model, where several do. A cell's number has a
-- digit for each factor, and 0 is the baseline.
create macro _axes(levels) as table
with
    digits as (
        select
            *,
            dense_rank() over (order by env, model) as grid_id,
            row_number() over (partition by env, model, factor order by level != baseline, level) - 1 as digit,
            count(*) over (partition by env, model, factor) as n_levels
        from (select distinct * exclude (arm_id, settings) from query_table(levels))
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
create macro _cells(axes, levels, pairs) as table
with
    sound as (
        select distinct env, factor, unnest([base_arm, level_arm]) as arm_id, true as is_paired
        from query_table(pairs)
        where len(confounders) = 0
    ),
    numbered as (
        select grid_id, axis.env, axis.model, arm.arm_id, n_cells, sum(digit * stride) as cell,
            count(is_paired) = n_factors as is_usable,
            list({'factor': axis.factor, 'kind': axis.factor_kind}) as varied,
            any_value(settings) as settings
        from query_table(axes) as axis
        join query_table(levels) as arm
            on arm.env = axis.env and arm.model is not distinct from axis.model
            and arm.factor = axis.factor and arm.level = axis.level
        left join sound on sound.env = arm.env and sound.factor = arm.factor and sound.arm_id = arm.arm_id
        group by grid_id, axis.env, axis.model, arm.arm_id, n_cells, n_factors
        having count(*) = n_factors
    ),
    in_context as (
        select * exclude (varied, settings), dense_rank() over (order by [
            setting for setting in settings
            if not (setting.is_derived or list_bool_or([_goes_with(axis.factor, axis.kind, setting) for axis in varied]))
        ]) as context
        from numbered
    )
select
    *,
    count(distinct cell) over copy as n_present,
    count(distinct cell) filter (is_usable) over copy = n_cells as is_full,
    count(*) filter (is_usable) over (partition by grid_id, context, cell) as n_in_cell
from in_context
window copy as (partition by grid_id, context);

-- Each full copy of a grid is a comparison for the gap, for each level's share, and for each two's interaction.
-- Every cell is in each, even at weight 0, so that all shares stand on the same tasks and sum to the gap.
create macro _grid_weights(axes, cells) as table
with
    raised as materialized (
        select grid_id, struct_pack(position, digit, factor, level, baseline) as target
        from query_table(axes)
        where digit > 0
    ),
    effects as (
        select distinct grid_id, 'gap' as estimand, [] as targets from raised
        union all
        select grid_id, 'shapley', [target] from raised
        union all
        select grid_id, 'interaction', [a.target, b.target]
        from raised as a join raised as b using (grid_id)
        where a.target.position < b.target.position
    ),
    by_axis as (
        select
            arm.env, arm.model, estimand, targets, context, arm_id, n_in_cell, n_factors, factor, n_levels,
            cell::bigint // stride::bigint % n_levels as arm_digit,
            [target.digit for target in targets if target.position = position][1] as target_digit
        from effects
        join (from query_table(cells) where is_full and is_usable) as arm using (grid_id)
        join (from query_table(axes) where digit = 0) as axis using (grid_id)
    ),
    by_arm as (
        select
            env, model, estimand, targets, context, arm_id, n_in_cell, n_factors,
            bool_or(factor = 'model') as spans_models,
            max(n_levels) > 2 as averages_levels,
            count(*) filter (target_digit is null and arm_digit > 0) as n_on,
            product(case
                when target_digit is null then if(arm_digit = 0, 1, 1 / (n_levels - 1))
                when arm_digit = 0 then -1
                else (arm_digit = target_digit)::int
            end) as signed_part
        from by_axis
        group by all
    )
select
    env, model, estimand,
    [target.position for target in targets] as positions,
    array_to_string([target.factor for target in targets], ' x ') as factor,
    array_to_string([target.level for target in targets], ' x ') as level,
    array_to_string([target.baseline for target in targets], ' x ') as baseline,
    [context::varchar] as comparison,
    arm_id,
    signed_part / n_in_cell * case estimand
        when 'gap' then (n_on = n_factors)::int - (n_on = 0)::int
        when 'shapley' then gamma(n_on + 1) * gamma(n_factors - n_on) / gamma(n_factors + 1)
        when 'interaction' then pow(0.5, n_factors - 2)
    end as weight,
    []::varchar[] as confounders,
    spans_models,
    averages_levels
from by_arm;

-- Each grid with no full copy: how many cells its fullest copy lacks, and the first three of them.
create macro _missing_cells(axes, cells) as table
with
    fullest as materialized (
        select grid_id, env, model, n_cells, max(n_present) as n_found, arg_max(context, (n_present, context)) as context
        from query_table(cells)
        group by all
        having not bool_or(is_full)
    ),
    missing as (
        from (select grid_id, context, unnest(range(least(n_cells, n_found + 3)::bigint)) as cell from fullest)
        anti join query_table(cells) using (grid_id, context, cell)
        qualify row_number() over (partition by grid_id order by cell) <= 3
    ),
    named as (
        select grid_id, cell, string_agg(factor || '=' || level, ',' order by position) as name
        from missing join query_table(axes) using (grid_id)
        where digit = floor(cell / stride) % n_levels
        group by grid_id, cell
    )
select env, model, n_cells - n_found as n_missing_cells, list(name order by cell) as missing_cells
from fullest left join named using (grid_id)
group by env, model, n_cells, n_found;
