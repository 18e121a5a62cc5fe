#!/bin/sh
sh rcabench/compile.sh -I. -lm cJSON.c cJSON_Utils.c
