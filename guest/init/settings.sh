#!/bin/sh
# The defaults of what init is told. The files `card` and `node` bring each guest's own values.
NODE=guest ADDRESS='' MTU=1500 NETDEV=eth0 ETHDEV=eth0 MODULES='' PCI_ID='' SIW='' HAS_RDMA='' SHARE='' ALONE='' PATIENCE=20
BEFORE_RDMA='' DRIVERS='' PARAMETERS='' TIMEOUT_FILE=''
# What runs a script.
ENTER='sh'
export NODE ADDRESS MTU NETDEV ETHDEV MODULES PCI_ID SIW HAS_RDMA SHARE ALONE PATIENCE
export BEFORE_RDMA DRIVERS PARAMETERS TIMEOUT_FILE ENTER
