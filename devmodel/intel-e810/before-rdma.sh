#!/bin/sh
# ice offers RoCEv2 until it is told otherwise, and takes no new mode while the old one is on.
for device in $(find_card); do
    attempt devlink dev param set "pci/${device##*/}" name enable_roce value false cmode runtime
    attempt devlink dev param set "pci/${device##*/}" name enable_iwarp value true cmode runtime
done
