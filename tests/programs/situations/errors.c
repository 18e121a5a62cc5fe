/* A different ending for each first letter. The comments name the lines for the tests. */
#include <assert.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static volatile int zero, sink, most = INT_MAX;
static volatile size_t huge = 1UL << 46;

int main(void) {
  char *volatile block = malloc(8);
  switch (getchar()) {
  case 'a': assert(zero); break; /* assertion */
  case 'b': abort(); /* abort */
  case 'd': sink = most / zero; break; /* division */
  case 't': __builtin_trap(); /* trap */
  case 'h': block[zero + 8] = 1; break; /* overflow */
  case 'l': block = NULL; break;
  case 'm': if (block[zero]) sink = 1; break; /* uninitialised */
  case 'o': block = malloc(huge); *block = 1; break; /* oversized */
  case 's': sink = most + 1; break; /* signed */
  case 'S':
    sink = most + 2;
    assert(zero); /* later */
    break;
  }
  free(block);
  return 0;
}
