/* Blocks that are allocated and freed in less obvious ways. The first letter picks the bug. */
#define _GNU_SOURCE
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *(*volatile take)(size_t) = malloc;
void (*volatile give_back)(void *) = free;

__attribute__((noinline)) void *obtain(size_t size) {
  return malloc(size); /* tail malloc */
}

__attribute__((noinline)) void discard(void *block) {
  free(block); /* tail free */
}

static _Alignas(8) char pool[64];

int main(void) {
  int kind = getchar(), size = getchar() - 'z' + 8;
  char *volatile neighbour = malloc(8), *volatile block = NULL;
  if (kind == 'p') {
    block = take(size); /* by pointer */
    give_back(block); /* freed by pointer */
  } else if (kind == 't') {
    block = obtain(size);
    discard(block);
  } else if (kind == 'a') {
    block = aligned_alloc(8, size); /* aligned */
    block += size;
  } else if (kind == 'u') {
    char *text;
    if (asprintf(&text, "%d", size) < 0) return 1;
    block = text + 2;
  } else if (kind == 'm') {
    void *given;
    if (posix_memalign(&given, 8, size)) return 1; /* through an argument */
    block = (char *)given + size;
  } else if (kind == 'o') {
    ASAN_POISON_MEMORY_REGION(pool, sizeof pool);
    ASAN_UNPOISON_MEMORY_REGION(pool + 16, size); /* carved */
    ASAN_POISON_MEMORY_REGION(pool + 16, size); /* put back */
    block = pool + 16;
  }
  return block && *block == *neighbour;
}
