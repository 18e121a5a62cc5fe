#!/bin/sh
sh rcabench/compile.sh "-Iinclude -DSUPPORT_LOCALIZATIONS=0" "" src/*.c
