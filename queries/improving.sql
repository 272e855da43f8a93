-- What `runners improve` shows its reflector, and when it takes a winner for confirmed.

-- The solved episodes that a search may learn from: those that it has `seen`, and those of other studies on its training
-- tasks. A resumed search finds later episodes in the store, its own and others', and must not look ahead at them.
create macro _solved_in_training(search_name, seen) as table
select trajectory_id, task_hash, n_steps, arm_id, sample, seed
from trajectories
where solved and task_hash in (select task_hash from trajectories where list_contains(seen, trajectory_id))
    and (
        list_contains(seen, trajectory_id)
        or run_id in (
            select run_id from _file_runs
            where command = 'run' and study not in (select search from _file_splits)
                and started_at < (select min(started_at) from _file_runs where study = search_name)
        )
    )
    and (env, task_id) in (select (env, task_id) from _file_splits where search = search_name and split = 'train');

-- Each of the `failed` episodes beside the shortest solved one of its task, with the step of each at which their actions part.
create macro _partings(search_name, seen, failed) as table
with pairs as materialized (
    select own.trajectory_id as baseline_id,
        first(other.trajectory_id order by other.n_steps, other.arm_id, other.seed, other.sample) as level_id
    from trajectories as own join _solved_in_training(search_name, seen) as other using (task_hash)
    where list_contains(failed, own.trajectory_id) and not own.solved
    group by all
)
select baseline_id as failed_id, level_id as solved_id, first(own_steps order by step) as steps
from _step_pairs('pairs')
where not is_prompt and list_contains([each.field for each in changes], 'action')
group by all;

-- Whether a row of `_attribution` confirms a search's winner. What it aims at has to be better, and a lower cost on the typical
-- task must not hide a higher bill. Anything else has to be no worse, within the margin.
create macro _confirms(effect, is_aim) as coalesce(if(
    is_aim,
    effect.verdict = 'helps' and coalesce(effect.details.level_bill <= effect.details.baseline_bill, true),
    effect.verdict is not null and effect.n_tasks > 0
        and not _may_be_worse(effect.details.better, effect.cautious_low, effect.cautious_high, effect.details.margin)
), false);

-- The episodes that only a search played, to choose among its candidates. They flatter its winner, so an answer leaves
-- them out, unless the search is the only study in view.
create view _steering_episodes as
with planned as (
    select episode_key, bool_and(coalesce(study in (select search from _file_splits), false)) as only_steers
    from _file_plans join (select distinct plan_id, study from _study_runs) using (plan_id)
    group by episode_key
)
select trajectory_id from _file_trajectories semi join (from planned where only_steers) using (episode_key)
where role = 'study' and exists (from planned where not only_steers);
