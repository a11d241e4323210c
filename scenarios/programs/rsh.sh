#!/bin/sh
# rsh.sh HOST WORDS...: has the shell that listens on HOST's port 514 run the words.
host=$1
shift
echo "$*" | nc "$host" 514
