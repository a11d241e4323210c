#!/bin/sh
# Waits until a thread of the killed process $1 sleeps in its teardown, and says where.
until place=$(cat /proc/"$1"/task/*/stack 2>/dev/null | grep -m1 -oE '(c4iw|irdma)_destroy_qp|destroy_cm_id'); do
    [ -e "/proc/$1" ] || exit 1
    sleep 0.1
done
echo "hangs in $place"
