-- Which step decided an episode.

create macro _log_likelihood(flips, n) as
    if(flips > 0, flips * ln(greatest(flips, 1) / n), 0) + if(flips < n, (n - flips) * ln(greatest(n - flips, 1) / n), 0);

-- A step of an episode that `runners blame` resampled. Resampling a step rerolls all later ones, so outcomes flip
-- often up to the step that decided, and rarely after it. docs/statistics.md has the rule that finds that drop.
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
    ),
    parted as (
        select *,
            sum(n) over so_far as n_before, sum(flips) over so_far as flips_before,
            sum(n) over episode - n_before as n_after, sum(flips) over episode - flips_before as flips_after,
            count(*) over episode - 1 as n_places
        from counted
        window episode as (partition by blame_id, trajectory_id), so_far as (episode order by step)
    ),
    -- How much better two rates, parted after this step, explain the flips than one rate does.
    weighed as (
        select *, case when n > 0 and flips_before * n_after > flips_after * n_before then
            _log_likelihood(flips_before, n_before) + _log_likelihood(flips_after, n_after)
                - _log_likelihood(flips_before + flips_after, n_before + n_after)
        end as gain
        from parted
    ),
    nominated as (
        select *, _interval(n_before, flips_before, flips_before, -1) as low_before, case
            when gain > 0 and low_before > 0 and n_places * _normal_p(sqrt(2 * greatest(gain, 0))) / 2 < 0.05 then gain
            -- With no drop, the last step decided, unless its flips are so few that they may be noise.
            when n_after = 0 and low > 0 and low_before > 0.2 then 0
        end as evidence
        from weighed
    )
select
    blame_id,  -- The same for all replays of one command.
    trajectory_id,  -- The original episode.
    step,  -- The first step that was played anew.
    n as n_replays,  -- Scored replays from that step.
    n_unscored,  -- Replays left out, as they or the original have no outcome.
    flips as n_flipped,  -- Those whose outcome differs from the original's.
    flips / nullif(n, 0) as flip_rate,  -- Their share. NULL with no scored replay.
    if(low < 0, 0, low) as ci_low,  -- Its cautious 95% interval, cut off at 0. NULL with no scored replay.
    high as ci_high,  -- Its upper end.
    coalesce(step = arg_max(step, evidence) over episode, false) as decisive  -- The step after which the flip rate drops.
from nominated
window episode as (partition by blame_id, trajectory_id)
order by blame_id, trajectory_id, step;
