#!/bin/sh
sh rcabench/compile.sh -Isrc "" src/md4c.c src/md4c-html.c src/entity.c
