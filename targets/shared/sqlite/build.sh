#!/bin/sh
# Lookaside memory would hide heap errors from the sanitizer.
sh rcabench/compile.sh "-I. -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION
  -DSQLITE_TEMP_STORE=3 -DSQLITE_DEFAULT_LOOKASIDE=0,0" -lm sqlite3.c
