#!/bin/sh
# Linux would make a queue for each of the 8,224 that cxgb4 may have. They take 200 MiB, and with
# slub_debug or KASAN most of the time of an unload.
give_one_queue
