# Run $WHYLOOP_COMMAND for at most $1 seconds, and print the first $2 and the last $3 bytes of its output.
# The limits are kept inside the sandbox, since Harbor's own neither end a command nor bound what it prints.
seconds=$1 first=$2 last=$3 flood=16000000
log=$(mktemp "${TMPDIR:-/tmp}/.output.XXXXXX") || exit # Hidden from `ls` and `rm *`.

# When head has had enough, the pipe breaks and ends the flood.
exec 3> >(exec &>/dev/null; tee "$log" | head -c $flood)
reader=$!
{ timeout -s KILL "$seconds" bash -c 'eval "$WHYLOOP_COMMAND"' </dev/null >&3 2>&3 3>&-; } 2>/dev/null
code=$?
exec 3>&-

# What was left running in the background keeps the pipe open, so the reader is not waited for long.
for _ in {1..50}; do
    kill -0 $reader 2>/dev/null && sleep 0.01 || break
done

size=$(wc -c <"$log")
if ((size >= flood)); then
    head -c "$first" "$log"
    printf '\n[Stopped after %s bytes of output.]' $flood
elif ((size > first + last)); then
    head -c "$first" "$log"
    printf '\n[%s bytes left out.]\n' $((size - first - last))
    tail -c "$last" "$log"
else
    head -c "$size" "$log"
fi
rm -f "$log"
exit $code
