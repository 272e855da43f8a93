#!/bin/sh
# Run the program that the task's `peer` column names, so that one run has them all at once.
if [ "$WHYLOOP_TASK_PEER" = mini_swe_agent ]; then
    exec "$1/mini" --yolo --exit-immediately --model openai/gpt-4o --output log.json --task "$(cat)"
fi
exec "$1/python" "$(dirname "$0")/on_$WHYLOOP_TASK_PEER.py"
