-- The words of an effect's `note`. Each macro takes a row `e` of attribution, and nothing depends on what it says.

create macro _without_nulls(items) as [item for item in items if item is not null];

-- A rate's change is in points, and a cost's in percent.
create macro _signed_effect(value, metric_name) as case
    when _is_cost(metric_name) then format('{:+.0f}%', round(100 * (exp(value) - 1)) + 0.0)
    when metric_name = 'score' then format('{:+.2f}', round(value, 2) + 0.0)
    else format('{:+.0f} points', round(100 * value) + 0.0)
end;

create macro _amount(value) as if(value >= 100, format('{:,}', round(value)::bigint), format('{:.3g}', value));

create macro _spoken(setting_name) as case setting_name
    when 'fingerprint.model' then 'the model''s identity'
    when 'fingerprint.source' then 'the agent''s code or files'
    when 'asked_model' then 'the model that the agent asked for'
    else regexp_replace(setting_name, '^fingerprint\.', 'the ')
end;

create macro _spoken_list(setting_names) as
    array_to_string(list_sort(list_distinct([_spoken(name) for name in setting_names])), ', ');

-- From a table of `_comparisons`, this gives what the proxy has said of each effect's own components.
create macro _side_effects(comparisons) as table
with told as (
    select distinct env, arm_id, unnest(map_entries(side_effects), recursive := true)
    from _file_trajectories
    where cardinality(side_effects) > 0 and role = 'study' and end_reason != 'aborted'
)
select effect_id, list_sort(list_distinct(list(key || ' ' || value))) as side_effects
from told join query_table(comparisons) using (env, arm_id)
where weight != 0 and factor in (key, 'scaffold', 'arm')
group by effect_id;

create macro _confounding_note(e) as case when not e.is_sound then 'the arms also differ in ' || concat_ws(', ',
    nullif(_spoken_list(e.confounders), ''),
    case when e.judges_differ then 'the scorer''s version' end,
    case when e.mixes_weights then 'the weights' end
) end;

create macro _hidden_models_note(e) as case when list_contains(e.confounders, 'asked_model') then
    'the proxy replaced the agent''s different models by one, so that change was never played. '
    || 'To let the agent choose, run with --model openai:as-asked@URL'
end;

create macro _no_task_note(e, metric_name) as case when e.n_tasks = 0 then 'no task has a scored pair, as ' || case
    when e.n_unfinished > 0 then 'the run stopped before it had played one'
    when e.n_met = 0 and e.content_differs then 'tasks with the same id have different contents in the arms'
    when e.n_met = 0 then 'the arms met different tasks. Check that their task ids are spelled alike'
    when e.baseline_errors + e.level_errors >= e.n_met then 'their episodes ended in errors'
    when metric_name = 'changes' then 'it takes two samples to tell a change from noise. Repeat the run with --samples 2'
    when metric_name = 'dollars' then 'an arm''s episodes have no price. Give their model one, or use --metric tokens'
    else format('an arm''s episodes have no value for `{}`. Choose another --metric or --scorer', metric_name)
end end;

create macro _sample_notes(e) as [
    case when e.is_selective then
        'how often a task was sampled depends on its outcome, as when only failures are played again. '
        || 'Play every task equally often, or keep one run with --where'
    end,
    case when e.hangs_on_missing and e.is_sound and coalesce(e.n_unfinished, 0) = 0 then
        if(e.n_dropped > 0, 'the dropped tasks', if(e.is_selective, 'those samples', 'the missing samples'))
        || ' could reverse this'
    end,
    case when e.n_second_tries > 0 then format(
        '{} played again after a crash or a failure, and only the last try counts',
        if(e.n_second_tries = 1, '1 episode was', e.n_second_tries || ' episodes were')
    ) end
];

-- Where two versions of one scorer confound a row, its first note has said so.
create macro _scorer_note(e) as case
    when len(list_distinct([if(e.judges_differ, split_part(judge, ' ', 1), judge) for judge in e.judges])) > 1
    then format('the outcomes mix the scorers {}. Choose one with --scorer', array_to_string(e.judges, ' and '))
end;

create macro _labels_note(e) as case
    when e.is_corrected then format(
        'this is corrected by people''s labels on {} tasks; the scorer alone gives {}', e.n_labelled, _signed_effect(e.scorer_effect, 'solved')
    )
    when e.n_labelled > 0 then format(
        'this is the scorer''s effect: a correction takes labels on {} random tasks, and there are {}', _fewest_labelled(), e.n_labelled
    )
    when list_bool_or([judge ^@ 'judge:' for judge in e.judges]) then
        'this is the judge''s effect, with its errors: labels on random tasks would correct it'
end;

-- The arms to run that would tell the parts of two systems apart: model from harness, or else each from the rest.
create macro _separating_note(models, harness) as case when len(models) + len(harness) > 1 then if(
    len(models) > 0,
    format('the model {} in the baseline''s harness, and {} in this one', models[1].level_value, models[1].base_value),
    'the baseline with ' || array_to_string([
        _spoken(each.name) || if(each.kind = 'fingerprint', ' of this arm', '=' || each.level_value) for each in harness
    ], ', and with ')
) end;

create macro _parts_note(e) as
    case when len(e.parts) > 0 and e.factor not in ('model', 'backend') and e.factor_kind != 'component' then
        if(e.factor = 'arm' and e.separating is not null, 'whole systems that differ in ', 'they differ in ')
        || _spoken_list([each.name for each in e.parts])
        || coalesce(', so the cause is not separable; to separate it, run ' || if(e.factor = 'arm', e.separating, null), '')
    end;

create macro _averaging_notes(e) as [
    case when e.estimand = 'contrast' and e.n_comparisons > 1 then format('the mean of {} pairs of arms', e.n_comparisons) end,
    case when e.averages_levels then 'another factor with several levels counts as their mean' end
];

create macro _design_notes(e) as
    [case when e.omits_outdated then 'arms from before an edit of code or prompts are left out' end, _parts_note(e)]
    || _averaging_notes(e);

create macro _affected_note(e) as case
    when e.verdict = 'never acted' or e.n_unfinished > 0 or e.is_commit and e.n_hidden > 0 then null
    when e.n_affected < e.n_pairs then format(
        '{:,} of {:,} episodes {} affected; {} asked exactly the same',
        e.n_affected, e.n_pairs, if(e.n_affected = 1, 'was', 'were'), if(e.n_affected = 0, 'all', 'the rest')
    )
    when e.is_commit then format('{:,} of {:,} episodes were affected', e.n_affected, e.n_pairs)
end;

create macro _fork_notes(e) as [
    case when e.n_unfinished > 0 then format(
        'the run stopped with {:,} of its pairs unplayed, which may be just those that the change affects. Run it again to finish',
        e.n_unfinished
    ) end,
    case when e.is_commit and e.n_hidden > 0 then format(
        'in {:,} of {:,} episodes the commit changed a request, and the study''s own model, prompt or fields replaced that change. '
        || 'To test it, run without that setting',
        e.n_hidden, e.n_pairs
    ) end,
    _affected_note(e),
    case when e.was_apart and e.is_sound then
        'the arms were played apart, so this compares two runs, with all that changed between them'
    end,
    'it rests on stored replies that are ' || _age(e.oldest_reply) || ' old'
];

create macro _acting_note(e) as case
when e.verdict in ('no effect', 'undecided') and 2 * e.n_acted < e.n_tasks and _affected_note(e) is null then
    format('it acted in only {}', if(e.n_acted = 1, '1 episode', e.n_acted || ' episodes'))
end;

create macro _groups_note(e) as format('the tasks count as {} groups, by {}', e.scored.n, e.grouped_by);

create macro _few_groups_note(e) as case when e.n_origins between 2 and _fewest_groups() - 1 and not e.by_origin then
    format('by {} the tasks are in only {} groups, so this speaks of those groups and not of others', e.origin, e.n_origins)
end;

-- A ratio speaks of the typical task, and the bill may go the other way.
create macro _bill_note(e, metric_name) as case when e.baseline_bill is not null then format(
    'the whole bill, at one episode a task, goes from {} to {} {}{}',
    _amount(e.baseline_bill), _amount(e.level_bill), replace(metric_name, '_', ' '),
    case
        when e.level_bill > 0 and e.level_bill <= 0.005 * e.baseline_bill then ' (over 99% less)'
        when e.baseline_bill != 0 then format(' ({:+d}%)', round(100 * (e.level_bill / e.baseline_bill - 1))::bigint)
        else ''
    end
) end;

create macro _bill_notes(e, metric_name) as [_bill_note(e, metric_name)] || [
    format(
        '{} the change, {} of {:,} episodes ran up {:.0f}% of the bill: {}{}',
        if(side.is_level, 'with', 'without'), side.n, side.n_episodes, 100 * side.share,
        array_to_string(side.ids, ', '), if(side.n > len(side.ids), ' and others', '')
    )
    for side in coalesce(e.runaways, [])
];

create macro _replicates_note(e, metric_name) as case when len(e.replicate_effects) > 1 then
    'by replicate ' || array_to_string([_signed_effect(mean, metric_name) for mean in e.replicate_effects], ', ')
end;

create macro _spread_notes(e, metric_name) as [
    case when e.model is null and e.model_effects[1].effect < 0 and e.model_effects[-1].effect > 0 then format(
        'its sign changes between models, from {} with {} to {} with {}',
        _signed_effect(e.model_effects[1].effect, metric_name), e.model_effects[1].model,
        _signed_effect(e.model_effects[-1].effect, metric_name), e.model_effects[-1].model
    ) end,
    _replicates_note(e, metric_name),
    _few_groups_note(e)
];

create macro _remarks(e, metric_name) as _without_nulls(
    [_confounding_note(e), _hidden_models_note(e)] || coalesce(e.side_effects, []) || _fork_notes(e)
    || [_no_task_note(e, metric_name), _scorer_note(e), _labels_note(e), _acting_note(e)]
    || _bill_notes(e, metric_name) || _sample_notes(e) || _design_notes(e) || _spread_notes(e, metric_name)
);

-- An answer warns of all remarks but these, which it keeps for the details or says in its own place.
create macro _routine_remarks(e, metric_name) as _without_nulls(
    [_affected_note(e), _acting_note(e), _no_task_note(e, metric_name), _bill_note(e, metric_name), _replicates_note(e, metric_name)]
    || [if(e.factor = 'arm', null, _parts_note(e))] || _averaging_notes(e)
);

create macro _grid_note(e) as 'no shares: ' || case
    when e.n_missing_cells = 0 then 'the cells of the grid differ in something else too'
    when e.n_missing_cells > 0 then concat(
        'the grid is missing ', array_to_string(e.missing_cells, ' and '),
        if(e.n_missing_cells > 3, format(' and {:.0f} more', e.n_missing_cells - 3), '')
    )
end;

create macro _slices_note(e) as
    if(e.p_slices < 0.05, 'the slices differ', 'the slices are not shown to differ') || format(' (p {:.2g})', e.p_slices);
