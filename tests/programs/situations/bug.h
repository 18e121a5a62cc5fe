/* The bug that most programs here share: "R" and a slot past the table. */
#include <stddef.h>

static int slots[64];

__attribute__((noinline)) static int *find(unsigned slot) {
  if (slot >= 64) return NULL; /* cause */
  return &slots[slot];
}

__attribute__((noinline)) static int parse(const unsigned char *data, size_t size) {
  if (size < 2 || data[0] != 'R') return 1;
  int *slot = find(data[1]);
  *slot += 1; /* crash */
  return 0;
}
