/* Reads a digit and looks it up. The bound in `index_of` is too generous for the table. */
#include <stdio.h>
#include <stdlib.h>

static int index_of(int c) {
  int index = c - '0';
  /* Anything that is no digit counts as zero. */
  if (index < 0 || index > 9) return 0;
  return index;
}

int main(int argc, char **argv) {
  FILE *file = fopen(argv[argc - 1], "rb");
  if (!file) {
    puts("no input");
    return 2;
  }
  int *table = calloc(4, sizeof *table);
  int value = table[index_of(fgetc(file))];
  free(table);
  fclose(file);
  return value;
}
