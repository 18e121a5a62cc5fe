#!/bin/sh
$CC $CFLAGS prog.c -o prog
