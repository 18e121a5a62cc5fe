#!/bin/sh
sh rcabench/compile.sh -I. -lm js*.c regexp.c utf.c
