-- People's labels: which episodes to ask them about, and how far the scorer agrees with them.

-- The latest word of a person on whether each episode was solved.
create view _people_labels as
select trajectory_id, arg_max(solved, origin) as label, bool_or(coalesce(is_random, false)) as is_random,
    arg_max(struct_pack(labeller, reason), origin) as given
from _file_labels
where not by_model and solved is not null and question is null
group by trajectory_id;

-- An episode and a question or a rule, with the judge's latest answer. `runners rescore --rules` and `--question` ask them.
create view judge_answers as
with
    judged as (
        select trajectory_id, question, unnest(arg_max(struct_pack(is_rule, solved, step, reason, was_told), origin))
        from _file_labels
        where by_model and question is not null
        group by trajectory_id, question
    ),
    people as (
        select trajectory_id, question, arg_max(solved, origin) as label, bool_or(coalesce(is_random, false)) as is_random
        from _file_labels
        where not by_model and solved is not null and question is not null
        group by trajectory_id, question
    )
select
    trajectory_id,  -- The episode.
    question,  -- The text of the question or the rule.
    is_rule,  -- It came from a file of rules.
    solved as answer,  -- Yes or no, or whether the rule was followed. NULL if the rule did not apply.
    step,  -- The step that shows it. NULL if the judge cites none.
    reason,  -- The judge's reason.
    was_told,  -- The rule stood in the agent's first request. NULL if that was not recorded.
    label,  -- A person's answer. NULL if there is none.
    is_random  -- That person's label is of a random sample. NULL if there is none.
from judged left join people using (trajectory_id, question) anti join _hidden using (trajectory_id);

-- The scored episodes in the order in which they are drawn for labelling. The task is the unit, so all episodes of
-- one come together. A hash gives the order, which is thus the same in a sheet and in the viewer.
create view _label_draw as
select
    trajectory_id, label, given.labeller, given.reason,
    dense_rank() over (order by md5(concat_ws('/', 'draw', env, replicate, task_id))) as draw,
    row_number() over (order by md5(concat_ws('/', 'draw', env, replicate, task_id)), md5(trajectory_id)) as place
from trajectories left join _people_labels using (trajectory_id)
where end_reason not in ('crashed', 'error', 'aborted', 'skipped');

create macro _kappa(both_pass, scorer_only, people_only, both_fail) as
2 * (both_pass * both_fail - scorer_only * people_only) / nullif(
    (both_pass + scorer_only) * (scorer_only + both_fail) + (both_pass + people_only) * (people_only + both_fail), 0
);

-- An arm on an environment: how the outcomes of its scorer compare with people's labels.
create view agreement as
with counts as (
    select
        env, arm_id, solved_by, count(*) as n, count(*) filter (is_random) as n_random,
        count(*) filter (solved and label) as both_pass, count(*) filter (solved and not label) as scorer_only,
        count(*) filter (label and not solved) as people_only, count(*) filter (not (solved or label)) as both_fail
    from trajectories join _people_labels using (trajectory_id)
    where solved is not null and end_reason != 'crashed'
    group by env, arm_id, solved_by
)
select
    env,  -- The environment.
    model,
    strategy,
    scaffold,
    components,
    solved_by as scorer,  -- The scorer or judge, and its version.
    n as n_labelled,  -- Episodes with both an outcome and a person's label.
    n_random,  -- Those whose task was drawn at random.
    both_pass,  -- Both call it solved.
    scorer_only,  -- The scorer calls it solved, and the label does not.
    people_only,  -- The label calls it solved, and the scorer does not.
    both_fail,  -- Neither does.
    (both_pass + both_fail) / n as agreement,  -- The share on which they agree.
    _kappa(both_pass, scorer_only, people_only, both_fail) as kappa,  -- Cohen's kappa: 1 if they always agree, and 0 if only by chance. NULL if both always say the same one thing.
    (sum(n) over arms)::bigint as overall_labelled,  -- `n_labelled` in all the arms that this scorer judged in this environment.
    sum(both_pass + both_fail) over arms / overall_labelled as overall_agreement,  -- `agreement` in all those arms.
    _kappa(
        sum(both_pass) over arms, sum(scorer_only) over arms, sum(people_only) over arms, sum(both_fail) over arms
    ) as overall_kappa,  -- `kappa` in all those arms.
    tags,
    arm_id
from counts left join _arm_labels using (arm_id)
window arms as (partition by env, solved_by)
order by env, model, strategy, scaffold, arm_id, scorer;

-- A model that was asked beside the agent. None of this is in an episode's own tokens or cost.
create view other_costs as
select
    strategy as asked_as,  -- `judge`, `labeller`, `user` or `reflector`.
    model,  -- The model's label.
    count(*) as n_calls,  -- Distinct questions.
    sum(prompt_tokens)::bigint as prompt_tokens,  -- NULL if unknown.
    sum(completion_tokens)::bigint as completion_tokens,  -- NULL if unknown.
    sum(cost_usd) as cost_usd,  -- NULL without prices.
    sum(duration_s) as duration_s  -- Seconds in the model. NULL if unknown.
from _asks
where strategy in ('judge', 'labeller', 'user', 'reflector')
group by all
order by all;

-- Fewer labelled tasks than this say too little of the scorer's error to correct for it.
create macro _fewest_labelled() as 10;

-- Prediction-powered inference (Angelopoulos et al. 2023), with the weight of the scorer fitted as in PPI++.
-- It takes the tasks' `contrasts` by the scorer, and the `truths` of some by people's labels.
-- `residuals` maps each labelled task to what the labels add to it, beyond `shift`, which they add to all.
create macro _fitted_corrections(contrasts, truths) as table
with paired as (
    select *, greatest(0, least(1, coalesce(nullif(regr_slope(truth, contrast) over (partition by row_id), 'nan'), 1))) as trust
    from query_table(truths) join query_table(contrasts) using (row_id, task)
    where contrast is not null
)
select
    row_id, count(*) as n_labelled, any_value(trust) as trust, avg(truth - trust * contrast) as shift,
    avg(true_without - without) as baseline_shift,
    map(list(task), list(truth - trust * contrast)) as residuals
from paired
group by row_id;

-- Each row's correction by the random labels on the episodes of `measured`.
create macro _corrections(contrasts, comparisons, measured, metric_name) as table
with
    labelled as materialized (
        select arm, part, task, avg(label::double) as label
        from query_table(measured) join _people_labels using (trajectory_id)
        where is_random and metric_name = 'solved'
        group by all
    ),
    weights as (
        select effect_id, comparison_id, hash(env, arm_id) as arm, weight, count(*) over (partition by comparison_id) as n_arms
        from query_table(comparisons)
    ),
    by_task as (
        select hash(effect_id, part) as row_id, task, avg(truth) as truth, avg(true_without) as true_without
        from (
            select effect_id, part, task, sum(weight * label) as truth, -sum(least(weight, 0) * label) as true_without
            from labelled join weights using (arm)
            group by effect_id, comparison_id, part, task, n_arms
            having count(*) = n_arms
        )
        group by all
    )
from _fitted_corrections(contrasts, 'by_task');

-- The tasks' contrasts as `_verdicts` takes them. Where a row is corrected, each task stands at the corrected mean
-- plus its influence on it, so their spread has the labels' error in it too. Two more tasks, on which the scorer is
-- wrong each way, keep the interval wide where no label has caught it out yet.
create macro _corrected(contrasts, corrections) as table
with
    used as materialized (from query_table(corrections) where n_labelled >= _fewest_labelled()),
    moved as (
        select *, count(contrast) over (partition by row_id) / n_labelled as reach,
            trust * contrast + shift + coalesce(reach * (residual - shift), 0) - contrast as move
        from query_table(contrasts)
        join (select * exclude (residuals) from used) using (row_id)
        left join (
            select row_id, unnest(map_keys(residuals)) as task, unnest(map_values(residuals)) as residual from used
        ) using (row_id, task)
    )
select row_id, cluster, contrast, low, high, errors from query_table(contrasts) anti join used using (row_id)
union all
select row_id, cluster, contrast + move, low + coalesce(move, 0), high + coalesce(move, 0), errors from moved
union all
select row_id, if(is_clustered, hash(side), null), mean + side * reach as own, own, own, null
from (
    select row_id, any_value(reach) as reach, avg(contrast + move) as mean, count(cluster) > 0 as is_clustered
    from moved group by row_id
), (values (-1), (1)) as sides(side);
