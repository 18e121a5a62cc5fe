/* The shared bug, in a program that first overwrites what it shares with rcabench if its third
 * byte is odd. That byte chooses what and with what, and the whole input seeds the garbage. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bug.h"

enum target { ALL_SHARED, CONTROL, DATA_PAST_HEADER, RUNTIME, DESCRIPTORS, TARGETS };
enum filling { RANDOM, ZEROS, ONES, RECORDS, FEW_BYTES, FILLINGS };
enum { HEADER = 64, WORDS = 1024 };

static uint64_t state = 1;
static uint32_t garbage[WORDS];

static uint32_t next(void) { return (state = state * 6364136223846793005 + 1442695040888963407) >> 32; }

/* Much like a true stream: ids of blocks, and tags that are followed by addresses at the edges. */
static uint32_t record_word(void) {
  static const uint32_t words[] = {0x80000001, 0x80000004, 0xc0000001, 0xc0000002, 0xffffffff, 0xffffffff};
  return next() % 2 ? next() % 64 : words[next() % 6];
}

static void fill(char *start, char *end, enum filling filling) {
  if (filling == FEW_BYTES) {
    /* Most of what matters lies near the start. */
    for (int n = 0; n < 16; n++) start[next() % (n % 2 && end - start > 4096 ? 4096 : end - start)] = next();
    return;
  }
  for (; start < end; start += sizeof garbage)
    memcpy(start, garbage, end - start < (long)sizeof garbage ? (size_t)(end - start) : sizeof garbage);
}

static void misuse_descriptors(void) {
  for (int file = 0; file < 700; file++) {
    (void)!write(file, garbage, 64);
    (void)!ftruncate(file, 0);
    lseek(file, next() % 4, SEEK_SET);
    if (next() % 2) close(file);
  }
}

static void scribble(enum target target, enum filling filling) {
  for (int n = 0; n < WORDS; n++)
    garbage[n] = filling == ZEROS ? 0 : filling == ONES ? ~0u : filling == RECORDS ? record_word() : next();
  if (target == DESCRIPTORS) return misuse_descriptors();
  FILE *maps = fopen("/proc/self/maps", "r");
  char line[512], access[5], *start, *end, *runtime_end = NULL;
  unsigned long offset;
  while (fgets(line, sizeof line, maps) && sscanf(line, "%p-%p %4s %lx", (void **)&start, (void **)&end, access, &offset) == 4) {
    /* The runtime's zeroed variables follow its file, in a mapping with no name. */
    int is_runtime = strstr(line, "rcabench-runtime") || (start == runtime_end && !strchr(line, '/'));
    runtime_end = strstr(line, "rcabench-runtime") ? end : NULL;
    if (access[1] != 'w') continue;
    int is_shared = access[3] == 's';
    if (target == RUNTIME ? is_runtime : is_shared && (target == ALL_SHARED || (target == CONTROL) == !offset))
      fill(start + (target == DATA_PAST_HEADER ? HEADER : 0), end, filling);
  }
}

int main(int count, char **arguments) {
  static unsigned char data[64];
  long size = read(count > 1 ? open(arguments[1], O_RDONLY) : 0, data, sizeof data);
  for (long n = 0; n < size; n++) state = state * 31 + data[n];
  if (data[2] % 2) scribble(data[2] / 2 % TARGETS, data[2] / 2 / TARGETS % FILLINGS);
  return parse(data, size);
}
