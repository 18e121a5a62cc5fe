#!/bin/sh
$CC $CFLAGS -o program toy.c
