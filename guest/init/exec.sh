#!/bin/sh
# `exec NUMBER LIMIT HEX` runs a command of `rnicsim ctl exec`, and tells the host at most LIMIT bytes of each of its streams.
# They go to files, so that a program which it leaves running holds nothing up.

file=/rnicsim/command-$1
echo "$3" | /busybox/xxd -r -p >"$file"
"$ENTER" "$file" >"$file.1" 2>"$file.2" </dev/null
status=$?
{
    for descriptor in 1 2; do
        /busybox/head -c "$2" "$file.$descriptor" | /busybox/xxd -p -c 256 | /busybox/sed "s/^/printed $1 $descriptor /"
    done
    echo "done $1 $status"
} >/dev/ttyS1
rm -f "$file" "$file.1" "$file.2"
