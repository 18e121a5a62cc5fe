/* Counts a letter, though there is no counter for other characters. Input: '+', then the letter. */
#include <stdio.h>

static int counts[26];

static int *counter(int letter) {
  if (letter < 'a' || letter > 'z')
    return NULL;
  return &counts[letter - 'a'];
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (!file)
    return 2;
  if (fgetc(file) == '+')
    *counter(fgetc(file)) += 1;
  return 0;
}
