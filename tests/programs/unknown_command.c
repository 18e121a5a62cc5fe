/* Looks up a command, and uses it although the lookup can fail.
 * Input, from a file or standard input: '!', then the command's letter. */
#include <stdio.h>

static int uses[26];

static int *find(int letter) {
  if (letter < 'a' || letter > 'z') /* cause */
    return NULL;
  return &uses[letter - 'a'];
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  int *count = &uses[0];
  if (!file) return 2;
  if (fgetc(file) == '!') count = find(fgetc(file));
  *count = 1; /* crash */
  return 0;
}
