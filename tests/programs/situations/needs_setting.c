/* Crashes that show only with some setting. The input is named by a variable, or is on stdin. */
#include <stdio.h>
#include <stdlib.h>

static int *volatile kept;

__attribute__((noinline)) static void keep(int value) {
  int *volatile local = &value;
  kept = local;
}

int main(void) {
  FILE *input = getenv("REPLAY") ? fopen(getenv("REPLAY"), "rb") : stdin;
  int kind = fgetc(input);
  if (kind == 'R') abort(); /* read */
  if (kind == 'u') {
    keep(kind);
    return *kept; /* returned */
  }
  char *volatile block = malloc(8);
  *block = 0; /* allocated */
  return 0;
}
