/* What goes wrong without a sanitizer to see it: a pointer overwritten with text (p), a block
 * freed twice (d), a realloc that fails and so frees nothing (r), and a smashed stack (s). */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct record {
  char name[16];
  int *count;
};

static int greet(const char *name) {
  char copy[8];
  strcpy(copy, name); /* s */
  return puts(copy);
}

int main(int argc, char **argv) {
  char line[64] = "";
  int count = 0;
  volatile size_t too_much = SIZE_MAX / 2;
  if (!fgets(line, sizeof line, argc > 1 ? fopen(argv[1], "rb") : stdin))
    return 1;
  if (line[0] == 's')
    return greet(line);
  struct record *volatile record = malloc(256);
  record->count = &count;
  strcpy(record->name, line); /* p */
  if (line[0] == 'r') {
    struct record *larger = realloc(record, too_much); /* r */
    record->count = larger ? &count : NULL;
  }
  *record->count = 1;
  if (line[0] == 'd')
    free(record); /* d */
  free(record);
  return 0;
}
