#!/bin/sh
# The crate ships the generated parser and bytecode, so Ruby and Bison are not needed.
# These three gems are not in its list of gems to start.
rm -r src/mrbgems/mruby-exit src/mrbgems/mruby-eval src/mrbgems/mruby-error
sh rcabench/compile.sh -Iinclude -lm src/*.c src/mrblib/mrblib.c src/mrbgems/gem_init.c \
  src/mrbgems/*/gem_init.c src/mrbgems/*/src/*.c src/mrbgems/mruby-compiler/core/*.c
