/* Bugs that stacks alone would group wrongly. Input: a letter for the bug, a letter for the way to
 * its crash, a number, then any text. Built with -fsanitize=address. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

typedef const unsigned char *Bytes;
struct record {
  int count, total;
  char *name, *title;
};

static struct record records[4];
int table[16], widths[16];
static int current, divisor;
static struct record *cached;
volatile int sink;

/* Helpers in which several bugs crash. */

APART static void copy(char *to, Bytes from, size_t length) {
  memcpy(to, from, length);
  sink++;
}

APART static void fill(char *to, size_t length) {
  for (size_t i = 0; i < length; i++)
    to[i] = (char)sink;
}

APART static void put(int index) { table[index] = sink; }
APART static int first_letter(const char *text) { return text[0]; }
APART static int count_of(struct record *record) { return record->count; }
APART static int total_of(struct record *record) { return record->total; }

APART static void *allocate(size_t size) {
  void *block = malloc(size);
  if (!block)
    exit(3);
  return block;
}

APART static void release(void *block) {
  free(block);
  sink++;
}

APART static void require(int holds) {
  if (!holds)
    abort();
}

/* One root cause each, at several sites. */

APART struct record *find(unsigned key) {
  if (key >= 4) /* lookup */
    return NULL;
  return &records[key];
}

APART static void null_result(Bytes data) {
  struct record *record = find(data[2]);
  if (data[1] == 'a')
    sink = count_of(record);
  else if (data[1] == 'b')
    sink = total_of(record);
  else
    record->total = 1;
}

APART static void stale_cache(Bytes data) {
  cached = allocate(sizeof *cached);
  if (data[2] > 16)
    release(cached); /* evict */
  if (data[1] == 'a')
    sink = count_of(cached);
  else if (data[1] == 'b')
    sink = total_of(cached);
  else
    release(cached);
}

APART static void select_column(Bytes data) {
  int column = data[2];
  if (column > 20) /* loose */
    column = 0;
  current = column;
}

APART static void loose_check(Bytes data) {
  select_column(data);
  if (data[1] == 'a')
    sink = widths[current];
  else if (data[1] == 'b')
    widths[current] = 1;
  else
    widths[current] += 2;
}

APART static void short_block(Bytes data) {
  size_t length = data[2];
  char *block = allocate(length / 2 + 8); /* half */
  if (data[1] == 'a')
    fill(block, length);
  else if (data[1] == 'b')
    copy(block, data, length);
  else
    block[length] = 0;
  release(block);
}

APART static int share(int amount) { return amount / divisor; }

APART static void zero_divisor(Bytes data) {
  divisor = data[2] / 32;
  sink = data[1] == 'a' ? share(data[3]) : data[4] % divisor;
}

APART static void shout(Bytes data, size_t length) {
  char loud[16];
  copy(loud, data, length);
  sink = loud[0];
}

APART static void greet(Bytes data) { shout(data, data[2]), sink++; }
APART static void warn(Bytes data) { sink++, shout(data + 1, data[2]), sink--; }

APART static int nest(int depth);
APART static int list(int depth) { return nest(depth + 1) ^ sink; }
APART static int nest(int depth) { return depth < 0 ? 0 : list(depth) - sink; }

APART static size_t find_end(const char *text) {
  size_t length = 0;
  while (text[length] != ';')
    length++;
  return length;
}

static char *line;
APART static void read_line(Bytes data) {
  line = allocate(8);
  memset(line, data[2] > 16 ? 'x' : ';', 8);
}
APART static void parse_value(void) { sink = (int)find_end(line) + 1; }
APART static void parse_field(void) { parse_value(), sink++; }
APART static void parse_item(void) { parse_field(), sink++; }
APART static void parse_entry(void) { parse_field(), sink--; }

APART static void endless_text(Bytes data) {
  data[1] == 'a' ? parse_item() : parse_entry();
  sink++;
}

/* Pairs of bugs that crash in one helper. */

APART static void read_name(Bytes data, size_t length) {
  char *name = allocate(16);
  copy(name, data, length); /* name */
  release(name);
}

APART static void read_title(Bytes data, size_t length) {
  char *title = allocate(16);
  copy(title, data + 1, length); /* title */
  release(title);
}

APART static void set_row(Bytes data) {
  if (data[2] <= 20)
    put(data[2]), sink++;
}

APART static void set_cell(Bytes data) {
  int cell = data[2] + 2;
  if (cell < 23)
    put(cell), sink--;
}

APART static void show_name(struct record *record) { sink = first_letter(record->name); }
APART static void show_title(struct record *record) { sink = -first_letter(record->title); }

APART static void lose_field(Bytes data) {
  struct record *record = calloc(1, sizeof *record);
  if (data[2] > 16)
    data[0] == 'L' ? show_name(record) : show_title(record);
  free(record);
}

APART static void free_early(Bytes data) {
  struct record *record = allocate(sizeof *record);
  if (data[0] == 'N' && data[2] > 16)
    release(record), sink++;
  if (data[0] == 'O' && data[2] > 16)
    sink--, release(record);
  sink = count_of(record);
}

int main(int argc, char **argv) {
  static unsigned char data[512];
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (!file || fread(data, 1, 200, file) < 3)
    return 1;
  size_t length = data[2];
  switch (data[0]) {
  case 'A': null_result(data); break;
  case 'B': stale_cache(data); break;
  case 'C': loose_check(data); break;
  case 'D': short_block(data); break;
  case 'E': zero_divisor(data); break;
  case 'F': data[1] == 'a' ? greet(data) : warn(data); break;
  case 'G': sink = length <= 16 ? 0 : data[1] == 'a' ? nest(0) : list(0); break;
  case 'H': read_name(data, length); break;
  case 'I': read_title(data, length); break;
  case 'J': set_row(data); break;
  case 'K': set_cell(data); break;
  case 'L':
  case 'M': lose_field(data); break;
  case 'N':
  case 'O': free_early(data); break;
  case 'P': require(length <= 16), sink++; break;
  case 'Q': require(length <= 16 || data[1] == 'z'), sink--; break;
  case 'R': assert(length <= 16); break;
  case 'S': read_line(data), endless_text(data); break;
  case 'Z':
    while (data[1] == 'z' && length == 'z')
      sink++;
  }
  return 0;
}
