-- What goes with some episodes, when they are removed or copied. selection.py makes `_named`, the executions that the
-- user asked for, `_named_runs` and `_open_runs`.

create macro _is_subject(role) as role not in ('gold', 'chance', 'ask');

-- With the replays of an episode that has no execution left.
create table _subjects as
with
    named as (from _file_trajectories semi join _named using (trajectory_id) where _is_subject(role)),
    left_over as (from _file_trajectories anti join _named using (trajectory_id))
select trajectory_id from named
union
select trajectory_id from _file_trajectories
where role = 'replay'
    and metadata['replay_key'] in (select episode_key from named except select episode_key from left_over);

-- The episodes that each run wrote, scored, labelled or planned.
create view _dealings as
with dealt as (
    select run_id, trajectory_id from _file_trajectories
    union all select run_id, trajectory_id from _file_scores
    union all select run_id, trajectory_id from _file_labels
    union all select runs.run_id, trajectory_id
        from _file_runs as runs join _file_plans using (plan_id) join _file_trajectories using (episode_key)
)
select run_id, trajectory_id in (from _subjects) as is_chosen
from dealt semi join (from _file_trajectories where _is_subject(role)) using (trajectory_id);

create table _whole_runs as
select run_id from _dealings group by run_id having bool_and(is_chosen)
union from _named_runs;

-- To remove.

-- A run that is still writing keeps its record, which its next episodes need.
create table _gone_runs as from _whole_runs except from _open_runs;

create table _kept_plans as
select episode_key, arm_id from _file_plans semi join (from _file_runs anti join _gone_runs using (run_id)) using (plan_id);

create table _gone as
from _subjects
union
select trajectory_id from _file_trajectories
where not _is_subject(role) and episode_key not in (select episode_key from _kept_plans)
    and (run_id in (from _gone_runs) or trajectory_id in (from _named) or run_id not in (select run_id from _file_runs));

-- An arm's last description stays for as long as it has episodes.
create table _gone_arms as
with
    played as (
        select arm_id, bool_and(trajectory_id in (from _gone)) as is_gone from _file_trajectories group by arm_id
    ),
    described as (select arm_id from _file_arms anti join _gone_runs using (run_id))
select distinct arm_id, run_id
from _file_arms left join played using (arm_id) anti join _open_runs using (run_id)
where if(
    run_id in (from _gone_runs) or run_id not in (select run_id from _file_runs),
    is_gone is not false or arm_id in (from described) and run_id in (from _gone_runs),
    is_gone and arm_id not in (select arm_id from _kept_plans)
);

create view _gone_rescorings as
select run_id from _file_runs semi join _gone_runs using (run_id) where command = 'rescore';

create view _gone_plans as
select plan_id from _file_runs group by plan_id having bool_and(run_id in (from _gone_runs));

create view _gone_searches as
select study from _file_runs group by study having bool_and(run_id in (from _gone_runs));

-- To copy.

create table _copied_runs as
with own as (select run_id from _dealings where is_chosen union from _whole_runs)
from own
union
select run_id from _file_runs
where command = 'search' and study in (select study from _file_runs semi join own using (run_id));

create table _copied as
from _subjects
union from _named
union
select trajectory_id from _file_trajectories
where role = 'ask' and run_id in (from _whole_runs) or role in ('gold', 'chance') and task_hash in (
    select task_hash from _file_trajectories semi join _subjects using (trajectory_id)
);

create view _copied_writers as
select run_id from _file_trajectories semi join _copied using (trajectory_id)
union select run_id from _file_scores semi join _copied using (trajectory_id);

-- A design's contrasts need to know all that was planned for a task.
create table _copied_plans as
with
    episodes as (from _file_trajectories semi join _copied using (trajectory_id)),
    runs as (from _file_runs semi join _copied_runs using (run_id))
select plan_id, episode_key, arm_id
from _file_plans semi join runs using (plan_id)
where episode_key in (select episode_key from episodes)
    or plan_id in (select plan_id from runs semi join _whole_runs using (run_id))
    or design_id is not null and (env, replicate, task_id) in (select (env, replicate, task_id) from episodes);

create table _copied_arms as
select arm_id from _file_trajectories semi join _copied using (trajectory_id)
union select arm_id from _copied_plans
union select arm_id from _file_arms semi join _whole_runs using (run_id)
union select arm_id from _file_designs semi join _copied_runs using (run_id);
