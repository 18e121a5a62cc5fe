/* Prints an entry of a table. The input is its index, in digits. The check lets 10 through. */
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 10 };

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "r") : NULL;
  int index = 0;
  if (!file || fscanf(file, "%d", &index) != 1)
    return 2;
  int *table = calloc(SIZE, sizeof *table);
  if (index >= 0 && index <= SIZE)
    printf("%d\n", table[index]);
  free(table);
  return fclose(file);
}
