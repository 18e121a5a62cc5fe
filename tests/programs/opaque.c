/* The input becomes a pointer that only the C library looks at, so no value of ours tells a crash. */
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  char *text = NULL;
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (fread(&text, 1, 1, file))
    strsep(&text, ",");
  return 0;
}
