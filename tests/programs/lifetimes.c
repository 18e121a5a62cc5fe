/* A use after free (u), an overrun (o) and a runaway recursion (r), each caused at its mark. */
#include <stdio.h>
#include <stdlib.h>

static int descend(int depth) {
  if (depth < 0) return 0;
  return descend(depth + 1) + 1; /* r */
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  int letter = fgetc(file);
  char *volatile block = malloc(8); /* o */
  if (letter == 'u')
    free(block); /* u */
  if (letter == 'r') return descend(0);
  block[letter == 'o' ? 8 : 0] = 1;
  return 0;
}
