#!/bin/sh
# The core language, without extensions. Jim's pool of objects would hide a use after free.
echo '#define HAVE_LONG_LONG 1' >jim-config.h
printf '#define %s\n' 'JIM_VERSION 81' 'HAVE_SYS_TIME_H 1' >jimautoconf.h
sh rcabench/compile.sh "-I. -DJIM_DISABLE_OBJECT_POOL" -lm jim.c jim-format.c jim-subcmd.c utf8.c
