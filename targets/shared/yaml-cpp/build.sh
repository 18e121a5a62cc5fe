#!/bin/sh
sh rcabench/compile.sh "-Iinclude -include cstdint" "" src/*.cpp
