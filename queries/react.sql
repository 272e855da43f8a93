-- The ordering of the strategies here, beside that of the ReAct paper (Yao et al., ICLR 2023).

-- The paper's solve rates with PaLM-540B, in percent. On ALFWorld each is the best of six prompts.
create view _react_paper as
from (values
    ('hotpotqa', 'standard', 28.7), ('hotpotqa', 'cot', 29.4), ('hotpotqa', 'cot_sc', 33.4),
    ('hotpotqa', 'act', 25.7), ('hotpotqa', 'react', 27.4),
    ('hotpotqa', 'cot_sc_then_react', 34.2), ('hotpotqa', 'react_then_cot_sc', 35.1),
    ('fever', 'standard', 57.1), ('fever', 'cot', 56.3), ('fever', 'cot_sc', 60.4),
    ('fever', 'act', 58.9), ('fever', 'react', 60.9),
    ('fever', 'cot_sc_then_react', 64.6), ('fever', 'react_then_cot_sc', 62.0),
    ('alfworld', 'act', 45), ('alfworld', 'react', 71)
) as published(env, strategy, percent);

-- A strategy that the ReAct paper ran on this environment, in the paper's order, with its paired effect over
-- the strategy `baseline`. Both rates of a row are of the tasks that it shares with the baseline.
-- Example: from react_ordering('react')
create macro react_ordering(baseline := 'react') as table
with
    effects as materialized (
        from _attribution(_once_called('_unsplit', baseline), ['strategy'], [baseline], 'solved', null)
        where estimand = 'contrast' and (from _check_factors(['strategy'], [baseline]))
    ),
    ours as (
        select * rename (level as strategy), baseline_mean + effect as rate from effects
        union all by name
        select env, model, effects.baseline, effects.baseline as strategy,
            max(n_tasks) as n_tasks, arg_max(baseline_mean, n_tasks) as rate
        from effects
        group by all
    ),
    compared as (
        select ours.*, round(paper.percent / 100, 3) as published,
            if(ours.strategy = ours.baseline, null, round((paper.percent - base.percent) / 100, 3)) as published_effect
        from ours
        join _react_paper as paper using (env, strategy)
        left join _react_paper as base on base.env = ours.env and base.strategy = ours.baseline
    )
select
    env,
    model,
    strategy,  -- The strategy.
    rank() over (partition by env, model order by published desc) as paper_rank,  -- Its place in the paper, among these rows.
    rank() over (partition by env, model order by round(rate, 9) desc) as rank,  -- Its place here. Equal rates share one.
    published as paper_rate,  -- Its solve rate in the paper.
    round(rate, 12) + 0.0 as solve_rate,  -- Its solve rate here. NULL with no task.
    n_tasks,  -- Tasks scored under both it and the baseline.
    published_effect as paper_effect,  -- Its rate minus the baseline's, in the paper. NULL for the baseline, as are the rest.
    effect,  -- The same here.
    ci_low,
    ci_high,
    verdict,  -- As in `attribution`. NULL if confounded.
    case
        when verdict in ('helps', 'hurts') then sign(effect) = sign(published_effect)
    end as agrees,  -- The effect has the paper's sign. NULL unless it `helps` or `hurts`.
    n_needed
from compared
order by env, model, paper_rank;
