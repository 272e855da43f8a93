-- What a store holds.

-- A run, and how much it wrote. `traces info` prints it.
create view inventory as
with
    written as (
        select run_id, count(*) filter (role = 'study') as n_episodes, count(*) filter (role != 'study') as n_others,
            sum(cost_usd) as cost_usd
        from _file_trajectories
        group by run_id
    ),
    judged as (
        select run_id, count(distinct trajectory_id) as n_judged
        from (select run_id, trajectory_id from _file_scores union all select run_id, trajectory_id from _file_labels)
        semi join (from runs where command in ('rescore', 'label')) using (run_id)
        group by run_id
    )
select
    run_id,  -- What `traces remove --run` takes.
    date_trunc('second', started_at::timestamp) as started_at,  -- In UTC.
    command,  -- As in `runs`.
    study,  -- NULL if it has none.
    coalesce(n_episodes, 0) as n_episodes,  -- Executions of a study's episodes, the superseded ones too.
    coalesce(n_others, 0) as n_others,  -- Controls, repeats, replays, and questions to other models.
    coalesce(n_judged, 0) as n_judged,  -- Stored episodes that it scored or labelled.
    cost_usd  -- Of all its executions. A shared reply counts in each. NULL without prices.
from runs left join written using (run_id) left join judged using (run_id)
order by runs.started_at, run_id;

create view _inventory_totals as
select (select count(*) from trajectories) as n_episodes, (select count(distinct study) from runs) as n_studies;
