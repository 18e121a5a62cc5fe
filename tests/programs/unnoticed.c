/* Bad accesses that a program without a sanitizer survives, until a later line crashes: a write
 * through a pointer that was kept across a realloc (s), and one past the end of a block (o). */
#include <stdio.h>
#include <stdlib.h>

struct list {
  long *items;
  size_t size;
};

static void grow(struct list *list) {
  list->size = 1 << 16;
  list->items = realloc(list->items, list->size * sizeof(long)); /* moved */
}

int main(int argc, char **argv) {
  int letter = fgetc(argc > 1 ? fopen(argv[1], "rb") : stdin);
  struct list list = {calloc(9, sizeof(long)), 9}; /* made */
  char *name = malloc(5);                          /* short */
  long *last = &list.items[8];
  if (letter == 's')
    grow(&list); /* kept */
  *last = 1;     /* stale */
  name[letter == 'o' ? 5 : 0] = 0; /* beside */
  if (list.items[8] != 1 || letter == 'o')
    abort();
  return 0;
}
