/* A different crash for each first letter. The comments name the lines for the tests. */
#include <assert.h>

#include "driver.h"

static volatile int zero, sink;
static volatile size_t eight = 8;
static char global[8];
static void (*volatile no_function)(void);

__attribute__((noinline)) static int recurse(int depth) {
  volatile char frame[200];
  frame[depth % 200] = 1;
  sink = depth < 0 ? 0 : recurse(depth + 1); /* r */
  return frame[depth % 200];
}

static inline __attribute__((always_inline)) void poke(char *block, size_t at) {
  block[at] = 1; /* h */
}

static int run(const unsigned char *input, size_t size) {
  char local[8] = {0}, *volatile block = malloc(8), *volatile stack = local;
  switch (input[0]) {
  case 'n': *nowhere = 2; break; /* n */
  case 'd': sink = (int)size / zero; break; /* d */
  case 'a': assert(size == 0); break; /* a */
  case 'l': sink = strlen((char *)nowhere); break; /* l */
  case 'c': no_function(); sink = 3; break; /* c */
  case 'r': recurse(0); break;
  case 'h': poke(block, eight); break;
  case 'u': free(block); sink = block[1]; break; /* u */
  case 'm': memcpy(block, input, eight + size); break; /* m */
  case 'w': memcpy(stack, block, (unsigned)(size - eight)); break; /* w */
  case 'f': free(block); free(block); sink = 4; break; /* f */
  case 's': stack[eight] = 1; break; /* s */
  case 'g': global[eight] = 1; sink = global[zero]; break; /* g */
  case 't': while (!zero) sink++; break;
  case 'o': while (!zero) sink = *(char *)memset(block = malloc(1 << 20), 1, 1 << 20); break;
  }
  return size > 3;
}
