/* Reads its input, starts up slowly, and only then looks at it. READ chooses the way of reading. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int sink;
static int *volatile nowhere;
static int *table;

__attribute__((noinline)) static char *load(const char *path, size_t *size) {
#if READ == 0 /* Through a fixed buffer. */
  static char buffer[1 << 16];
  FILE *file = fopen(path, "rb");
  *size = fread(buffer, 1, sizeof buffer, file);
  fclose(file);
  return memcpy(calloc(*size + 1, 1), buffer, *size);
#elif READ == 1 || READ == 3 /* By asking for the size first; 3 forgets the terminator. */
  FILE *file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  *size = ftell(file);
  rewind(file);
  char *text = malloc(*size + 1);
  if (fread(text, 1, *size, file) != *size) exit(8);
  if (READ == 1) text[*size] = 0;
  fclose(file);
  return text;
#else /* With a look at the first byte, which rules out a late snapshot. */
  static char buffer[1 << 16];
  int file = open(path, O_RDONLY);
  *size = read(file, buffer, sizeof buffer - 1);
  close(file);
  if (buffer[0] == 'q') exit(9);
  return buffer;
#endif
}

__attribute__((noinline)) static void start_up(void) {
  table = malloc(20000 * sizeof *table);
  for (int i = 0; i < 20000; i++) {
    switch (i % 6) { /* An indirect jump that is no call. */
    case 0: table[i] = sink; break;
    case 1: table[i] = table[i - 1] + 3; break;
    case 2: table[i] = i * i % 97; break;
    case 3: table[i] = table[i - 2] ^ i; break;
    case 4: table[i] = sink + 9; break;
    default: table[i] = 1;
    }
  }
}

__attribute__((noinline)) static int interpret(const char *text, size_t size) {
  if (text[0] == '!') *nowhere = 1;
  if (text[0] == '>') sink = text[size + 1];
  printf("%zu %zu %.9s\n", size, strlen(text), text);
  return table[size] % 5;
}

int main(int count, char **arguments) {
  size_t size;
  char *text = load(arguments[count - 1], &size);
  if (size < 2) return 7;
  start_up();
  return interpret(text, size);
}
