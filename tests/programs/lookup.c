/* Prints an entry of a table, with no check of the index. Input: the index in digits.
 * The tests put their repairs in the place of the marked line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  char text[32] = "";
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (!file || !fgets(text, sizeof text, file))
    return 2;
  static int *table; /* So that a repair which returns early leaks nothing. */
  table = calloc(40, sizeof *table);
  int sum = 0;
  unsigned index = (unsigned)atoi(text) % 64;
  /* repair */
  for (unsigned i = 0; i < index; i++)
    sum += (int)i;
  printf("%s: %s: %d\n", argv[0], argv[1], sum + table[index]);
  free(table);
  return 0;
}
