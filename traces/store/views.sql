-- The records of a store. Each `_file_*` view reads one table's files; see traces/store/snapshot.py.
-- A comment directly above a public view documents it, and one after a column documents that column.

create view _study_runs as
from _file_runs
where _study() is null or study = _study();

-- The earliest label shows, among the runs of the chosen study, and the latest fingerprints. An arm of our own
-- loop that is older than a component has it at the value which changes nothing.
create table _arms as
with
    -- The rows are chosen by number: sorting them with their maps would take seconds for the arms of a screen.
    numbered as materialized (select *, row_number() over () as n from _file_arms),
    chosen as (
        select arg_min(n, (command is not distinct from 'replay', started_at is null, started_at, numbered.origin)) as n,
            arg_max(n, numbered.origin) filter (fingerprints is not null) as latest,
            arg_max(n, cardinality(adjustments)) as most_adjusted
        from numbered left join _study_runs using (run_id)
        group by arm_id
    )
select arms.* exclude (origin, n) replace (
    if(
        cardinality(added) > 0 and map_contains(last.fingerprints, 'versions')
            and list_has_all(map_keys(components), ['scratchpad', 'rescue', 'thoughts']),
        map_from_entries(list_sort(map_entries(map_concat(added, components)))),
        components
    ) as components,
    last.fingerprints as fingerprints,
    adjusted.adjustments as adjustments
)
from numbered as arms
join chosen using (n)
left join (select n as latest, fingerprints from numbered) as last using (latest)
left join (select n as most_adjusted, adjustments from numbered) as adjusted using (most_adjusted),
    (select arg_max(added_components, cardinality(added_components)) as added from _file_runs);

-- The arms that only a design has played. Each met a few tasks, and none is anyone's baseline, so they are no levels
-- of a factor and have no rate worth showing. In a store without a design, no plan is read.
create view _design_arms as
with taken_out as materialized (
    select distinct arm_id
    from _file_plans semi join (from _file_designs where kind != 'full') using (design_id)
    where not is_whole
)
from taken_out
anti join (
    from _file_plans semi join taken_out using (arm_id)
    where design_id is null or is_whole or design_id in (select design_id from _file_designs where kind = 'full')
) using (arm_id);

-- An arm whose own file is damaged keeps the labels that its episodes carry.
create view _lost_arms as
select distinct on (arm_id) arm_id, model, scaffold, backend, strategy
from _file_trajectories anti join _arms using (arm_id);

-- The outcomes that replace those stored with the episodes: the chosen scorer's, or else those of a rescoring.
-- A label gives no outcome, and a number alone leaves `solved` as it was.
create view _rescorings as
select
    trajectory_id,
    unnest(arg_max(struct_pack(scorer, version, score), (origin, score_index))),
    arg_max(solved, (origin, score_index)) as solved,
    arg_max(concat_ws(' ', scorer, version), (origin, score_index)) filter (solved is not null) as solved_by
from _file_scores
where module_id is null and (solved is not null or score is not null) and (_scorer() is null or scorer = _scorer())
    and (_scorer() is not null or run_id in (select run_id from _file_runs where command = 'rescore'))
group by trajectory_id;

-- The snapshot fills it from those, unless there can be none.
create table _rescored (
    trajectory_id varchar, scorer varchar, version varchar, score double, solved boolean, solved_by varchar
);

-- What was stored with the episode `t`, unless that is of another scorer than the chosen one.
create macro _as_played(t, value) as if(_scorer() is null or t.role = 'chance', value, null);

-- Every execution, whatever its role.
create view _executions as
select
    trajectory_id,  -- One execution of the episode.
    episode_key,  -- The same for every execution of this arm on this task, sample and seed.
    stored.run_id,  -- The run that played or imported it.
    arm_id,  -- A hash of all that decides the episode but its task, sample, seed and replicate.
    env,  -- The environment.
    task_id,  -- The task, within its environment and replicate.
    split,  -- Such as `train` or `dev`. NULL if the task has none.
    kind,  -- The environment's name for this type of task. NULL if it has none.
    replicate,  -- A repeat of the study with weights and tasks of its own.
    sample,  -- Numbers the episodes of one arm on one task.
    seed,  -- The study's seed. NULL for imports.
    task_hash,  -- Covers the task's content and its corpus. NULL if unknown.
    coalesce(arm.model, stored.model) as model,  -- A label. NULL if unknown.
    weights,  -- A hash of the model's weights. NULL if they cannot be seen.
    stored.backend,  -- What served the model. NULL if unknown.
    stored.strategy,  -- NULL if unknown.
    coalesce(arm.scaffold, stored.scaffold) as scaffold,  -- A label for the component values. NULL if unknown.
    arm.components,  -- The value of every component, defaults included.
    arm.tags,  -- What the user declared with `--tag`.
    input,  -- The task as it was put. NULL if unknown.
    gold,  -- The right answer. NULL if there is none, or it is unknown.
    end_reason,  -- Why the episode ended.
    answer,  -- NULL if the agent gave none.
    if(
        latest.scorer is not null and scorer_failed, null, error
    ) as error,  -- Why it `crashed`, ended in `error`, was `skipped` or could not be scored. NULL otherwise.
    if(
        end_reason = 'crashed', false, coalesce(latest.solved, _as_played(stored, stored.solved))
    ) as solved,  -- By the latest score that says. False after a crash, and NULL if unscored.
    case
        when end_reason = 'crashed' then 0 when latest.scorer is null then _as_played(stored, stored.score)
        else latest.score
    end as score,  -- The latest score as a number. 0 after a crash, and NULL if it has none.
    coalesce(latest.scorer, _as_played(stored, stored.scorer)) as scorer,  -- Who gave that score. NULL if no one did.
    if(latest.scorer is null, _as_played(stored, stored.version), latest.version) as scorer_version,  -- NULL if it has none.
    n_steps,  -- The model's turns. NULL if unknown.
    prompt_tokens,  -- Over all attempts, reused tokens included. NULL if unknown.
    completion_tokens,  -- Over all attempts. NULL if unknown.
    cost_usd,  -- NULL without prices.
    duration_s,  -- Seconds in the model and in tools. NULL if unknown.
    started_at,  -- NULL if unknown.
    role,  -- `study`, `gold`, `chance`, `repeat`, `replay` or `ask`.
    metadata,  -- Whatever else its source recorded, such as a case's other keys.
    coalesce(latest.solved_by, case
        when stored.solved is not null then _as_played(stored, stored.scorer || coalesce(' ' || stored.version, ''))
    end) as solved_by,  -- The scorer that gave `solved`, and its version. NULL if none did.
    arm.files,  -- For each component that was given as `@FILE`, the name of its level.
    acted,  -- Whether each component changed anything in the episode. NULL for one of which that is unknown.
    side_effects,  -- What a component or the `model` did, other than change every request as its name says.
    asked_model,  -- The model that your own agent named in its main conversation. NULL for other episodes.
    sent_model,  -- The model that the proxy named in its place, which may be the same. NULL where `asked_model` is.
    comparison,  -- The same for episodes that were played together from where they part. NULL for one that was played alone.
    coalesce(is_pinned, weights is not null) as is_pinned,  -- Its model cannot change between runs.
    asked_hash,  -- Covers its requests as the agent wrote them, and the results of the tools that we ran. NULL if unknown.
    md5(nullif(reply_ids, '')) as replies_hash,  -- The same for episodes that never parted. NULL if no reply is on record.
    replied_at  -- When its oldest reply was generated. NULL if unknown.
from _file_trajectories as stored
left join _arms as arm using (arm_id)
left join _rescored as latest using (trajectory_id);

-- The executions of each key that has several. They are few, so they are found once.
create table _rivals as
select trajectory_id, episode_key, run_id, end_reason, solved, comparison, record_id, origin
from _file_trajectories
where hash(episode_key) in (
    select hash(episode_key) as key from _file_trajectories group by key having count(*) > 1
);

-- One execution that was written twice: exported, imported into another store, and the two stores merged.
create table _copies as
select trajectory_id, origin from _rivals qualify rank() over (partition by trajectory_id order by origin) > 1;

-- One execution of a key counts: the latest that did not end in an error, so that a later outage erases nothing.
-- In older stores and imports, which have no record, an execution that finished also comes before a crash.
-- What a corrected source has taken back does not count at all. A chosen study keeps its own tails, though a later
-- run of another study has played one of its arms again.
create table _superseded as
with later_runs as (
    select run_id from _file_runs
    where command = 'run' and started_at > (select max(started_at) from _study_runs where command = 'run')
)
select trajectory_id from _file_retractions
union
select trajectory_id
from _rivals anti join _copies using (trajectory_id, origin) anti join _file_retractions using (trajectory_id)
qualify row_number() over (
    partition by episode_key
    order by end_reason in ('error', 'aborted'), end_reason = 'crashed' and record_id is null,
        run_id in (from later_runs), origin desc, trajectory_id
) > 1;

-- The executions of each episode that was played again after a crash or a failure.
create view _second_tries as
select trajectory_id
from _rivals
where episode_key in (
    select episode_key
    from (from _rivals semi join _superseded using (trajectory_id)) as earlier
    join (from _rivals anti join _superseded using (trajectory_id)) as latest using (episode_key)
    where (earlier.end_reason = 'crashed' or not earlier.solved)
        and earlier.run_id not in (select run_id from _file_runs where command = 'import')
        -- A comparison plays a tail again whatever its outcome was, so only a crash that its own retry mended counts.
        and (latest.record_id is null or earlier.end_reason = 'crashed' and latest.end_reason != 'crashed'
            and earlier.comparison is not distinct from latest.comparison)
);

-- A command that wrote to the store.
create view runs as
select
    run_id,  -- Names the run.
    study,  -- The study's name. NULL if it has none.
    command,  -- `run`, `import`, `record`, `replay`, `rescore`, `label` or `search`.
    started_at,  -- When it began.
    plan_id,  -- Its rows in `plans`. NULL if it had no plan.
    config::json as config,  -- The study, or the command's arguments.
    environment  -- Versions, threads and device.
from _study_runs;

-- The account of a file that an import read. Reading it again adds a row only if something has changed.
create view imports as
select
    run_id,  -- The import.
    path,  -- The file, or the first of those that are read together.
    format,  -- NULL if it is in none.
    status,  -- `imported`, `moved` or `refused`.
    n_used + n_passed_over + n_not_understood as n_records,  -- The records that were read. NULL if it was only moved.
    n_used,  -- Those that went into an episode or an outcome.
    n_passed_over,  -- Those that were left out for a reason.
    n_not_understood,  -- Those of a kind that whyloop does not know.
    passed_over::json as passed_over,  -- How many records each reason applies to.
    not_understood::json as not_understood,  -- For each unknown kind, its `count` and the place of the `first`.
    totals::json as totals,  -- For each total that it states: `stated`, what was `counted`, and whether it `agrees`.
    n_episodes,  -- The episodes that it holds. NULL if it was refused.
    n_added,  -- Those that were new to the store.
    n_superseded,  -- The stored episodes that gave way to it.
    error  -- Why it was refused. NULL otherwise.
from _file_sources semi join runs using (run_id);

-- An episode that a run set out to have, once for each distinct plan that holds it.
create view plans as
select
    plan_id,  -- Joins `runs`.
    episode_key,  -- Joins `trajectories` once the episode is played.
    arm_id,  -- The arm.
    env,  -- The environment.
    replicate,  -- As in `trajectories`.
    task_id,  -- As in `trajectories`.
    sample,  -- As in `trajectories`.
    role,  -- As in `trajectories`.
    model,  -- The arm's label.
    strategy,  -- The arm's strategy.
    scaffold  -- The arm's label.
from _file_plans left join _arms using (arm_id)
-- Writers that start together each store the plan, and a partial copy has only some of it.
semi join (
    select plan_id as own_plan, arg_min(origin[:22], (len(origin), origin)) as write from _file_plans group by plan_id
) on plan_id = own_plan and origin[:22] = write
where plan_id in (select plan_id from runs);

-- An episode counts in the study that wrote it, and in every study that planned it. So do its replays.
create view _outside_study as
select trajectory_id
from _file_trajectories
where run_id not in (select run_id from runs) and episode_key not in (select episode_key from plans)
    and trajectory_id not in (
        select trajectory_id from _file_trajectories
        where role = 'replay' and metadata['replay_key'] in (select episode_key from plans)
    );

-- Those that `--study` rejects. The snapshot fills it.
create table _other_studies (trajectory_id varchar);

create view _current as
from _executions anti join _superseded using (trajectory_id) anti join _other_studies using (trajectory_id);

-- Those that `--where` rejects. The snapshot fills it.
create table _filtered_out (trajectory_id varchar);

create view _hidden as
select trajectory_id from _file_trajectories where role != 'study'
union all from _superseded
union all from _other_studies
union all from _filtered_out;

-- An episode of a study. Controls, repeats, replays and superseded executions have views of their own.
create view trajectories as
from _current anti join _filtered_out using (trajectory_id) where role = 'study';

-- A gold program played through the loop, or a blind guess, whose `score` is its chance of being right.
create view controls as from _current where role in ('gold', 'chance');

-- The baseline played again with another sampling seed, by `--aa`.
create view repeats as from _current where role = 'repeat';

-- An episode played again from one of its steps.
create view replays as from _current where role = 'replay';

-- An execution that another of the same episode replaced, usually because it crashed or ended in an error, or
-- an imported one whose source was corrected.
create view superseded as
from _executions semi join _superseded using (trajectory_id) anti join _other_studies using (trajectory_id);

create view _steps as
select
    trajectory_id,  -- The episode.
    step,  -- Its place in the episode, from 0.
    segment,  -- The call of the loop that it belongs to. Each has its own history.
    source,  -- `model`, `user` or `harness`.
    module_id,  -- The prompt or harness rule that produced it. NULL only in imports.
    thought,  -- NULL if there was none.
    action,  -- As the model wrote it. NULL if there was none.
    observation,  -- What came back. NULL if nothing did.
    if(shown_whole, observation, shown) as shown,  -- What the model saw of it: empty if it was withheld.
    started_at,  -- NULL if unknown.
    model_s,  -- Seconds in the model, over all attempts. NULL if unknown.
    tool_s,  -- Seconds in tools. NULL if none ran, or unknown.
    parent_segment  -- For a sub-agent's step, the segment that called the sub-agent. NULL for any other.
from _file_steps;

-- A turn of the model, the user or the harness.
create view steps as from _steps anti join _hidden using (trajectory_id);

create view _tool_calls as
select
    trajectory_id,  -- The episode.
    step,  -- The step that made the call.
    call_index,  -- Its place in the step, from 0.
    name,  -- The tool.
    arguments::json as arguments,  -- Usually an object.
    coalesce(result, substring(observation, result_start, result_length)) as result,  -- NULL if it gave none.
    is_error,  -- NULL if unknown.
    call_id,  -- The id that a server gave it. NULL if it had none.
    invented_id  -- An argument is an id that no earlier result held. NULL where no ids are declared.
from _file_tool_calls left join _file_steps using (trajectory_id, step);

-- A call of a tool.
create view tool_calls as from _tool_calls anti join _hidden using (trajectory_id);

create view _attempts as
select
    trajectory_id,  -- The episode.
    step,  -- The step that it was made for.
    attempt,  -- Its place in the step, from 0.
    reply,  -- The model's text.
    verdict,  -- `accepted`, or why it was rejected.
    prompt_tokens,  -- Includes `reused_tokens`. NULL if unknown.
    completion_tokens,  -- NULL if unknown.
    reused_tokens,  -- Prompt tokens that needed no prefill. NULL if unknown.
    shared,  -- It was generated for another episode, and carries the original's tokens, time and cost.
    cost_usd,  -- NULL without prices.
    served_by,  -- The model and fingerprint that a server reported. NULL for local weights.
    request_edit,  -- The request as a change to the one before; `Trajectory.request` rebuilds it. NULL if unknown.
    parts,  -- The reply's text, reasoning, calls and opaque parts, as JSON. NULL for text alone, or if unknown.
    cache_write_tokens,  -- The prompt tokens that a provider wrote to its cache. NULL if unknown.
    reasoning_tokens  -- The completion tokens that were spent on thinking. NULL if the server did not tell.
from _file_attempts;

-- A generation, kept or rejected.
create view attempts as from _attempts anti join _hidden using (trajectory_id);

create view _scores as
select
    trajectory_id,  -- The episode.
    scorer,  -- Who judged.
    version,  -- The scorer's version. NULL if it has none.
    module_id,  -- The module that is judged. NULL for the whole episode.
    solved,  -- NULL if the scorer gives only a number.
    score,  -- NULL if the scorer gives no number.
    feedback,  -- The judgement in words. NULL if there is none.
    uses_gold,  -- The feedback gives away the gold label. NULL if unknown.
    run_id  -- The run that judged.
from _file_scores;

-- A judgement of an episode, or of one module in it.
create view scores as from _scores anti join _hidden using (trajectory_id);

-- What a person or a model last said of an episode, or of one question about it. It never replaces a score, and it
-- stays when an import supersedes its episode.
create view labels as
select
    trajectory_id,  -- The episode.
    labeller,  -- A person's name, or a model's.
    by_model,  -- A model made it.
    arg_max_null(version, origin) as version,  -- For a model, a hash of all that it was told. NULL for a person.
    if(by_model, arg_max_null(solved, origin), arg_max(solved, origin)) as solved,  -- Whether the episode succeeded. NULL if the label does not say.
    bool_or(is_random) as is_random,  -- Its task was drawn at random, so the label may correct an effect. NULL if unknown.
    arg_max(kind, origin) as kind,  -- The kind of failure. NULL if the label names none.
    arg_max_null(step, origin) as step,  -- The step at which it went wrong. NULL if the label cites none.
    arg_max_null(reason, origin) as reason,  -- NULL if none was given.
    arg_max_null(run_id, origin) as run_id,  -- The run that stored it.
    question  -- The question or the rule that `solved` answers. NULL for a label of the outcome.
from _file_labels anti join (
    from _hidden except (select trajectory_id from _file_retractions where _filter() is null except from _other_studies)
) using (trajectory_id)
group by trajectory_id, labeller, by_model, question;

-- A question to a model that is not the agent, or a `runners ask`.
create view _asks as from _current where role = 'ask';

-- A change that an arm's requests needed before its server took them.
create view adjustments as
select
    arm_id,  -- The arm.
    model,  -- The model's label.
    scaffold,  -- The scaffold's label.
    unnest(map_keys(adjustments)) as name,  -- What was changed, such as `temperature`.
    unnest(map_values(adjustments)) as value  -- What was sent in its place. `omit` if nothing was.
from _arms;

-- A prompt of an arm.
create view modules as
select
    arm_id,  -- The arm.
    module_id,  -- The name that its steps carry.
    prompt,  -- Its instructions and exemplars. NULL if unknown.
    modules.model,  -- The model's label. NULL if unknown.
    temperature  -- NULL if unknown.
from _file_modules as modules semi join _arms using (arm_id, run_id);
