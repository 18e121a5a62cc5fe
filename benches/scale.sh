#!/usr/bin/env bash
# Builds a program of about 100 MB, and measures how long rcabench takes to be ready for it.
# Usage: benches/scale.sh RCABENCH FOLDER [CFLAGS...]
set -euo pipefail
rcabench=$(realpath "$1")
source=$(realpath "$(dirname "$0")/../tests/programs/missing_slot.c")
mkdir -p "$2"
cd "$2"
shift 2

if [ ! -e large ]; then
  for n in $(seq 1000); do
    echo "struct s$n { int count, *items; char name[16]; };
__attribute__((used)) static int f$n(struct s$n *s, int limit) {
  int sum = 0;
  for (int i = 0; i < s->count; i++) {
    if (s->items[i] > limit + $n) sum += s->items[i];
    else if (s->name[i & 15] == 'x') sum -= i;
    else s->items[i] = sum ^ $n;
  }
  return sum;
}"
  done >part.c
  cc -g "$@" -c part.c
  cc -g "$@" "$source" -o none
  cc -g "$@" "$source" part.o -o one
  # Every name in the part is static, so it can be linked in many times.
  copies=$((100000000 / ($(stat -c %s one) - $(stat -c %s none)) + 1))
  mapfile -t parts < <(yes part.o | head -n "$copies")
  cc -g "$@" "$source" "${parts[@]}" -o large
fi
printf 'R\001\177text' >crash
size large
stat -c '%s bytes' large
for flags in "--fe CrashLine" "--execs 300"; do
  read -ra words <<<"$flags"
  /usr/bin/time -f "$flags: %e s, %U s user, %S s system, %M kB" \
    "$rcabench" explain -i crash "${words[@]}" -- ./large @@ >report.txt
done
