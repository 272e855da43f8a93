-- What each factor was worth: comparisons.sql, then contrasts.sql, then verdicts.sql.

create macro _is_gated(estimand) as estimand in ('contrast', 'shapley', 'screen', 'leave-one-out');

-- The rows of one answer are one family, whatever their environments. A simulation that stores many studies, each as an
-- environment, tells them apart with `create or replace macro _family(env) as env`.
create macro _family(env) as 0;

create macro _within(value, reach) as if(abs(value) > reach, sign(value) * reach + 0.0, value);

-- This takes a table of `_comparisons` and one of `_measured`. Beside the public columns it has `split_by`, the gap, and
-- what a reader or a gate needs of a row. `sliced_by` has the names that `--by` was given. A gate corrects over
-- all the rows that it reads. `in_arms` is `measured` again or, in a design, its episodes on the sides that stand in
-- for arms. A design counts what acted by itself.
create macro _estimates(compared, measured, in_arms, metric_name, given_margin, sliced_by, is_gate) as table
with
    ranges as materialized (from _ranges(measured, metric_name)),
    -- People label whole tasks, and a design's episodes on a task only balance together.
    folded as not materialized (
        from _folded(in_arms, compared, _is_suite(is_gate, metric_name) and in_arms = measured and not exists (from _people_labels where is_random))
    ),
    outcomes as materialized (from _outcomes('folded', 'ranges')),
    designs as materialized (from _designs(compared, 'ranges')),
    sums as materialized (from _sums_on(metric_name, compared, 'outcomes', in_arms)),
    bounds as materialized (select effect_id, bound, is_watched from _few('designs')),
    row_tasks as materialized (
        select *, hash(effect_id, part) as row_id
        from (
            select *, coalesce(folds.of_task, task) as whole_task
            from _task_contrasts('sums', 'bounds')
            left join (select distinct task, whole_task as of_task from folded where is_gate) as folds using (task)
        )
        join (select * rename (task as whole_task) from _tasks(measured)) using (whole_task)
        -- A task that an early stop left to some of the arms was not dropped: a random draw hides nothing.
        where is_met or effect_id not in (select effect_id from bounds where is_watched)
    ),
    groupings as materialized (from _groupings('row_tasks', is_gate)),
    contrasts as not materialized (from _in_units('row_tasks', 'groupings')),
    corrections as materialized (from _corrections('row_tasks', compared, in_arms, metric_name)),
    corrected as not materialized (from _corrected('contrasts', 'corrections')),
    by_task as not materialized (from _unfolded('row_tasks', is_gate)),
    looks as (
        from _looks(compared, 'designs', 'folded', 'contrasts', 'groupings', metric_name, coalesce(given_margin, 0.05), is_gate)
        where in_arms = measured
    ),
    effects as materialized (
        select
            coalesce(n_labelled >= _fewest_labelled(), false) as is_corrected,
            effect as scorer_effect,
            * replace (
                if(is_corrected, round(trust * effect + shift, 14), effect) as effect,
                if(is_corrected, round(trust * effect + shift, 14), difference) as difference,
                -- A cost has no bound, so a task that the study missed is taken to change it by a factor of e.
                if(_is_cost(metric_name), span, bound) as bound,
                coalesce(task_share, 1) as task_share
            ),
            weights_differ and not spans_models as mixes_weights,
            len(confounders) = 0 and not (judges_differ or mixes_weights) as is_sound,
            coalesce(is_apart, estimand != 'contrast' and bool_or(is_apart) over (partition by env, model, part), false) as was_apart,
            (is_ours or has_weights and not weights_differ) and not was_apart as is_controlled,
            factor = 'commit' and factor_kind = 'component' as is_commit,
            if(is_corrected, greatest(0, least(1, (without + baseline_shift) / span)), without / span) as baseline_mean,
            baseline_errors + level_errors > 0 as has_errors,
            hash(_family(env), is_gate and _is_gated(estimand)) as family,
            case when len(sliced_by) > 0 then [
                if(list_contains(sliced_by, 'env'), null, env), if(list_contains(sliced_by, 'model'), null, model),
                estimand, factor, level, baseline
            ] end as slices,
            coalesce(given_margin, 0.05)::double as shown_margin,
            if(_is_cost(metric_name), ln(1 + shown_margin), shown_margin) as margin,
            if(_is_cost(metric_name), -1, 1) as better,
            _is_suite(is_gate, metric_name) as is_suite,
            is_gate as is_gated,
            coalesce(n_looks, 1) as look,
            _alpha(look, played_share) as alpha,
            _look_alpha(coalesce(n_all_looks, 1) + _could_decide(n_compared, n_moved, shown_margin / span, is_gate)::int) as next_alpha
        from _task_facts('by_task')
        join (select row_id, count(contrast) as n_compared, count(nullif(contrast, 0)) as n_moved from row_tasks group by row_id) using (row_id)
        left join looks using (effect_id, part)
        left join (
            select effect_id, min(played_share) as played_share from query_table(compared) join _watched_arms using (env, arm_id) group by all
        ) using (effect_id)
        join (select *, hash(env, model, factor, level) as change from designs) using (effect_id)
        left join _touches(compared, measured) using (change, part)
        left join groupings using (row_id)
        left join (select * exclude (residuals) from corrections) using (row_id)
        join _arm_facts(compared, in_arms, 'outcomes') using (effect_id, part)
    ),
    -- What never acted gets no verdict, so it takes none of its family's 5%.
    acting as materialized (
        select * replace (if(n_acted = 0, row_id, family) as family)
        from effects left join (from _acting('designs', compared, measured) where in_arms = measured) using (effect_id, part)
    ),
    -- A gate is about the episodes that were played, and a commit that changed none of them has no effect on them at all.
    judged as materialized (
        select * replace (
            if(is_free, 'no effect', verdict) as verdict,
            -- A correction by labels can carry an estimate past what a rate can change by.
            _within(effect, reach) as effect, _within(difference, reach) as difference,
            _within(ci_low, reach) as ci_low, _within(ci_high, reach) as ci_high,
            _within(cautious_low, reach) as cautious_low, _within(cautious_high, reach) as cautious_high
        )
        from (
            select *, is_gate and is_commit and is_sound and is_untouched and is_all_played and n_outages = 0 and not is_corrected as is_free,
                case when is_free then 0 when is_corrected then bound end as reach
            from _verdicts('acting', 'corrected')
        )
    ),
    described as (
        select
            * replace (if(n_acted = 0 and n_tasks > 0 and is_sound, 'never acted', _verdict_on(metric_name, verdict, is_negligible)) as verdict),
            _separating_note(
                [each for each in parts if each.name = 'model'],
                [each for each in parts if not _goes_with('model', 'label', each)]
            ) as separating
        from judged left join _units_needed('judged') using (row_id) left join _slice_tests('judged') using (slices)
        left join _side_effects(compared) using (effect_id)
        left join (
            select effect_id, list(distinct struct_pack(arm_id, is_level := weight > 0)) as arms
            from query_table(compared) where estimand in ('contrast', 'gap') and weight != 0 group by all
        ) using (effect_id)
        left join _model_effects(compared, 'sums') using (env, part, factor, level, baseline)
        left join _moves_on(metric_name, compared, in_arms) using (effect_id, part)
        left join _bills(compared, in_arms, metric_name) using (effect_id, part)
        left join _runaways(compared, in_arms, metric_name) using (effect_id, part)
    ),
    noted as (
        select *, _remarks(e, metric_name) as remarks, _grid_note(e) as grid_note, _slices_note(e) as slices_note,
            _groups_note(e) as groups_note, _no_task_note(e, metric_name) as no_task_note, _bill_note(e, metric_name) as bill_note,
            _affected_note(e) as affected_note, _labels_note(e) as labels_note,
            _routine_remarks(e, metric_name) as routine_remarks
        from described as e
    )
select
    env,  -- The environment.
    model,  -- The model's label. NULL where the row spans models, or it is unknown.
    estimand,  -- `contrast`, or on a full grid of several factors also `shapley` and `interaction`.
    factor,  -- The factor. An interaction has two, as `a x b`, and so have its level and baseline.
    level,  -- The value whose effect this is.
    baseline,  -- The value that it is compared with.
    split_by,
    n_tasks,  -- Tasks with a scored pair. For a share or an interaction, tasks scored in every cell.
    n_dropped,  -- Tasks that one of the arms met, and that are not among those. Early stopping drops none.
    _as_change(effect, metric_name) as effect,  -- Level minus baseline: the mean of the tasks' contrasts, corrected by people's labels if 10 or more random tasks have them. For a cost it is the geometric mean of the tasks' ratios, less 1, so -0.38 is 38% cheaper. NULL with no task.
    _as_change(ci_low, metric_name) as ci_low,  -- Its 95% interval, which excludes 0 just when the verdict is `helps` or `hurts`, and is widened where that takes it. It is wider after several looks. NULL with no task.
    _as_change(ci_high, metric_name) as ci_high,  -- Its upper end.
    if(better > 0, n_above, n_below) as wins,  -- Tasks on which the level did better. For a cost, lower is better.
    if(better > 0, n_below, n_above) as losses,  -- Tasks on which it did worse.
    p_value,  -- Exact McNemar if all wins and losses are of one size, or else the interval's z-test. It is corrected for the looks at a growing study. NULL with no task.
    p_holm,  -- Corrected among all the rows of the answer, or among all that a gate reads. NULL if confounded, or with no task.
    case
        when not is_sound then 'confounded' when is_controlled then 'controlled' else 'observational'
    end as basis,  -- `controlled` (played together, or equal weights), `observational` (played apart, or only names match) or `confounded`.
    verdict,  -- `helps`, `hurts`, `no effect` or `undecided`, or `never acted` if `n_acted` is 0. A behaviour has `more` and `less` for the first two. NULL if confounded.
    case
        when verdict = 'undecided' and hangs_on_missing then n_tasks + n_dropped
        else ceil(n_units_needed * n_tasks / scored.n)::bigint
    end as n_needed,  -- The tasks in all that would decide it, if the rest were like these. After `never acted`, those that would rule out a rare effect. NULL if decided, or past 10 million.
    nullif(array_to_string(_without_nulls(
        [case when alpha < 0.05 then 'by the rule for repeated looks' end, groups_note, grid_note] || remarks || [slices_note]
    ), '; '), '') as note,  -- All else that a reader should know, such as what else differs, and what is missing. NULL if there is nothing to say.
    baseline_mean,  -- The metric at the baseline, on the same tasks. NULL with no task.
    case
        when estimand = 'contrast' then round(baseline_mean + difference, 10) + 0.0
    end as level_mean,  -- The metric at the level. NULL but for a contrast with a task.
    _as_change(cautious_low, metric_name) as cautious_low,  -- The cautious 95% interval, which allows for rare tasks and for whatever is missing. `no effect` and `--fail-on worse` go by it. NULL with no task.
    _as_change(cautious_high, metric_name) as cautious_high,  -- Its upper end.
    baseline_errors,  -- Episodes of the baseline's arms that crashed, or ended in `error` or `aborted`.
    level_errors,  -- The same of the level's arms.
    p_errors,  -- The test of the effect on those errors, task by task. NULL if there are none.
    p_slices,  -- With `--by`, the test that this effect is the same in every slice. NULL otherwise.
    n_acted,  -- The episodes in which the component changed a request or a reply. NULL if unknown, as for a model, an import or an older store.
    n_pairs,  -- The pairs of episodes of which the record tells whether they differ. NULL if the arms were played apart or with `--no-share`, or have no record.
    n_affected,  -- Those of them that differ in a request, a tool's result, the answer, the score or the end reason. NULL as above.
    struct_pack(
        was_apart, n_unfinished, n_outages, is_commit, is_untouched, n_hidden,
        baseline_bill, level_bill, moves, arms, metric := metric_name, no_task_note, bill_note, affected_note, labels_note, routine_remarks,
        effect_id, margin := shown_margin, better, difference, hangs_on_missing, is_widened, is_watched, grouped_by, n_units := scored.n, n_met, is_selective,
        baseline_episodes, level_episodes, errors_rise, p_worst_loss, baseline_is_arbitrary, grid_note, remarks, is_corrected,
        is_suite, look, played_share, n_rivals, sums := _sums_of(scored), task_sums := scored.tasks
    ) as details
from noted
order by env, model, split_by, effect_id;

create macro _attribution(
    episodes, factor_names, given_baselines, metric_name, given_margin, sliced_by := []::varchar[], is_gate := false
) as table
with
    -- Changes of action do not add up, so they have no shares.
    compared as materialized (from _comparisons(factor_names, given_baselines) where metric_name != 'changes' or estimand = 'contrast'),
    stored as (from _measured(episodes, metric_name)),
    measured as materialized (from _with_open_groups('stored'))
from _estimates('compared', 'measured', 'measured', metric_name, given_margin, sliced_by, is_gate);

-- An effect of a factor on an environment and model, as `traces attribute` prints it. `factor` is a name or a
-- list of names, and `baseline` a value or a list of values, where NULL picks the default. `metric` and `margin`
-- are those of the command.
-- Example: from attribution('scaffold', 'react')
create macro attribution(factor, baseline := null, metric := 'solved', margin := null) as table
select effects.* exclude (split_by, details)
from _attribution(_once_called('_unsplit', factor), _as_list(factor), _as_list(baseline), metric, margin) as effects
where effects.estimand != 'gap' and (from _check_factors(_as_list(factor), _as_list(baseline)));
