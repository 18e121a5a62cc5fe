/* A main for the engine's test programs. The input "!" crashes each of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run(const unsigned char *input, size_t size);
static const char *input_path;
static int *volatile nowhere;

int main(int count, char **arguments) {
  static unsigned char input[256];
  FILE *file = count > 1 ? fopen(input_path = arguments[1], "rb") : stdin;
  size_t size = fread(input, 1, sizeof input - 1, file);
  if (file != stdin) fclose(file);
  if (size == 1 && input[0] == '!') *nowhere = 1;
  return run(input, size);
}
