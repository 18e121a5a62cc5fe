/* Reads commands of two bytes. `s` with a slot past the table overruns it.
 * The tests put their repairs, right and wrong, in the place of the marks. */
#include <stdio.h>
#include <stdlib.h>

static int *table, total;

static void store(int slot) {
  /* in store */
  if (slot % 2)
    total += slot;
  if (slot > 3)
    total++;
  table[slot] = total;
  /* after the store */
}

static void count(int value) {
  for (int bit = 0; bit < 8; bit++)
    total += value >> bit & 1;
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (!file)
    return 2;
  table = calloc(8, sizeof *table);
  int command = fgetc(file), value = fgetc(file) & 15;
  /* in main */
  if (command == 's')
    store(value);
  else
    count(value);
#ifndef SILENT
  printf("%d\n", total);
#endif
  return 0;
}
