/* Fills a table whose size is narrowed. Input: the number of rows, in two bytes. */
#include <stdio.h>
#include <stdlib.h>

struct table {
  const char *title;
  unsigned char rows;
  int *cells;
};

static int tables_made;

static void fill(struct table *table, int wanted) {
  for (int i = 0; i < wanted; i++) /* loop */
    table->cells[i] = 10 * i; /* fill */
}

int main(int argc, char **argv) {
  unsigned char in[2] = {0};
  if (argc < 2 || fread(in, 1, 2, fopen(argv[1], "rb")) < 2) return 1;
  int wanted = in[0] + 256 * in[1]; /* read */
  struct table table = {"sums", wanted, NULL}; /* narrow */
  if (wanted > 1000) { /* limit */
    puts("too many"); /* refuse */
    return 1;
  }
  /* nothing */
  table.cells = malloc(table.rows * sizeof(int)); /* allocate */
  tables_made++;
  printf("filling %d", wanted);
  fill(&table, wanted); /* call */
  free(table.cells);
  return 0;
}
