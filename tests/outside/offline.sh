#!/bin/sh
# Run a command on a network that has only loopback, so that no program which it starts can reach out.
exec unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' sh "$@"
