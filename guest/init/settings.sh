#!/bin/sh
# The defaults of what init is told. The files `drivers`, `card-N` and `node` bring each guest's own values.
NODE=guest MTU=1500 SIW='' SHARE='' ALONE='' PATIENCE=20 CARDS='' MODULES='' LATER_MODULES='' DRIVERS='' PARAMETERS=''
TIMEOUT_FILE='' SUFFIX='' PCI_ID='' TWINS='' HAS_RDMA='' SOFT_DEVICE=''
# What runs a script.
ENTER='sh'
export NODE MTU SIW SHARE ALONE PATIENCE CARDS MODULES LATER_MODULES DRIVERS PARAMETERS
export TIMEOUT_FILE SUFFIX PCI_ID TWINS HAS_RDMA SOFT_DEVICE ENTER
