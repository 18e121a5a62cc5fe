#!/bin/sh
printf '#define YAML_VERSION_%s\n' 'MAJOR 0' 'MINOR 2' 'PATCH 5' 'STRING "0.2.5"' >src/config.h
sh rcabench/compile.sh "-Iinclude -DHAVE_CONFIG_H" "" \
  src/api.c src/reader.c src/scanner.c src/parser.c src/loader.c
