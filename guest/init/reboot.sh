#!/bin/sh
# `reboot`, in a guest with `may-reboot`. The host crashes it, as the fault of that name does.

# Setting a terminal waits until its output has left.
stty raw </dev/ttyS2
echo reboot >/dev/ttyS1
kill -s STOP $$
