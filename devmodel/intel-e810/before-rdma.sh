#!/bin/sh
# ice offers RoCEv2 until it is told otherwise, and takes no new mode while the old one is on.
if [ "${TRANSPORT:?}" = iwarp ]; then
    attempt devlink dev param set "pci/${PCI##*/}" name enable_roce value false cmode runtime
    attempt devlink dev param set "pci/${PCI##*/}" name enable_iwarp value true cmode runtime
fi
