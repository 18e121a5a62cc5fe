/* What every driver does first. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads at most 64 KiB of the file into a NUL-terminated heap block. */
static char *read_input(int argc, char **argv, size_t *n) {
  static char tmp[65536];
  FILE *f = argc == 2 ? fopen(argv[1], "rb") : NULL;
  char *p;
  if (!f) exit(2);
  *n = fread(tmp, 1, sizeof tmp, f);
  fclose(f);
  p = (char *)calloc(*n + 1, 1);
  memcpy(p, tmp, *n);
  return p;
}
