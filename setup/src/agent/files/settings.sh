#!/bin/sh
# The defaults of what init is told. The host appends each guest's own values.
NODE=guest ADDRESS='' MTU=1500 NETDEV=eth0 ETHDEV=eth0 MODULES='' VENDOR='' SIW='' HAS_RDMA='' SHARE='' ALONE='' PATIENCE=20
export NODE ADDRESS MTU NETDEV ETHDEV MODULES VENDOR SIW HAS_RDMA SHARE ALONE PATIENCE
