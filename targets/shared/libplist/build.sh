#!/bin/sh
sh rcabench/compile.sh "-Isrc -Iinclude -Ilibcnary/include -D_GNU_SOURCE -DHAVE_STRPTIME" \
  "-lm -lpthread" src/*.c libcnary/node.c libcnary/node_list.c
