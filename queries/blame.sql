-- Which step decided an episode.

-- A step of an episode that `runners blame` resampled. Resampling a step rerolls all later ones, so the step
-- that decided is the last whose interval excludes 0. docs/statistics.md says how many flips that takes.
create view blame as
with
    resampled as (
        select metadata['blame_id'] as blame_id, metadata['replay_of'] as trajectory_id,
            try_cast(metadata['replay_step'] as bigint) as step, _metric('solved', t) as outcome
        from replays as t
        where blame_id is not null
    ),
    counted as (
        select blame_id, trajectory_id, step,
            count(outcome != original.solved::double) as n,
            count(*) - n as n_unscored,
            count(*) filter (outcome != original.solved::double) as flips,
            _interval(n, flips, flips, -1) as low,
            _interval(n, flips, flips, 1) as high
        -- A replay is judged by its environment, so it is compared with the score before any rescoring.
        from resampled left join _file_trajectories as original using (trajectory_id)
        group by blame_id, trajectory_id, step
    )
select
    blame_id,  -- The same for all replays of one command.
    trajectory_id,  -- The original episode.
    step,  -- The first step that was played anew.
    n as n_replays,  -- Scored replays from that step.
    n_unscored,  -- Replays left out, as they or the original have no outcome.
    flips as n_flipped,  -- Those whose outcome differs from the original's.
    flips / nullif(n, 0) as flip_rate,  -- Their share. NULL with no scored replay.
    if(low < 0, 0, low) as ci_low,  -- The 95% interval of every effect, cut off at 0. NULL with no scored replay.
    high as ci_high,  -- Its upper end.
    coalesce(step = max(step) filter (low > 0) over episode, false) as decisive  -- The last step whose `ci_low` is above 0.
from counted
window episode as (partition by blame_id, trajectory_id)
order by blame_id, trajectory_id, step;
