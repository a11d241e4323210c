#!/bin/sh
# `reload-driver` unloads the first card's RDMA driver and loads it again. Coverage follows it to its new place.

# shellcheck source=guest/init/inspect.sh
. /rnicsim/inspect

exec 3>/dev/ttyS1
rmmod "${RDMA_MODULE:?this guest has no RDMA driver}" || exit
echo "reloading $RDMA_MODULE" >&3
modprobe "$RDMA_MODULE" || exit
locate "$RDMA_MODULE"
# siw and rxe have no device of their own.
[ -z "$SOFT_DEVICE" ] || rdma link add "$SOFT_DEVICE" type "${SOFT_DEVICE%?}" netdev "$NETDEV"
