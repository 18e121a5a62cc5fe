/* Lets the C library reuse a freed block and call back several times, neither of which is traced.
 * A comment that starts with @ names its line for the tests. */
#include <stdio.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
  if (*(const char *)a < *(const char *)b) /* @compare */
    return -1;
  return 1;
}

int main(void) {
  ungetc(getchar(), stdin);
  /* This is the size that getline starts with. */
  char *first = malloc(120);
  free(first); /* @free */
  char *line = NULL;
  size_t room = 0;
  if (getline(&line, &room, stdin) < 4) return 2;
  qsort(line, 4, 1, ascending); /* @sort */
  free(line);
  return 0;
}
