#!/bin/sh
# Without the libraries that reach files, processes and native code.
rm linit.c liolib.c loadlib.c loslib.c
sh rcabench/compile.sh -I. -lm l*.c
