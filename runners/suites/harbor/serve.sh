# The first process of a bubblewrap sandbox, which nothing inside can kill. It runs one script at a time.
# In: a line with two sizes, then a script and its input. An empty line ends the script that is running.
# Out: a line with its exit code, and its two outputs in base64.
exec 2>/dev/null
exec 3<> <(:) # It stays silent, to sleep on without a process.
set -m
cd /.job || exit

while read -r script_bytes input_bytes; do
    [ "$script_bytes" ] || continue
    head -c "$script_bytes" >script
    head -c "$input_bytes" >input
    bash /.job/script <input >output 2>errors 3>&- &
    job=$!
    while kill -0 $job; do
        read -r -t 0 && kill -KILL -- -$job # This only looks. A read that times out can lose a line.
        read -r -t 0.005 -u 3
    done
    wait $job
    echo "$? $(base64 -w0 output) $(base64 -w0 errors)"
    rm -f script input output errors
done
